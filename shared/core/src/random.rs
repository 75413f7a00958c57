//! Random streams named by their purpose, so that one use of randomness never shifts another.

use rand::SeedableRng;
use serde::Serialize;

/// A named algorithm, as `StdRng` may change between releases of `rand`.
pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// The stream for `purpose`, such as `(random_seed, "seeds", target, draw)`.
pub fn stream(purpose: impl Serialize) -> Rng {
    let name = postcard::to_stdvec(&purpose).expect("a purpose serialises into memory");
    Rng::from_seed(blake3::hash(&name).into())
}
