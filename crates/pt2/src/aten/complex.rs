//! Complex numbers and Fourier transforms. A complex tensor is held as a real one with a last axis
//! for its two parts.

use super::binary::{atan2, hypot};
use super::prelude::*;

/// Operators that always take or give a complex tensor.
pub(super) const RULES: Table = &[
    ("complex", |c| Ok(join([c.x()?, c.get("imag")?]))),
    ("polar", |c| Ok(polar(c.x()?, c.get("angle")?))),
    ("stft", short_time),
    ("istft", inverse_short_time),
    ("fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn", fft),
    ("fft_rfft fft_rfft2 fft_rfftn fft_irfft fft_irfft2 fft_irfftn", fft),
    ("_fft_r2c _fft_c2r _fft_c2c", core_fft),
];

pub(super) const VIEWS: Table =
    &[("view_as_real view_as_complex", |c| c.input()), ("imag", |c| Ok(part(c.input()?, 1)))];

/// What other operators do where they take or give a complex tensor.
pub(super) const OVERLOADS: Table = &[
    ("real", |c| Ok(part(c.input()?, 0))),
    ("conj _conj conj_physical _conj_physical", |c| {
        parts(c, "self").map(|[re, im]| join([re, -im]))
    }),
    ("abs", |c| parts(c, "self").map(|[re, im]| hypot(re, im))),
    ("angle", |c| parts(c, "self").map(|[re, im]| atan2(im, re))),
    ("exp", |c| parts(c, "self").map(|[re, im]| polar(re.exp(), im))),
    ("mul", |c| product(c, "other", |a, b| a * b)),
    ("matmul", |c| product(c, "other", Value::matmul)),
    ("mm bmm", |c| product(c, "mat2", Value::matmul)),
    ("div", |c| {
        let ([a, b], [x, y]) = (parts(c, "self")?, parts(c, "other")?);
        let length = hypot(x, y);
        let (x, y) = (x / length, y / length);
        Ok(join([(a * x + b * y) / length, (b * x - a * y) / length]))
    }),
];

/// Besides the operators that move elements, these treat the two parts alike.
pub(super) const BY_PARTS: &str = "add sub rsub neg sum mean cumsum where masked_fill index \
    index_select gather embedding index_put index_copy copy zeros new_zeros zeros_like zero empty \
    new_empty empty_like";

/// One part, which keeps what the archive says of the whole.
pub(super) fn part(z: Value, index: i64) -> Value {
    Value { meta: z.meta, ..z.select(z.last_axis(), index) }
}

pub(super) fn join([re, im]: [Value; 2]) -> Value {
    let parts = [re.expand_like(im), im.expand_like(re)];
    re.emitter.stack(&parts, parts[0].rank)
}

fn parts<'a>(c: Call<'a>, name: &str) -> Result<[Value<'a>; 2]> {
    let z = c.get(name)?;
    Ok(if z.complex { [0, 1].map(|index| part(z, index)) } else { [z, z.filled(0)] })
}

fn polar<'a>(length: Value<'a>, angle: Value<'a>) -> Value<'a> {
    join([length * angle.cos(), length * angle.sin()])
}

fn product<'a>(
    c: Call<'a>,
    other: &str,
    times: fn(Value<'a>, Value<'a>) -> Value<'a>,
) -> Result<Value<'a>> {
    let ([a, b], [x, y]) = (parts(c, "self")?, parts(c, other)?);
    Ok(join([times(a, x) - times(b, y), times(a, y) + times(b, x)]))
}

/// The first argument as ONNX takes a signal: with a last axis of one or two parts.
fn signal(c: Call) -> Result<Value> {
    c.x().map(|x| if x.complex { x } else { x.unsqueeze(x.rank) })
}

#[derive(Clone, Copy, PartialEq)]
struct Transform {
    inverse: bool,
    /// Whether the signal is real, so that half of the spectrum is kept along the last axis.
    real: bool,
}

impl Transform {
    /// Over axes with their lengths, divided by the number of elements to the given power.
    fn apply<'a>(self, z: Value<'a>, axes: &[(usize, Int<'a>)], power: f64) -> Value<'a> {
        let mut steps = Vec::from_iter(axes.iter().rev().enumerate());
        if self.inverse {
            steps.reverse();
        }
        let y = steps.into_iter().fold(z, |z, (index, &(axis, length))| {
            let with =
                [("inverse", self.inverse.into()), ("onesided", (self.real && index == 0).into())];
            z.op("DFT", &[z.emitter.int(length), z.emitter.int(axis as i64)], &with)
        });
        // ONNX's inverse has divided once already.
        let (count, power) =
            (axes.iter().map(|axis| axis.1).product::<Int>(), power - f64::from(self.inverse));
        let y = if power == 0.0 { y } else { y / y.like(count).pow(power) };
        if self.inverse && self.real { y.squeeze(&[y.last_axis()]) } else { y }
    }
}

fn fft(c: Call) -> Result<Value> {
    let (x, kind) = (c.input()?, c.name.trim_start_matches("fft_"));
    let transform = Transform { inverse: kind.starts_with('i'), real: kind.contains('r') };
    let (lengths, mut axes) = (c.integers(c.either("n", "s"))?, c.axis_list("dim")?);
    if axes.is_empty() {
        let count = match kind.chars().last() {
            Some('2') => 2,
            Some('n') if lengths.is_empty() => x.ndim(),
            _ => lengths.len().max(1),
        };
        axes.extend(x.ndim().saturating_sub(count)..x.ndim());
    }
    let halved = axes.last().filter(|_| transform.inverse && transform.real);
    let length = |index: usize, axis: usize| match lengths.get(index) {
        Some(&length) if !length.is(-1) => length,
        _ if halved == Some(&axis) => (x.size(axis) - 1) * 2,
        _ => x.size(axis),
    };
    let power = match (c.text("norm", "backward")?, transform.inverse) {
        ("ortho", _) => 0.5,
        ("backward", true) | ("forward", false) => 1.0,
        _ => 0.0,
    };
    let axes =
        Vec::from_iter(axes.iter().enumerate().map(|(index, &axis)| (axis, length(index, axis))));
    Ok(transform.apply(signal(c)?, &axes, power))
}

fn core_fft(c: Call) -> Result<Value> {
    let (x, to_real) = (c.input()?, c.name == "_fft_c2r");
    let transform = Transform {
        inverse: to_real || !c.flag("forward", true)?,
        real: to_real || c.flag("onesided", false)?,
    };
    let mut axes = Vec::from_iter(c.axis_list("dim")?.into_iter().map(|axis| (axis, x.size(axis))));
    if let Some((_, length)) = axes.last_mut() {
        *length = c.integer_or("last_dim_size", *length)?;
    }
    Ok(transform.apply(signal(c)?, &axes, c.float("normalization", 0.0)? / 2.0))
}

/// How a signal is cut into frames.
struct Frames<'a> {
    length: Int<'a>,
    hop: Int<'a>,
    /// It is padded to the length of a frame.
    window: Value<'a>,
}

impl<'a> Frames<'a> {
    fn read(c: Call<'a>) -> Result<Self> {
        let length = c.integer("n_fft")?;
        let covered = c.integer_or("win_length", length)?;
        let (window, before) = (c.get_or("window", 1.0)?, (length - covered) / 2);
        if window.complex {
            return Err(unsupported!("its window is complex"));
        }
        let window = window.expand(&[covered]).pad(0, before, length - covered - before, 0);
        Ok(Self { length, hop: c.integer_or("hop_length", length / 4)?, window })
    }

    /// The samples of each frame, as `[count, length]`.
    fn positions(&self, count: Int<'a>) -> Value<'a> {
        let c = self.window.emitter;
        (c.iota(count) * self.hop).unsqueeze(1) + c.iota(self.length)
    }
}

fn short_time(c: Call) -> Result<Value> {
    c.ignore(&["return_complex"]);
    let (frames, x) = (Frames::read(c)?, c.input()?);
    let (mut z, time) = (signal(c)?, x.ndim().saturating_sub(1));
    if c.flag("center", false)? {
        let mode = match c.text("pad_mode", "reflect")? {
            "replicate" => "edge",
            "circular" => "wrap",
            mode => mode,
        };
        let others = [Some(c.list(&[frames.length / 2; 2])), None, Some(c.axes(&[time]))];
        z = z.apply("Pad", &others, &[("mode", mode.into())]);
    }
    let count = (z.size(time) - frames.length) / frames.hop + 1;
    let windowed = z.gather(time, frames.positions(count)) * frames.window.unsqueeze(1);
    let transform = Transform { inverse: false, real: c.flag("onesided", !x.complex)? };
    let power = if c.flag("normalized", false)? { 0.5 } else { 0.0 };
    Ok(transform.apply(windowed, &[(time + 1, frames.length)], power).swap(time, time + 1))
}

/// Adds the frames where they overlap, and divides by what the windows add up to there.
fn inverse_short_time(c: Call) -> Result<Value> {
    c.ignore(&["onesided"]);
    if c.flag("return_complex", false)? {
        return Err(unsupported!("it gives a complex signal"));
    }
    let (frames, z) = (Frames::read(c)?, c.x()?);
    let time = axis(-2, z.ndim())?;
    let (count, power) = (z.size(time + 1), if c.flag("normalized", false)? { 0.5 } else { 1.0 });
    let spectra = z.slice(time, 0, frames.length / 2 + 1).swap(time, time + 1);
    let samples =
        Transform { inverse: true, real: true }.apply(spectra, &[(time + 1, frames.length)], power);
    let total = frames.length + frames.hop * (count - 1);
    let overlap = |terms| {
        let time = Value::last_axis(terms).saturating_sub(1);
        let zeros = c.real(0.0).expand(&[terms.sizes_of(0..time), vec![total]].concat());
        zeros.scatter(time, &[frames.positions(count)], terms, "add")
    };
    let y = overlap(samples * frames.window) / overlap(frames.window.square().unsqueeze(0));
    let start = if c.flag("center", true)? { frames.length / 2 } else { 0.into() };
    let length = c.integer_or("length", total - start * 2)?;
    Ok(y.pad(time, Int::Fixed(0) - start, start + length - total, 0))
}
