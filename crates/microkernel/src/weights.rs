//! The operands that a microkernel packs: strided views of dense or encoded constants.

use std::ops::Range;

use pellucid_ir::{Channels, Encoded, Encoding, HALVES};
use pellucid_simd::{AllocError, IntMatrix, Matrix, Width};
use pellucid_tensor::{BytesId, DType, ReadError, Tensor, contiguous_strides, copy_strided};

use crate::error::Error;

/// Where the elements of a view lie among those of a row-major tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

impl Layout {
    /// From the lowest position to just past the highest; `None` if one is negative or overflows.
    fn span(&self) -> Option<Range<usize>> {
        if self.shape.contains(&0) {
            return Some(0..0);
        }
        let (mut low, mut high) = (self.offset, self.offset);
        for (&len, &stride) in self.shape.iter().zip(&self.strides) {
            let reach = stride.checked_mul((len - 1).try_into().ok()?)?;
            low = low.checked_add_signed(reach.min(0))?;
            high = high.checked_add_signed(reach.max(0))?;
        }
        Some(low..high.checked_add(1)?)
    }

    fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        let mut part = self.clone();
        part.offset = self.offset.wrapping_add_signed(range.start as isize * self.strides[axis]);
        part.shape[axis] = range.len();
        part
    }
}

/// A constant, as it is stored.
#[derive(Clone, Debug)]
pub enum Stored {
    Dense(Tensor),
    Encoded(Encoded),
}

impl Stored {
    fn dtype(&self) -> DType {
        match self {
            Self::Dense(tensor) => tensor.dtype(),
            Self::Encoded(_) => DType::F32,
        }
    }

    fn count(&self) -> usize {
        match self {
            Self::Dense(tensor) => tensor.len(),
            Self::Encoded(encoded) => encoded.encoding.count(),
        }
    }

    /// A vector of the elements at these positions.
    fn read(&self, positions: Range<usize>) -> Result<Tensor, Error> {
        match self {
            Self::Dense(tensor) => Ok(tensor.load_elements(positions)?),
            Self::Encoded(encoded) => {
                let mut weights = zeroed(positions.len())?;
                encoded.load()?.decode(positions.start, &mut weights);
                Ok(Tensor::vector(weights))
            }
        }
    }
}

fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>, AllocError> {
    let mut zeros = Vec::new();
    zeros
        .try_reserve_exact(len)
        .or(Err(AllocError { bytes: len.saturating_mul(size_of::<T>()) }))?;
    zeros.resize(len, T::default());
    Ok(zeros)
}

/// A view that lies within its constant.
#[derive(Clone, Debug)]
pub struct Weights {
    stored: Stored,
    layout: Layout,
}

/// Tells weights from others without reading them, for as long as they live.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightsId(Vec<(BytesId, DType)>, Option<Encoding>, Layout);

/// Weights in memory, in f32 if they were encoded.
pub(crate) struct Loaded {
    span: Tensor,
    /// Counted from the start of the span.
    layout: Layout,
}

/// Weights whose format is `integers`, taken apart.
pub(crate) struct Levels {
    pub levels: Weights,
    /// The zero point and the scale of each index of an axis.
    pub channels: Vec<(i32, f32)>,
}

impl Weights {
    /// `None` if the view leaves the constant.
    pub fn new(stored: Stored, layout: Layout) -> Option<Self> {
        (layout.span()?.end <= stored.count()).then_some(Self { stored, layout })
    }

    pub fn whole(tensor: Tensor) -> Self {
        let (shape, strides) = (tensor.shape().to_vec(), contiguous_strides(tensor.shape()));
        Self { stored: Stored::Dense(tensor), layout: Layout { offset: 0, shape, strides } }
    }

    pub fn id(&self) -> WeightsId {
        let (tensors, encoding) = match &self.stored {
            Stored::Dense(tensor) => (std::slice::from_ref(tensor), None),
            Stored::Encoded(encoded) => (&encoded.operands[..], Some(encoded.encoding.clone())),
        };
        let tensors = tensors.iter().map(|tensor| (tensor.id(), tensor.dtype())).collect();
        WeightsId(tensors, encoding, self.layout.clone())
    }

    pub fn dtype(&self) -> DType {
        self.stored.dtype()
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn encoded(&self) -> Option<&Encoded> {
        match &self.stored {
            Stored::Dense(_) => None,
            Stored::Encoded(encoded) => Some(encoded),
        }
    }

    /// The view with just these axes, in this order. The others stay at their first index.
    pub(crate) fn with_axes(&self, axes: &[usize]) -> Self {
        let Layout { offset, shape, strides } = &self.layout;
        let (shape, strides) = axes.iter().map(|&axis| (shape[axis], strides[axis])).unzip();
        Self { stored: self.stored.clone(), layout: Layout { offset: *offset, shape, strides } }
    }

    /// Part of an axis.
    pub(crate) fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        assert!(range.end <= self.layout.shape[axis], "a part beyond the weights");
        Self { stored: self.stored.clone(), layout: self.layout.narrow(axis, range) }
    }

    /// The same weights, which read an encoding's operands from their file once for all parts.
    pub(crate) fn held(&self) -> Result<Self, ReadError> {
        let stored = match &self.stored {
            Stored::Dense(tensor) => Stored::Dense(tensor.clone()),
            Stored::Encoded(encoded) => Stored::Encoded(encoded.load()?),
        };
        Ok(Self { stored, layout: self.layout.clone() })
    }

    pub(crate) fn load(&self) -> Result<Loaded, Error> {
        let span = self.layout.span().ok_or(Error::Unsuited)?;
        let offset = if span.is_empty() { 0 } else { self.layout.offset - span.start };
        Ok(Loaded {
            span: self.stored.read(span)?,
            layout: Layout { offset, ..self.layout.clone() },
        })
    }

    /// The elements, in row-major order.
    pub fn to_tensor(&self) -> Result<Tensor, Error> {
        let Loaded { span, layout: Layout { offset, shape, strides } } = self.load()?;
        let (dtype, size) = (span.dtype(), span.dtype().size());
        let mut bytes = zeroed(shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len)))?;
        copy_strided(span.bytes(), size, offset, &shape, &strides, &mut bytes);
        Tensor::from_bytes(dtype, &shape, bytes).or(Err(Error::Unsuited))
    }

    /// The elements of weights that are integers.
    pub(crate) fn to_integers(&self) -> Result<Vec<i32>, Error> {
        Ok(self.to_tensor()?.to_f64().into_iter().map(|integer| integer as i32).collect())
    }

    /// The width of weights whose format is `halves`.
    pub(crate) fn half_width(&self) -> Option<Width> {
        let halves = self.encoded().filter(|encoded| encoded.encoding.format == HALVES)?;
        Some(if halves.operands[0].dtype() == DType::F16 { Width::F16 } else { Width::Bf16 })
    }

    /// `None` unless the format is `integers`, and each index of `axis` is within one channel.
    pub(crate) fn levels(&self, axis: usize) -> Result<Option<Levels>, Error> {
        let Some(Encoded { encoding, operands }) = self.encoded() else { return Ok(None) };
        let (Some(channels), [levels, zeros, scales]) = (Channels::of(encoding), &operands[..])
        else {
            return Ok(None);
        };
        // A whole round of the channels leads back to the same one.
        let (mut folded, round) =
            (self.layout.clone(), channels.count.saturating_mul(channels.run));
        let strides = folded.strides.iter_mut().enumerate().filter(|&(other, _)| other != axis);
        for (_, stride) in strides.filter(|(_, stride)| stride.unsigned_abs() % round == 0) {
            *stride = 0;
        }
        let (zeros, scales) = (zeros.load()?.to_f64(), scales.load()?.to_f64());
        let parameters = |index: usize| {
            let span = folded.narrow(axis, index..index + 1).span()?;
            let one_run = span.start / channels.run == span.end.checked_sub(1)? / channels.run;
            let channel = channels.at(span.start);
            (one_run || channels.count == 1)
                .then(|| (zeros[channel] as i32, scales[channel] as f32))
        };
        let channels: Option<_> = (0..self.layout.shape[axis]).map(parameters).collect();
        let levels = Self { stored: Stored::Dense(levels.clone()), layout: self.layout.clone() };
        Ok(channels.map(|channels| Levels { levels, channels }))
    }
}

impl Loaded {
    /// The first element. All the others are readable while this lives.
    pub fn pointer<T>(&self) -> *const T {
        self.span
            .bytes()
            .as_ptr()
            .wrapping_add(self.layout.offset * self.span.dtype().size())
            .cast()
    }

    /// All that lies between the lowest and the highest element.
    pub fn bytes(&self) -> &[u8] {
        self.span.bytes()
    }

    pub fn matrix(&self) -> Result<Matrix, Error> {
        match (self.span.dtype(), &self.layout.strides[..]) {
            (DType::F32, &[row_stride, col_stride]) => {
                Ok(Matrix { ptr: self.pointer(), row_stride, col_stride })
            }
            _ => Err(Error::Unsuited),
        }
    }

    pub fn integer_matrix(&self) -> Result<IntMatrix, Error> {
        let &[row_stride, col_stride] = &self.layout.strides[..] else {
            return Err(Error::Unsuited);
        };
        let signed = self.span.dtype() == DType::I8;
        Ok(IntMatrix { ptr: self.pointer(), row_stride, col_stride, signed })
    }
}
