//! Fourier transforms, windows and mel filters.

use std::f64::consts::{PI, TAU};

use pellucid_tensor::{DType, Tensor};

use super::{Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{axis_index, size, with_len};
use crate::number::tensor;

const WINDOW: &str = "output_datatype periodic";

pub const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 1, WINDOW, |c| window(c, [0.42, 0.5, 0.08])),
    one("DFT", 3, "axis inverse onesided", dft),
    one("HammingWindow", 1, "output_datatype periodic alpha beta", hamming),
    one("HannWindow", 1, WINDOW, |c| window(c, [0.5, 0.5, 0.0])),
    one("MelWeightMatrix", 5, "output_datatype", mel_weights),
    one("STFT", 4, "onesided", stft),
];

/// The real and the imaginary part.
type Complex = [f64; 2];

fn times(a: Complex, b: Complex) -> Complex {
    [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]
}

fn conjugate([re, im]: Complex) -> Complex {
    [re, -im]
}

/// The forward transform of one length. A length that is no power of two is turned into a
/// convolution of such a length (Bluestein's algorithm).
struct Fourier {
    len: usize,
    roots: Vec<Complex>,
    /// Empty for a power of two.
    chirp: Vec<Complex>,
    chirp_spectrum: Vec<Complex>,
}

impl Fourier {
    fn new(call: &Call, len: usize) -> Result<Self> {
        ensure!(len > 0, "expected a length to transform, found 0");
        call.fit(&[len], size_of::<Complex>())?;
        let turn = |angle: f64| [angle.cos(), -angle.sin()];
        let padded = if len.is_power_of_two() { len } else { (2 * len).next_power_of_two() };
        let roots = call.tabulate(&[padded], |k| turn(TAU * k as f64 / padded as f64))?;
        let mut plan = Self { len, roots, chirp: Vec::new(), chirp_spectrum: Vec::new() };
        if padded != len {
            let phase = |k: usize| ((k as u128).pow(2) % (2 * len as u128)) as f64;
            plan.chirp = call.tabulate(&[len], |k| turn(PI * phase(k) / len as f64))?;
            let mirrored =
                |k: usize| plan.chirp.get(k.min(padded - k)).copied().unwrap_or_default();
            plan.chirp_spectrum =
                plan.radix_2(call.tabulate(&[padded], |k| conjugate(mirrored(k)))?);
        }
        Ok(plan)
    }

    fn radix_2(&self, values: Vec<Complex>) -> Vec<Complex> {
        let len = values.len();
        let reversed = |k: usize| k.reverse_bits().unbounded_shr(usize::BITS - len.ilog2());
        let mut values: Vec<_> = (0..len).map(|k| values[reversed(k)]).collect();
        for half in (0..len.ilog2()).map(|level| 1 << level) {
            for block in values.chunks_mut(2 * half) {
                for (k, &root) in (0..half).zip(self.roots.iter().step_by(len / half / 2)) {
                    let (even, odd) = (block[k], times(block[k + half], root));
                    block[k] = [even[0] + odd[0], even[1] + odd[1]];
                    block[k + half] = [even[0] - odd[0], even[1] - odd[1]];
                }
            }
        }
        values
    }

    /// Transforms the signal whose samples `sample` gives.
    fn transform(&self, sample: &dyn Fn(usize) -> Complex) -> Vec<Complex> {
        if self.chirp.is_empty() {
            return self.radix_2((0..self.len).map(sample).collect());
        }
        let padded = self.roots.len();
        let chirped = |k| self.chirp.get(k).map_or([0.0; 2], |&chirp| times(sample(k), chirp));
        let spectrum = self.radix_2((0..padded).map(chirped).collect());
        let product =
            spectrum.iter().zip(&self.chirp_spectrum).map(|(&a, &b)| conjugate(times(a, b)));
        let convolved = self.radix_2(product.collect()).into_iter().zip(&self.chirp);
        convolved.map(|(c, &chirp)| times(conjugate(c), chirp).map(|x| x / padded as f64)).collect()
    }
}

/// The first input as complex numbers, and its shape without the axis of their parts.
fn signal<'a>(call: &Call<'a>) -> Result<(Vec<Complex>, &'a [usize])> {
    let x = call.float_input(0)?;
    let [shape @ .., parts @ (1 | 2)] = x.shape() else {
        return Err(invalid!("expected 1 or 2 parts on the last axis, found {:?}", x.shape()));
    };
    let values = call.floats(x)?;
    let number = |at| [values[at * parts], if *parts == 2 { values[2 * at + 1] } else { 0.0 }];
    Ok((call.tabulate(shape, number)?, shape))
}

fn dft(call: &Call) -> Result<Tensor> {
    let (values, shape) = signal(call)?;
    let default = call.int("axis", if call.node.opset < 20 { 1 } else { -2 })?;
    let axis = axis_index(call.scalar_or(2, i128::from(default))?, shape.len() + 1)?;
    ensure!(axis < shape.len(), "expected an axis of the signal, found that of its parts");
    let (inverse, onesided) = (call.flag("inverse", false)?, call.flag("onesided", false)?);
    let (given, to_real) = (shape[axis] as i128, inverse && onesided);
    let len = size(call.scalar_or(1, if to_real { 2 * (given - 1) } else { given })?)?;
    let kept = if onesided && !inverse { len / 2 + 1 } else { len };
    let fourier = Fourier::new(call, len)?;
    let results = call.map_lanes(&values, shape, axis, kept, &mut |lane, result| {
        let at = |k: usize| lane.get(k).copied().unwrap_or_default();
        // The inverse is the forward transform between two conjugations.
        let spectrum = fourier.transform(&|k| match inverse {
            true if to_real && k > len / 2 => at(len - k),
            true => conjugate(at(k)),
            false => at(k),
        });
        for (y, value) in result.iter_mut().zip(spectrum) {
            *y = if inverse { conjugate(value).map(|x| x / len as f64) } else { value };
        }
    })?;
    let parts = if to_real { 1 } else { 2 };
    let results: Vec<f64> =
        results.iter().flat_map(|number: &Complex| &number[..parts]).copied().collect();
    tensor(call.input(0)?.dtype(), &[with_len(shape, axis, kept), vec![parts]].concat(), &results)
}

fn stft(call: &Call) -> Result<Tensor> {
    let (batch, samples, values) = match *call.input(0)?.shape() {
        // PyTorch's exporter leaves out the last axis of a real signal.
        [batch, samples] => {
            let real = call.floats(call.float_input(0)?)?;
            (batch, samples, call.tabulate(&[batch, samples], |at| [real[at], 0.0])?)
        }
        _ => {
            let [batch, samples, _] = call.dims(0)?;
            (batch, samples, signal(call)?.0)
        }
    };
    let step = size(call.scalar::<i128>(1)?)?;
    let len = size(call.scalar_or(3, call.optional(2).map_or(samples, Tensor::len) as i128)?)?;
    ensure!(step > 0 && len <= samples, "cannot cut {samples} samples into {len} every {step}");
    let (window, fourier) = (call.shaped_or(2, &[len], 1.0)?, Fourier::new(call, len)?);
    let frames = (samples - len) / step + 1;
    let shape = [batch, frames, if call.flag("onesided", true)? { len / 2 + 1 } else { len }, 2];
    let mut results = call.buffer(&shape)?;
    for frame in 0..batch * frames {
        call.interrupt.check()?;
        let values = &values[frame / frames * samples + frame % frames * step..];
        let spectrum = fourier.transform(&|k| values[k].map(|x| x * window[k]));
        results.extend_from_slice(spectrum[..shape[2]].as_flattened());
    }
    tensor(call.input(0)?.dtype(), &shape, &results)
}

/// A sum of cosines with alternating signs.
fn window(call: &Call, [a, b, c]: [f64; 3]) -> Result<Tensor> {
    let len = size(call.scalar::<i128>(0)?)?;
    let period = len as f64 - f64::from(!call.flag("periodic", true)?);
    let values = call.tabulate(&[len], |n| {
        let angle = TAU * n as f64 / period;
        a - b * angle.cos() + c * (2.0 * angle).cos()
    })?;
    tensor(call.dtype("output_datatype", Some(DType::F32))?, &[len], &values)
}

fn hamming(call: &Call) -> Result<Tensor> {
    let (alpha, beta) =
        if call.node.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    window(call, [call.float("alpha", alpha)?, call.float("beta", beta)?, 0.0])
}

fn mel_weights(call: &Call) -> Result<Tensor> {
    let (bands, len) = (size(call.scalar::<i128>(0)?)?, size(call.scalar::<i128>(1)?)?);
    let [rate, low, high]: [f64; 3] = [call.scalar(2)?, call.scalar(3)?, call.scalar(4)?];
    ensure!(rate > 0.0, "expected a positive sample rate, found {rate}");
    // The mel scale, but for a factor that cancels.
    let [low, high] = [low, high].map(|hertz| (hertz / 700.0).ln_1p());
    let edge = |index: usize| {
        let hertz = 700.0 * (low + index as f64 * (high - low) / (bands as f64 + 2.0)).exp_m1();
        ((len as f64 + 1.0) * hertz / rate).floor()
    };
    let shape = [len / 2 + 1, bands];
    let weights = call.tabulate(&shape, |at| {
        let [left, center, right] = [0, 1, 2].map(|offset| edge(at % bands + offset));
        match (at / bands) as f64 {
            bin if bin == center => 1.0,
            bin if bin < center => ((bin - left) / (center - left)).max(0.0),
            bin => ((right - bin) / (right - center)).max(0.0),
        }
    })?;
    tensor(call.dtype("output_datatype", Some(DType::F32))?, &shape, &weights)
}
