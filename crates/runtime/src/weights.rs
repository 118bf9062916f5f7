//! Weights in the form that microkernels read. Constants are packed once, others at each run.

use pellucid_ir::Window;
use pellucid_simd::{
    ConvAlgorithm, ConvShape, IntMatrix, Isa, Matrix, PackedConv, PackedIntMatrix, PackedMatrix,
    Width,
};

use crate::Error;

/// What to make of some weights.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Packing {
    Matrix,
    Conv { windows: [Window; 2], groups: usize, winograd: Option<usize> },
    Integer { signed: bool, zero_points: Vec<i32> },
}

pub(crate) enum Packed {
    Matrix(PackedMatrix),
    Conv(PackedConv),
    Integer(PackedIntMatrix),
}

/// Where weights lie. Strides count elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Unpacked {
    pub address: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

impl Packing {
    /// # Safety
    /// Every element of `weights` is readable.
    pub unsafe fn pack(&self, isa: Isa, weights: &Unpacked, width: Width) -> Result<Packed, Error> {
        let address = weights.address;
        Ok(match (self, &weights.shape[..], &weights.strides[..]) {
            (Self::Matrix, &[.., k, n], &[.., row_stride, col_stride]) => {
                let matrix = Matrix { ptr: address as _, row_stride, col_stride };
                // SAFETY: the caller's promise.
                Packed::Matrix(unsafe { PackedMatrix::new(isa, matrix, k, n, width) }?)
            }
            (Self::Integer { signed, zero_points }, &[k, n], &[row_stride, col_stride]) => {
                let matrix =
                    IntMatrix { ptr: address as _, row_stride, col_stride, signed: *signed };
                // SAFETY: the caller's promise.
                Packed::Integer(unsafe { PackedIntMatrix::new(isa, matrix, k, n, zero_points) }?)
            }
            (&Self::Conv { windows, groups, winograd }, &[filters, depth, _, _], &[a, b, c, d]) => {
                let shape = ConvShape {
                    in_channels: depth * groups,
                    out_channels: filters,
                    groups,
                    kernel: windows.map(|window| window.size),
                    strides: windows.map(|window| window.stride),
                    dilations: windows.map(|window| window.dilation),
                };
                let algorithm =
                    winograd.map_or(ConvAlgorithm::Direct, |tile| ConvAlgorithm::Winograd { tile });
                // SAFETY: the caller's promise.
                Packed::Conv(unsafe {
                    PackedConv::new(isa, shape, address as _, [a, b, c, d], algorithm, width)
                }?)
            }
            _ => return Err(Error::internal("weights of another rank than their operation's")),
        })
    }
}
