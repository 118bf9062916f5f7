//! Two-dimensional convolutions in f32.

use pellucid_ir::{Algorithm, Op, Window};
use pellucid_simd::{
    CompactMatrix, ConvAlgorithm, ConvOperands, ConvShape, Isa, PackedConv, Width, narrowest_of,
};

use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::{Levels, Weights};

pub const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

#[derive(Debug, PartialEq)]
pub struct Conv {
    windows: [Window; 2],
    groups: usize,
    algorithm: ConvAlgorithm,
    narrow: bool,
}

// SAFETY: the bias is dense, and the job is given the image's and the result's sizes and pitches.
unsafe impl Microkernel for Conv {
    type Packed = PackedConv;

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let Op::Conv(conv) = node.op else { return None };
        let mut operands = vec![Need::Pitched(CHANNELS_LAST.into()), Need::Packed];
        operands.extend(node.operands.get(2).map(Need::plain));
        let needs = Needs {
            order: CHANNELS_LAST.into(),
            pitched: true,
            clamps: true,
            sizes: conv.pads.iter().map(|(before, _)| before.clone()).collect(),
            ..Needs::new(operands, node.result)
        };
        let algorithm = match conv.algorithm {
            Algorithm::Direct => ConvAlgorithm::Direct,
            Algorithm::Winograd(tile) => ConvAlgorithm::Winograd { tile },
            Algorithm::WinogradLine(tile) => ConvAlgorithm::WinogradLine { tile },
            Algorithm::Dots => ConvAlgorithm::Dots,
        };
        let pellucid_ir::Conv { windows, groups, narrow, .. } = **conv;
        Some((Self { windows, groups, algorithm, narrow }, needs))
    }

    fn pack(&self, isa: Isa, weights: &[Weights]) -> Result<PackedConv, Error> {
        let [weights] = weights else { return Err(Error::Unsuited) };
        let (layout, shape) = (weights.layout(), shape_of(weights, self.windows, self.groups));
        if (self.groups, self.algorithm) == (1, ConvAlgorithm::Direct)
            && let Some(levels) = weights.levels(0)?
        {
            return Ok(PackedConv::compact(shape, compact(isa, levels)?));
        }
        let (loaded, strides) = (weights.load()?, std::array::from_fn(|axis| layout.strides[axis]));
        let width = match weights.half_width() {
            Some(width) => width,
            None if self.narrow => narrowest_of(loaded.bytes()),
            None => Width::F32,
        };
        // SAFETY: the weights are loaded, and have this shape and these strides.
        Ok(unsafe {
            PackedConv::new(isa, shape, loaded.pointer(), strides, self.algorithm, width)
        }?)
    }

    unsafe fn run(
        &self,
        packed: &PackedConv,
        call: &Call<'_>,
        runner: &mut dyn Runner,
    ) -> Result<(), Error> {
        let (image, out) = (call.operand(0)?, call.result);
        let operands = ConvOperands {
            batch: image.size(0),
            in_size: [image.size(2), image.size(3)],
            out_size: [out.size(2), out.size(3)],
            pads: [call.size(0), call.size(1)],
            input: image.pointer(),
            in_stride: image.pitch(&CHANNELS_LAST),
            bias: call.optional(2).map_or(std::ptr::null(), |bias| bias.pointer()),
            bounds: call.bounds,
            out: out.pointer(),
            out_stride: out.pitch(&CHANNELS_LAST),
        };
        // SAFETY: the caller vouches for the operands.
        unsafe { runner.finish(&pellucid_simd::Conv::new(packed, operands, call.threads)) }
    }
}

pub fn shape_of(weights: &Weights, windows: [Window; 2], groups: usize) -> ConvShape {
    let shape = &weights.layout().shape;
    ConvShape {
        in_channels: shape[1] * groups,
        out_channels: shape[0],
        groups,
        kernel: windows.map(|window| window.size),
        strides: windows.map(|window| window.stride),
        dilations: windows.map(|window| window.dilation),
    }
}

/// 8-bit filters as a matrix with a row for each tap and input channel.
fn compact(isa: Isa, Levels { levels, channels }: Levels) -> Result<CompactMatrix, Error> {
    let by_tap = levels.with_axes(&CHANNELS_LAST).to_tensor()?;
    let depth = by_tap.shape()[1..].iter().product();
    let filters = by_tap.reshape(&[channels.len(), depth]).or(Err(Error::Unsuited))?;
    let columns = Weights::whole(filters).with_axes(&[1, 0]).load()?;
    // SAFETY: the matrix is loaded, and has `depth` rows and a column for each channel.
    Ok(unsafe { CompactMatrix::levels(isa, columns.integer_matrix()?, depth, &channels) }?)
}
