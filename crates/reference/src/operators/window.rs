//! The geometry of a kernel that slides over an image, for convolutions and pools.

use super::movement::expect_len;
use crate::call::{Call, required};
use crate::error::{Result, ensure};
use crate::layout::{OUTSIDE, coordinates, size, strides};

/// One spatial axis. The sizes are wide, so that no attribute overflows them.
#[derive(Clone, Copy)]
pub struct Slide {
    pub kernel: i128,
    pub stride: i128,
    pub dilation: i128,
    pub before: i128,
    pub after: i128,
}

impl Slide {
    fn reach(&self) -> i128 {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The length that this many positions cover.
    fn span(&self, positions: i128) -> i128 {
        ((positions - 1) * self.stride).saturating_add(self.reach())
    }

    /// Shares padding between the two ends.
    fn pad(&mut self, total: i128, odd_one_after: bool) {
        let total = total.max(0);
        self.before = if odd_one_after { total / 2 } else { total - total / 2 };
        self.after = total - self.before;
    }

    /// The coordinate in the image that one tap of the kernel reads at one position.
    pub fn source(&self, position: usize, tap: usize) -> i128 {
        position as i128 * self.stride - self.before + tap as i128 * self.dilation
    }
}

pub struct Window {
    pub slides: Vec<Slide>,
    pub kernel: Vec<usize>,
    /// The sizes of the image that the kernel slides over.
    pub image: Vec<usize>,
    /// How many positions the kernel takes along each axis.
    pub positions: Vec<usize>,
}

/// An attribute of `len` integers, none below `least`, which is also their default.
fn per_axis(call: &Call, name: &str, len: usize, least: i64) -> Result<Vec<i128>> {
    let values = call.ints(name)?.filter(|values| !values.is_empty());
    let values = values.map_or(vec![least; len], <[i64]>::to_vec);
    expect_len(name, &values, len)?;
    ensure!(
        values.iter().all(|&v| v >= least),
        "expected {name} from {least} up, found {values:?}"
    );
    Ok(values.into_iter().map(i128::from).collect())
}

/// The attribute `kernel_shape`, which must agree with the weights if there are any.
pub fn kernel_shape(call: &Call, weights: Option<&[usize]>) -> Result<Vec<usize>> {
    let named = call.ints("kernel_shape")?.map(|sizes| sizes.iter().copied().map(size).collect());
    let named: Option<Vec<usize>> = named.transpose()?;
    if let (Some(named), Some(weights)) = (&named, weights) {
        ensure!(named == weights, "expected kernel_shape {weights:?}, found {named:?}");
    }
    required("kernel_shape", named.or(weights.map(<[usize]>::to_vec)))
}

fn slides(call: &Call, rank: usize, kernel: &[usize]) -> Result<(Vec<Slide>, &'static str)> {
    expect_len("the kernel's shape", kernel, rank)?;
    ensure!(!kernel.contains(&0), "expected a kernel with elements, found shape {kernel:?}");
    call.fit(kernel, 1)?;
    let padding = call.choice("auto_pad", &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
    let strides = per_axis(call, "strides", rank, 1)?;
    let dilations = per_axis(call, "dilations", rank, 1)?;
    let mut pads = per_axis(call, "pads", 2 * rank, 0)?;
    if padding == "VALID" {
        pads.fill(0);
    }
    let slide = |axis: usize| Slide {
        kernel: kernel[axis] as i128,
        stride: strides[axis],
        dilation: dilations[axis],
        before: pads[axis],
        after: pads[rank + axis],
    };
    Ok(((0..rank).map(slide).collect(), padding))
}

impl Window {
    /// The window of a convolution or a pool over `image`.
    pub fn over(call: &Call, image: &[usize], kernel: Vec<usize>) -> Result<Self> {
        let (mut slides, padding) = slides(call, image.len(), &kernel)?;
        let ceil = call.flag("ceil_mode", false)?;
        let mut positions = Vec::new();
        for (slide, &len) in slides.iter_mut().zip(image) {
            let (len, stride) = (len as i128, slide.stride);
            let mut count = (len + stride - 1) / stride;
            if padding.starts_with("SAME") {
                slide.pad(slide.span(count) - len, padding == "SAME_UPPER");
            } else {
                let room = len + slide.before + slide.after - slide.reach();
                count = (room + if ceil { stride - 1 } else { 0 }).div_euclid(stride) + 1;
                ensure!(count >= 0, "the kernel {kernel:?} does not fit in the image {image:?}");
                // Rounding up adds no window that would start in the padding.
                if ceil && (count - 1) * stride >= len + slide.before {
                    count -= 1;
                }
            }
            positions.push(size(count)?);
        }
        call.fit(&positions, 1)?;
        Ok(Self { slides, kernel, image: image.to_vec(), positions })
    }

    /// The window of a transposed convolution, which finds the image from the positions.
    pub fn under(call: &Call, positions: &[usize], kernel: Vec<usize>) -> Result<Self> {
        let rank = positions.len();
        let (mut slides, padding) = slides(call, rank, &kernel)?;
        let extra = per_axis(call, "output_padding", rank, 0)?;
        let mut wanted = call.ints("output_shape")?.filter(|sizes| !sizes.is_empty());
        if let Some(sizes) = &mut wanted {
            // Some files list the batch and the channels too.
            *sizes = if sizes.len() == rank + 2 { &sizes[2..] } else { sizes };
            expect_len("output_shape", sizes, rank)?;
        }
        let mut image = Vec::new();
        for (axis, slide) in slides.iter_mut().enumerate() {
            let count = positions[axis] as i128;
            let full = slide.span(count).saturating_add(extra[axis]);
            let same = padding.starts_with("SAME").then_some(count * slide.stride);
            let fixed = wanted.map(|sizes| sizes[axis].into()).or(same);
            image.push(size(fixed.unwrap_or(full - slide.before - slide.after))?);
            if let Some(len) = fixed {
                slide.pad(full - len, padding == "SAME_UPPER");
            }
        }
        call.fit(&image, 1)?;
        Ok(Self { slides, kernel, image, positions: positions.to_vec() })
    }

    /// The number of elements in the kernel, in the image and among the positions.
    pub fn counts(&self) -> [usize; 3] {
        [&self.kernel, &self.image, &self.positions].map(|shape| shape.iter().product())
    }

    /// For each position, the offset in the image that a tap reads, or [`OUTSIDE`].
    pub fn sources(&self, call: &Call, tap: usize) -> Result<Vec<usize>> {
        call.interrupt.check()?;
        let (tap, strides) = (coordinates(tap, &self.kernel), strides(&self.image));
        call.offsets(&self.positions, &|axis, position| match usize::try_from(
            self.slides[axis].source(position, tap[axis]),
        ) {
            Ok(at) if at < self.image[axis] => at * strides[axis],
            _ => OUTSIDE,
        })
    }
}
