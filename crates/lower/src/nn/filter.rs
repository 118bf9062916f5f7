//! Interpolation between the elements of an axis.

use crate::prelude::*;

#[derive(Clone, Copy)]
pub(super) enum Filter {
    Linear,
    /// Keys's kernel, with its slope at distance 1.
    Cubic(f64),
}

/// The elements around each of some coordinates, along a new last axis.
#[derive(Clone, Copy)]
pub(super) struct Taps<'a> {
    /// Whole floats, which may lie outside the axis.
    pub positions: Value<'a>,
    pub weights: Value<'a>,
}

impl Filter {
    /// The distance from which on its weight is 0.
    pub fn radius(self) -> usize {
        match self {
            Self::Linear => 1,
            Self::Cubic(_) => 2,
        }
    }

    pub fn taps(self, coordinates: Value) -> Result<Taps> {
        self.taps_within(coordinates, &self.radius().into(), Ok)
    }

    /// The taps within `radius`, weighed by their distances after `stretch`.
    pub fn taps_within<'a>(
        self,
        coordinates: Value<'a>,
        radius: &Dim,
        stretch: impl FnOnce(Value<'a>) -> Result<Value<'a>>,
    ) -> Result<Taps<'a>> {
        let x = coordinates.unsqueeze(&[-1])?;
        let offsets = x.builder.iota(radius * 2)?.sub(radius - 1)?.cast(x.dtype())?;
        let positions = x.floor()?.add(offsets)?;
        Ok(Taps { positions, weights: self.weight(stretch(positions.sub(x)?.abs()?)?)? })
    }

    fn weight(self, d: Value) -> Result<Value> {
        let Self::Cubic(a) = self else { return d.rsub(1)?.max(0) };
        let near = d.mul(a + 2.0)?.sub(a + 3.0)?.mul(d)?.mul(d)?.add(1)?;
        let far = d.sub(5)?.mul(d)?.add(8)?.mul(d)?.sub(4)?.mul(a)?;
        d.less_equal(1)?.select(near, d.greater_equal(2)?.select(0, far)?)
    }
}

/// Computes on floats that hold every value of `x`, and rounds the result to its dtype.
pub(super) fn in_floats<'a>(
    x: Value<'a>,
    compute: impl FnOnce(Value<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    match x.dtype() {
        dtype if dtype.is_float() => x.widened(compute),
        dtype => {
            let float = if dtype.size() <= 2 { DType::F32 } else { DType::F64 };
            compute(x.cast(float)?)?.round()?.cast(dtype)
        }
    }
}
