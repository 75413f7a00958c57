//! Fused operations on Candle tensors, for the places where Candle's own are slow or dense.
//!
//! A kernel is a struct that holds its input tensors and writes one output tensor in place. The network sees only
//! [`Kernel::apply`], so a body for another device goes beside [`Kernel::cpu`] and the network does not change.
//! Every row is padded with zeros to a multiple of [`LANES`], so no loop has a tail.

mod adadelta;
mod convolve;
mod filters;
mod head;
mod route;

pub use adadelta::{AdaDelta, StepRows};
use candle_core::{
    CpuStorage, Device, InplaceOp1, Layout, Result, Shape, Storage, StorageRef, Tensor, WithDType, bail,
};
pub use convolve::{AddGrams, MaxPool, Transpose};
pub use filters::{AddRowGradient, Credit, StepFilters};
pub use head::{AddFeatureGradient, AddMargins, AddWeightGradient, DropoutMask, Features};
use pulp::{Simd, WithSimd};
pub use route::{Route, TanhGradient};

/// The `f32` values in a cache line, and in the widest SIMD register.
pub const LANES: usize = 16;

pub fn padded(length: usize) -> usize {
    length.next_multiple_of(LANES)
}

pub trait Kernel: Sized {
    type Element: Element;
    const NAME: &'static str;

    /// Must be `#[inline(always)]`, as must what it calls, to be compiled for the instruction set of `simd`.
    fn cpu<S: Simd>(&self, simd: S, out: &mut [Self::Element]) -> Result<()>;

    /// Runs on `out`, which must share no storage with an input.
    fn apply(self, out: &Tensor) -> Result<()> {
        out.inplace_op1(&Dispatch(self))
    }

    /// Runs on a new tensor of zeros.
    fn output(self, shape: impl Into<Shape>, device: &Device) -> Result<Tensor> {
        let out = zeros::<Self::Element>(shape, device)?;
        self.apply(&out)?;
        Ok(out)
    }
}

struct Dispatch<K>(K);

impl<K: Kernel> InplaceOp1 for Dispatch<K> {
    fn name(&self) -> &'static str {
        K::NAME
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        struct Call<'a, K: Kernel>(&'a K, &'a mut [K::Element]);

        impl<K: Kernel> WithSimd for Call<'_, K> {
            type Output = Result<()>;

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) -> Result<()> {
                self.0.cpu(simd, self.1)
            }
        }

        let (Some(values), Some((start, end))) = (K::Element::slice_mut(storage), layout.contiguous_offsets()) else {
            bail!("{}: the output must be contiguous {:?}, not {layout:?}", K::NAME, K::Element::DTYPE)
        };
        instruction_set().dispatch(Call(&self.0, &mut values[start..end]))
    }
}

#[cfg(not(test))]
fn instruction_set() -> pulp::Arch {
    pulp::Arch::new()
}

#[cfg(test)]
thread_local! {
    /// Lets one test body run on each instruction set.
    pub static INSTRUCTION_SET: std::cell::Cell<pulp::Arch> = std::cell::Cell::new(pulp::Arch::new());
}

#[cfg(test)]
fn instruction_set() -> pulp::Arch {
    INSTRUCTION_SET.get()
}

/// What a kernel can write.
pub trait Element: WithDType {
    fn slice_mut(storage: &mut CpuStorage) -> Option<&mut [Self]>;
}

macro_rules! element {
    ($($type:ty: $variant:ident),*) => {$(
        impl Element for $type {
            fn slice_mut(storage: &mut CpuStorage) -> Option<&mut [Self]> {
                if let CpuStorage::$variant(values) = storage { Some(values) } else { None }
            }
        }
    )*};
}
element!(f32: F32, u32: U32, u8: U8);

/// Zeros that start on a cache line: a SIMD load across two lines costs double.
pub fn zeros<T: Element>(shape: impl Into<Shape>, device: &Device) -> Result<Tensor> {
    const LINE: usize = LANES * size_of::<f32>();
    let shape = shape.into();
    if !device.is_cpu() {
        return Tensor::zeros(shape, T::DTYPE, device);
    }
    let values = vec![T::zero(); shape.elem_count() + LINE / size_of::<T>()];
    let (skip, length) = (values.as_ptr().align_offset(LINE), values.len());
    Tensor::from_vec(values, length, device)?.narrow(0, skip, shape.elem_count())?.reshape(shape)
}

/// An input tensor, locked for reading on the CPU.
struct Host<'a>(StorageRef<'a>, &'a Layout);

impl<'a> Host<'a> {
    fn of(tensor: &'a Tensor) -> Self {
        let (storage, layout) = tensor.storage_and_layout();
        Self(storage, layout)
    }

    fn values<T: WithDType>(&self) -> Result<&[T]> {
        match (&*self.0, self.1.contiguous_offsets()) {
            (Storage::Cpu(storage), Some((start, end))) => Ok(&storage.as_slice()?[start..end]),
            _ => bail!("a kernel's input must be contiguous and on its output's device, not {:?}", self.1),
        }
    }
}

/// Binds each name to the values of a tensor, as a slice.
macro_rules! read {
    ($($name:ident: $type:ty = $tensor:expr),* $(,)?) => {$(
        let $name = $crate::cnn::kernels::Host::of($tensor);
        let $name: &[$type] = $name.values()?;
    )*};
}
use read;

/// Covers `0..$length` with blocks, so that `$body` can keep `$size` (a constant, one of `$sizes`) vectors in registers.
macro_rules! for_blocks {
    ($length:expr, [$($sizes:literal),*], |$at:ident, $size:ident| $body:block) => {
        let mut $at = 0;
        while $at < $length {
            $(if $length - $at >= $sizes {
                const $size: usize = $sizes;
                $body
                $at += $size;
                continue;
            })*
        }
    };
}
use for_blocks;

#[inline(always)]
fn vectors<S: Simd>(values: &[f32]) -> &[S::f32s] {
    S::as_simd_f32s(values).0
}

#[inline(always)]
fn vectors_mut<S: Simd>(values: &mut [f32]) -> &mut [S::f32s] {
    S::as_mut_simd_f32s(values).0
}

#[inline(always)]
fn block<const N: usize, T>(values: &[T], at: usize) -> &[T; N] {
    values[at..at + N].try_into().expect("the slice has N values")
}

#[inline(always)]
fn block_mut<const N: usize, T>(values: &mut [T], at: usize) -> &mut [T; N] {
    (&mut values[at..at + N]).try_into().expect("the slice has N values")
}
