//! Weights of 8 bits, with a zero point and a scale for each channel.

use pellucid_tensor::{DType, TensorView};

use super::{Encoding, Format, Lengths};

/// `(level - zero) * scale`. Its operands are u8 or i8 levels, zero points of the same dtype and
/// f32 scales. Its parameters are [`Channels`].
pub(super) const INTEGERS: Format = Format { name: "integers", lengths, decode };

/// Which weights share a zero point and a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channels {
    pub count: usize,
    /// How many weights in a row are of one channel. After the last channel comes the first.
    pub run: usize,
}

impl Channels {
    /// Those of an encoding whose format is `integers`.
    pub fn of(encoding: &Encoding) -> Option<Self> {
        let &[count, run] = &encoding.parameters[..] else { return None };
        (encoding.format == INTEGERS && count > 0 && run > 0).then_some(Self { count, run })
    }

    pub fn encoding(self, shape: Vec<usize>) -> Encoding {
        Encoding { format: INTEGERS, shape, parameters: vec![self.count, self.run] }
    }

    /// The channel of the weight at this row-major position.
    pub fn at(self, position: usize) -> usize {
        position / self.run % self.count
    }
}

fn lengths(encoding: &Encoding, dtypes: &[DType]) -> Lengths {
    match (dtypes, Channels::of(encoding)) {
        ([levels @ (DType::U8 | DType::I8), zeros, DType::F32], Some(channels))
            if levels == zeros =>
        {
            Ok(vec![encoding.count(), channels.count, channels.count])
        }
        _ => Err("8-bit levels, with a zero point and an f32 scale for each channel"),
    }
}

fn decode(encoding: &Encoding, operands: &[TensorView<'_>], start: usize, weights: &mut [f32]) {
    let (Some(channels), [levels, zeros, scales]) = (Channels::of(encoding), operands) else {
        return;
    };
    // Flipping the sign bit of both a signed level and its zero point keeps their difference.
    let flip = if levels.dtype() == DType::I8 { 128 } else { 0 };
    let weight = |level: u8, zero: u8, scale: [u8; 4]| {
        (f32::from(level ^ flip) - f32::from(zero ^ flip)) * f32::from_le_bytes(scale)
    };
    let (zeros, scales) = (zeros.bytes(), scales.bytes().as_chunks().0);
    let mut done = 0;
    while done < weights.len() {
        let (position, left) = (start + done, &mut weights[done..]);
        let channel = channels.at(position);
        let pairs = left.iter_mut().zip(&levels.bytes()[position..]);
        if channels.run == 1 {
            let parameters = zeros[channel..].iter().zip(&scales[channel..]);
            for ((to, &level), (&zero, &scale)) in pairs.zip(parameters) {
                *to = weight(level, zero, scale);
            }
            done += channels.count - channel;
        } else {
            let rest_of_run = channels.run - position % channels.run;
            for (to, &level) in pairs.take(rest_of_run) {
                *to = weight(level, zeros[channel], scales[channel]);
            }
            done = done.saturating_add(rest_of_run);
        }
    }
}
