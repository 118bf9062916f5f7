//! How the windows of convolutions and pools slide over an image `[n, c, spatial..]`.

use itertools::izip;
use pellucid_ir::Window;

use crate::build::{Builder, Operand};
use crate::prelude::*;

/// A window's way along one axis.
#[derive(Clone)]
pub(super) struct Slide {
    pub window: Window,
    /// Before and after.
    pub pad: (Dim, Dim),
    /// The number of positions.
    pub count: Dim,
}

impl Slide {
    /// Takes every position at which the window fits.
    pub fn new(window: Window, pad: (Dim, Dim), len: &Dim) -> Self {
        Self { window, count: window.count(&(len + &pad.0 + &pad.1)), pad }
    }

    /// Also takes a last position that overhangs the padding, if it starts within the image.
    pub fn rounded_up(self, len: &Dim) -> Self {
        let (extent, stride) = (self.window.extent(), Dim::from(self.window.stride));
        let (before, after) = &self.pad;
        let mut count = (len + before + after - &extent).div_ceil(&stride) + 1;
        if !(after + &stride).never_exceeds(&extent) {
            count = count.minimum(&(len + before).div_ceil(&stride));
        }
        let reach = covered(self.window, &count) - len - before;
        Self { pad: (before.clone(), after.maximum(&reach)), count, ..self }
    }

    /// For each position, the i64 coordinate in the image of the window's first element.
    pub fn starts<'a>(&self, builder: &'a Builder) -> Result<Value<'a>> {
        builder.iota(&self.count)?.mul(self.window.stride)?.sub(&self.pad.0)
    }

    /// For each position, the first and the end of the window's elements that lie in `low..high`.
    pub fn taps_within<'a>(
        &self,
        builder: &'a Builder,
        low: &Dim,
        high: &Dim,
    ) -> Result<[Value<'a>; 2]> {
        let (starts, Window { size, dilation, .. }) = (self.starts(builder)?, self.window);
        let taps_below = |bound| starts.rsub(bound)?.max(0)?.add(dilation - 1)?.div(dilation);
        Ok([taps_below(low)?, taps_below(high)?.min(size)?])
    }
}

/// What the attributes `auto_pad` and `pads` ask for.
pub(super) enum Padding {
    Explicit(Vec<(Dim, Dim)>),
    Valid,
    /// With `upper`, an odd element of padding goes at the end.
    Same {
        upper: bool,
    },
}

impl Padding {
    pub fn read(cx: Cx, axes: usize) -> Result<Self> {
        let pads = pads(cx, axes)?;
        let automatic =
            match cx.choice("auto_pad", &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])? {
                "NOTSET" | "" => return Ok(Self::Explicit(pads)),
                "VALID" => Self::Valid,
                same => Self::Same { upper: same == "SAME_UPPER" },
            };
        let none = pads.iter().all(|pad| *pad == NO_PAD);
        ensure(none, "no \"pads\" beside \"auto_pad\"", pads)?;
        Ok(automatic)
    }

    pub fn slides(&self, windows: &[Window], image: &[Dim]) -> Vec<Slide> {
        let slides = izip!(0.., windows, image).map(|(axis, &window, len)| match self {
            Self::Explicit(pads) => Slide::new(window, pads[axis].clone(), len),
            Self::Valid => Slide::new(window, NO_PAD, len),
            &Self::Same { upper } => {
                let count = len.div_ceil(&window.stride.into());
                let total = covered(window, &count) - len;
                Slide { window, pad: halves(&total, upper), count }
            }
        });
        slides.collect()
    }
}

pub(super) const NO_PAD: (Dim, Dim) = (Dim::ZERO, Dim::ZERO);

/// Divides padding between the two ends; a negative amount is none.
pub(super) fn halves(total: &Dim, upper: bool) -> (Dim, Dim) {
    let total = total.maximum(&Dim::ZERO);
    let less = total.div_floor(&2.into());
    let more = total - &less;
    if upper { (less, more) } else { (more, less) }
}

/// The size of the image that `count` positions of a window just cover.
pub(super) fn covered(window: Window, count: &Dim) -> Dim {
    (count - 1) * window.stride + window.extent()
}

/// The batch size, the channels and the spatial sizes.
pub(super) fn image_shape(x: Value) -> Result<(Dim, Dim, Vec<Dim>)> {
    match &x.shape()[..] {
        [batch, channels, image @ ..] => Ok((batch.clone(), channels.clone(), image.to_vec())),
        _ => Err(invalid("a tensor with a batch axis and a channel axis", x)),
    }
}

/// A list attribute of `len` numbers. One that is absent or empty repeats the default.
pub(super) fn list(cx: Cx, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let list = cx.attr::<Vec<usize>>(name)?.filter(|list| !list.is_empty());
    let list = list.unwrap_or_else(|| vec![default; len]);
    ensure(list.len() == len, &format!("attribute {name:?} to have {len} elements"), &list)?;
    Ok(list)
}

pub(super) fn pads(cx: Cx, axes: usize) -> Result<Vec<(Dim, Dim)>> {
    let pads = list(cx, "pads", 2 * axes, 0)?;
    Ok((0..axes).map(|axis| (pads[axis].into(), pads[axes + axis].into())).collect())
}

/// Windows of these sizes over an image, with the attributes `strides` and `dilations`.
pub(super) fn windows(cx: Cx, sizes: &[usize], image: &[Dim]) -> Result<Vec<Window>> {
    let axes = image.len();
    ensure(axes > 0, "an image with a spatial axis", image)?;
    ensure(sizes.len() == axes, &format!("a kernel with {axes} axes"), sizes)?;
    let numbers = izip!(sizes, list(cx, "strides", axes, 1)?, list(cx, "dilations", axes, 1)?);
    let windows = numbers.map(|(&size, stride, dilation)| {
        let window = Window { size, stride, dilation };
        let positive = size.min(stride).min(dilation) > 0;
        ensure(positive, "a positive size, stride and dilation", window).map(|()| window)
    });
    windows.collect()
}

/// The sizes of the windows.
pub(super) fn kernel(slides: &[Slide]) -> Vec<Dim> {
    slides.iter().map(|slide| slide.window.size.into()).collect()
}

/// The numbers of positions.
pub(super) fn counts(slides: &[Slide]) -> Vec<Dim> {
    slides.iter().map(|slide| slide.count.clone()).collect()
}

/// Turns the last axes, `[spatial..]`, into `[positions.., kernel..]`.
pub(super) fn unfold<'a>(
    x: Value<'a>,
    slides: &[Slide],
    fill: impl Into<Operand<'a>>,
) -> Result<Value<'a>> {
    let pads: Vec<_> = slides.iter().map(|slide| slide.pad.clone()).collect();
    let padded = x.pad(&pads, fill)?;
    let mut axes = (x.rank() - slides.len()..).zip(slides);
    axes.try_fold(padded, |x, (axis, slide)| x.windows(axis, slide.window, slide.count.clone()))
}
