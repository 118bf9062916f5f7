//! Operators that add patches into an image: the transposes of convolution and of unfolding.

use itertools::{Itertools, izip};
use pellucid_ir::Window;

use super::conv::{Convolution, groups, kernel_windows};
use super::window::{self, Padding, Slide, counts, covered, halves, image_shape, kernel, unfold};
use super::{floats, per_channel};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[one("ConvTranspose", 1, conv_transpose), one("Col2Im", 18, columns_to_image)];

/// Adds patches `[n, positions.., kernel.., c]` into an image of zeros `[n, c, spatial..]`.
fn fold<'a>(patches: Value<'a>, windows: &[Window], image: &[Dim]) -> Result<Value<'a>> {
    let (builder, shape) = (patches.builder, [&[patches.dim(0)?], image].concat());
    let slides = Padding::Valid.slides(windows, image);
    let targets = unfold(builder.iota(volume(&shape))?.reshape(&shape)?, &slides, 0)?;
    let zeros = builder.full(patches.dtype(), &[volume(&shape), patches.dim(-1)?], 0)?;
    let how = if patches.dtype() == DType::Bool { Reduction::Max } else { Reduction::Sum };
    zeros.scatter(targets, patches, Some(how))?.split_axis(0, &shape)?.move_axis(-1, 1)
}

fn columns_to_image(cx: Cx) -> Result<Value> {
    let [x, image, block] = cx.inputs()?;
    let ([batch, rows, _], image) = (x.shape_n()?, image.sizes()?);
    let sizes = block.fixed_ints()?.into_iter().map(|size| cx.fixed_size(&size.into()));
    let windows = window::windows(cx, &sizes.collect::<Result<Vec<_>>>()?, &image)?;
    let pads = window::pads(cx, image.len())?;
    let padded: Vec<_> = izip!(&image, &pads).map(|(len, pad)| len + &pad.0 + &pad.1).collect();
    let slides = Padding::Valid.slides(&windows, &padded);

    let (kernel, counts) = (kernel(&slides), counts(&slides));
    let x = x.split_axis(1, &[rows.div_floor(&volume(&kernel)), volume(&kernel)])?;
    let patches = x.transpose(&[0, 3, 2, 1])?.split_axis(2, &kernel)?.split_axis(1, &counts)?;
    let y = patches.widened(|patches| fold(patches, &windows, &padded))?;
    let inside = izip!(2.., pads, &image).map(|(axis, pad, len)| (axis, Span::new(pad.0, len)));
    y.slices(inside)?.conform(&[vec![batch, y.dim(1)?], image].concat())
}

fn conv_transpose(cx: Cx) -> Result<Value> {
    let [x, weights] = floats(cx)?;
    let ((batch, _, image), groups) = (image_shape(x)?, groups(cx)?);
    let (weights, windows) = kernel_windows(cx, weights, &image)?;
    let mut margins = margins(cx, &windows, &image)?;
    let wide = x.conform(&[vec![batch, weights.dim(0)?], image].concat())?.widen()?;
    let by_group = [groups.into(), weights.dim(0)?.div_floor(&groups.into())];
    let weights = weights.widen()?.split_axis(0, &by_group)?;

    let bias = cx.optional(2)?;
    // The phases multiply padding by the weights, which an infinite one would turn into NaN.
    let pads = windows.iter().any(|window| window.size != window.stride);
    let y = if has_phases(&windows) && (!pads || weights.is_from_finite_constants()) {
        // The phases run on to a whole number of strides.
        let surplus = |window: &Window| window.size.next_multiple_of(window.stride) - window.size;
        izip!(&mut margins, &windows).for_each(|(margin, w)| margin.1 = &margin.1 - surplus(w));
        let crops = margins.iter().flat_map(|(a, b)| [a, b]).all(|x| x.never_exceeds(&Dim::ZERO));
        let y = by_phases(wide, weights, &windows, groups, bias.filter(|_| crops))?;
        with_bias(y.pad(&margins, 0)?, bias.filter(|_| !crops))?
    } else {
        with_bias(by_patches(wide, weights, &windows)?.pad(&margins, 0)?, bias)?
    };
    y.cast(x.dtype())
}

fn with_bias<'a>(y: Value<'a>, bias: Option<Value<'a>>) -> Result<Value<'a>> {
    bias.map_or(Ok(y), |bias| y.add(per_channel(bias, y)?))
}

/// What is added to each end of the image that the windows cover; mostly it is cropped.
fn margins(cx: Cx, windows: &[Window], image: &[Dim]) -> Result<Vec<(Dim, Dim)>> {
    let axes = image.len();
    let (padding, extra) = (Padding::read(cx, axes)?, window::list(cx, "output_padding", axes, 0)?);
    let asked: Option<Vec<usize>> = cx.attr("output_shape")?;
    // Some files list the batch and the channels too.
    let asked = match asked.as_deref() {
        None | Some([]) => None,
        Some([_, _, sizes @ ..]) if sizes.len() == axes => Some(sizes),
        Some(sizes) if sizes.len() == axes => Some(sizes),
        Some(sizes) => return Err(invalid(format!("an output shape with {axes} axes"), sizes)),
    };
    let upper = matches!(padding, Padding::Same { upper: true });
    let margins = izip!(0.., windows, image, extra).map(|(axis, &window, len, extra)| {
        let whole = covered(window, len);
        let fit = |size: Dim| {
            let (before, _) = halves(&(&whole + extra - &size), upper);
            (-&before, size + before - &whole)
        };
        match (asked, &padding) {
            (Some(sizes), _) => fit(Dim::from(sizes[axis])),
            (None, Padding::Same { .. }) => fit(len * window.stride),
            (None, Padding::Valid) => (Dim::ZERO, extra.into()),
            (None, Padding::Explicit(pads)) => (-&pads[axis].0, -&pads[axis].1 + extra),
        }
    });
    Ok(margins.collect())
}

/// Multiplies each pixel by the whole kernel, and adds up the patches. The weights are
/// `[groups, c / groups, o / groups, kernel..]`.
fn by_patches<'a>(x: Value<'a>, weights: Value<'a>, windows: &[Window]) -> Result<Value<'a>> {
    let ((batch, _, image), shape) = (image_shape(x)?, weights.shape());
    let whole: Vec<_> = izip!(windows, &image).map(|(&window, len)| covered(window, len)).collect();
    let pixels = x.move_axis(1, -1)?.merge_axes(0..x.rank() - 1)?.split_axis(1, &shape[..2])?;
    let columns = weights.move_axis(2, -1)?.merge_axes(2..shape.len())?;
    let products = pixels.move_axis(1, 0)?.matmul(columns)?;
    let patch = [&shape[..1], &[batch], &image, &shape[3..], &shape[2..3]].concat();
    let patches = products.reshape(&patch)?.move_axis(0, -2)?;
    fold(patches.merge_axes(patch.len() - 2..patch.len())?, windows, &whole)
}

/// Up to this many phases may each have a convolution of their own.
const MOST_SEPARATE_PHASES: usize = 16;

fn are_few(windows: &[Window]) -> bool {
    windows.iter().fold(1, |n, window| window.stride.saturating_mul(n)) <= MOST_SEPARATE_PHASES
}

/// Whether all phases have as many taps.
fn are_even(windows: &[Window]) -> bool {
    windows.iter().all(|window| window.size.is_multiple_of(window.stride))
}

fn has_phases(windows: &[Window]) -> bool {
    windows.iter().all(|w| w.stride == 1 || (w.dilation == 1 && w.size >= w.stride))
        && (are_even(windows) || are_few(windows))
}

/// A *phase* is the outputs whose positions are equal modulo the stride. Each is a plain
/// convolution with every `stride`-th weight, and they are then interleaved.
fn by_phases<'a>(
    x: Value<'a>,
    weights: Value<'a>,
    windows: &[Window],
    groups: usize,
    bias: Option<Value<'a>>,
) -> Result<Value<'a>> {
    let (axes, filters) = (windows.len(), weights.dim(2)?);
    let bias = bias.map(|bias| bias.conform(&[&filters * groups])).transpose()?;
    // Apart, the phases of a depthwise layer are depthwise too.
    let (y, outer, inner) = if are_even(windows) && (groups == 1 || !are_few(windows)) {
        (all_phases(x, weights, windows, groups, bias)?, groups.into(), filters)
    } else {
        let phases = windows.iter().map(|window| 0..window.stride).multi_cartesian_product();
        let phases = phases.map(|phase| one_phase(x, weights, windows, &phase, groups, bias));
        (x.builder.concat(&phases.collect::<Result<Vec<_>>>()?, 1)?, Dim::ONE, filters * groups)
    };
    // [n, outer, phases.., inner, positions..] to [n, outer, inner, position, phase, ..]
    let phases = windows.iter().map(|window| window.stride.into()).collect();
    let y = y.split_axis(1, &[vec![outer], phases, vec![inner]].concat())?;
    let pairs = itertools::interleave(3 + axes..3 + 2 * axes, 2..2 + axes);
    let y = y.transpose(&[0, 1, 2 + axes].into_iter().chain(pairs).collect::<Vec<_>>())?;
    let shape = y.shape();
    let merged = shape[1..].chunks(2).map(volume);
    y.reshape(&shape[..1].iter().cloned().chain(merged).collect::<Vec<_>>())
}

/// How the convolution of a phase slides along an axis. All phases have as many positions.
fn phase_slide(whole: &Window, phase: usize, len: &Dim) -> Slide {
    let taps = |phase: usize| (whole.size - phase).div_ceil(whole.stride);
    let [own, longest] = [phase, 0].map(|phase| Window { size: taps(phase), stride: 1, ..*whole });
    Slide::new(own, (own.extent() - 1, longest.extent() - 1), len)
}

/// One convolution, whose channels are `[groups, phases.., filters]`.
fn all_phases<'a>(
    x: Value<'a>,
    weights: Value<'a>,
    windows: &[Window],
    groups: usize,
    bias: Option<Value<'a>>,
) -> Result<Value<'a>> {
    let ((_, _, image), axes, filters) = (image_shape(x)?, windows.len(), weights.dim(2)?);
    let slides: Vec<_> = izip!(windows, &image).map(|(w, len)| phase_slide(w, 0, len)).collect();
    let phases: Vec<Dim> = windows.iter().map(|window| window.stride.into()).collect();

    let mut split = weights.shape()[..3].to_vec();
    split.extend(itertools::interleave(kernel(&slides), phases.iter().cloned()));
    let taps: Vec<_> = (0..axes).map(|axis| 3 + 2 * axis).collect();
    let order = [vec![0], taps.iter().map(|tap| tap + 1).collect(), vec![2, 1], taps.clone()];
    let weights = weights.reshape(&split)?.reverse(&taps)?.transpose(&order.concat())?;
    let repeated = |bias: Value<'a>| {
        let bias = bias.reshape(&[groups.into(), Dim::ONE, filters.clone()])?;
        bias.expand(&[groups.into(), volume(&phases), filters.clone()])?.flatten()
    };
    let convolution = Convolution { x, weights: weights.merge_axes(0..axes + 2)?, slides, groups };
    convolution.compute(bias.map(repeated).transpose()?)
}

/// `phase` has the remainder of the position along each axis.
fn one_phase<'a>(
    x: Value<'a>,
    weights: Value<'a>,
    windows: &[Window],
    phase: &[usize],
    groups: usize,
    bias: Option<Value<'a>>,
) -> Result<Value<'a>> {
    let (_, _, image) = image_shape(x)?;
    let slides = izip!(windows, phase, &image).map(|(w, &phase, len)| phase_slide(w, phase, len));
    let slides: Vec<_> = slides.collect();
    let backwards = izip!(3.., windows, phase, &slides).map(|(axis, whole, phase, slide)| {
        let (taps, step) = (slide.window.size, -&Dim::from(whole.stride));
        (axis, Span { start: (phase + (taps - 1) * whole.stride).into(), step, len: taps.into() })
    });
    let weights = weights.slices(backwards)?.move_axis(2, 1)?.merge_axes(0..2)?;
    Convolution { x, weights, slides, groups }.compute(bias)
}
