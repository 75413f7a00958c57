//! A network with the vocabulary of its tables: what is saved, and what can read a text that it was not trained on.

use std::sync::{Arc, atomic::AtomicBool};

use candle_core::{Context, Device, Tensor};
use evgraft_core::{cnn::CnnSettings, random::Rng, stored::Stored};
use evgraft_language::WordVectors;
use serde::{Deserialize, Serialize};

use super::{kernels::padded, network::Network, weights::Weights};
use crate::{
    Error,
    text::{Names, Text},
};

/// Candidates scored at once. A large batch projects fewer words for each; a larger one outgrows the cache.
const SCORING_BATCH: usize = 512;

/// A text with the pretrained vector of each of its words.
pub struct EmbeddedText {
    pub text: Arc<Text>,
    table: Tensor,
    dim: usize,
}

impl EmbeddedText {
    pub fn new(text: Arc<Text>, vectors: &WordVectors, device: &Device) -> Result<Self, Error> {
        let (dim, rows) = (vectors.dim(), 1 + text.words.len());
        let mut table = vec![0.0; rows * padded(dim)];
        for (word, row) in text.words.iter().zip(table.chunks_exact_mut(padded(dim)).skip(1)) {
            vectors.fill(word, &mut row[..dim])?;
        }
        Ok(Self { table: Tensor::from_vec(table, (rows, padded(dim)), device)?, text, dim })
    }
}

#[derive(Clone)]
pub struct Model {
    manifest: Arc<Manifest>,
    pub weights: Weights,
    /// The mean loss of each epoch of the training that ended in these weights.
    pub losses: Vec<f32>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Manifest {
    /// JSON, so that a new setting does not change the format.
    #[serde(with = "as_json")]
    settings: CnnSettings,
    words: Names,
    tags: Names,
}

/// Opens a saved model; the weights follow it as safetensors.
#[derive(Serialize, Deserialize)]
struct Header {
    manifest: Manifest,
    losses: Vec<f32>,
}

impl Stored for Header {
    const KIND: &'static str = "cnn";
    const VERSION: u32 = 1;
}

impl Model {
    /// An untrained model of `train`'s words and entity tags.
    pub fn random(settings: &CnnSettings, train: &EmbeddedText, rng: &mut Rng) -> Result<Self, Error> {
        let EmbeddedText { text, table, dim } = train;
        let tags = if text.has_entities() { text.tags.len() } else { 0 };
        let manifest = Manifest { settings: settings.clone(), words: text.words.clone(), tags: text.tags.clone() };
        let weights = Weights::random(settings, table.clone(), *dim, tags, rng)?;
        Ok(Self { manifest: Arc::new(manifest), weights, losses: Vec::new() })
    }

    pub fn settings(&self) -> &CnnSettings {
        &self.manifest.settings
    }

    /// The network, with tables in the order of another text. New words keep their pretrained vectors, and an entity
    /// type that the model has not met counts as no entity.
    pub fn network(&self, embedded: &EmbeddedText) -> Result<Network, Error> {
        let (Manifest { settings, words, tags }, text) = (&*self.manifest, &embedded.text);
        let (mut weights, device) = (self.weights.clone(), embedded.table.device());
        let take = |table: &Tensor, entries: Vec<usize>| {
            let rows = std::iter::once(0).chain(entries.into_iter().map(|entry| entry as u32 + 1));
            table.index_select(&Tensor::from_iter(rows, device)?, 0)
        };
        if words.as_slice() != text.words.as_slice() {
            // The trained rows that this text needs go after its pretrained ones, and are taken in their place.
            let (mut trained, mut entries) = (Vec::new(), Vec::from_iter(0..text.words.len()));
            for (entry, word) in entries.iter_mut().zip(&text.words) {
                if let Some(known) = words.get_index_of(word) {
                    trained.push(known);
                    *entry = text.words.len() + trained.len();
                }
            }
            let both = Tensor::cat(&[&embedded.table, &take(&weights.words.table, trained)?], 0)?;
            weights.words.table = take(&both, entries)?;
        }
        if let Some(entities) = &mut weights.entities {
            let entries = text.tags.iter().map(|tag| tags.get_index_of(tag).unwrap_or(0));
            entities.table = take(&entities.table, entries.collect())?;
        }
        Ok(Network::new(settings, weights)?)
    }

    /// The log odds that each of some tokens of a text is a trigger.
    pub fn margins(&self, text: &EmbeddedText, tokens: &[u32], cancel: &AtomicBool) -> Result<Vec<f32>, Error> {
        let network = self.network(text)?;
        let (mut batcher, mut margins) = (network.batcher(&text.text), Vec::with_capacity(tokens.len()));
        for candidates in tokens.chunks(SCORING_BATCH) {
            Error::unless_cancelled(cancel)?;
            margins.extend(network.margins(&batcher.batch(candidates)?)?.to_vec1::<f32>()?);
        }
        if margins.iter().all(|margin| margin.is_finite()) { Ok(margins) } else { Err(Error::Diverged) }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let header = Header { manifest: Manifest::clone(&self.manifest), losses: self.losses.clone() };
        let tensors = safetensors::serialize(self.weights.named()?, None).map_err(candle_core::Error::from)?;
        Ok([header.to_bytes(), tensors].concat())
    }

    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, Error> {
        let (Header { manifest, losses }, tensors) = Header::from_prefix(bytes)?;
        let mut tensors = candle_core::safetensors::load_buffer(tensors, device)?;
        let weights = Weights::outline(tensors.contains_key("entities.table"))
            .try_map(|name, ()| tensors.remove(name).with_context(|| format!("the model has no `{name}`")))?;
        Ok(Self { manifest: Arc::new(manifest), weights, losses })
    }
}

mod as_json {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::CnnSettings;

    pub fn serialize<S: Serializer>(settings: &CnnSettings, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::to_string(settings).map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CnnSettings, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
