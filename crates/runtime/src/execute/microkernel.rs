//! Makes a microkernel's job from the sizes and addresses of this run.

use pellucid_simd::{
    Attention, AttentionAxis, AttentionOperands, BatchAxis, Conv, ConvOperands, IntMatMul, MatMul,
    MatMulOperands, Matrix, Rhs, Width,
};
use pellucid_tensor::DType;
use smallvec::SmallVec;

use super::{Machine, Workspace};
use crate::Error;
use crate::schedule::{Kind, Launch, Microkernel, Operand};
use crate::weights::{Packed, Packing, Unpacked};

impl Workspace {
    fn len(&self, operand: &Operand, axis: usize) -> usize {
        self.frame[operand.shape[axis]] as usize
    }

    fn stride(&self, operand: &Operand, axis: usize) -> isize {
        self.frame[operand.strides[axis]] as isize
    }

    fn pointer<T>(&self, operand: &Operand) -> *mut T {
        self.address(operand.address) as *mut T
    }

    /// The last two axes.
    fn matrix(&self, operand: &Operand) -> Matrix {
        let [row_stride, col_stride] =
            [2, 1].map(|back| self.stride(operand, operand.strides.len() - back));
        Matrix { ptr: self.pointer(operand), row_stride, col_stride }
    }

    /// The elements of a dense operand of 8-bit integers.
    fn zero_points(&self, operand: &Operand) -> impl Iterator<Item = i32> {
        // SAFETY: the operand is dense and alive, and has a byte for each element.
        let bytes = unsafe {
            std::slice::from_raw_parts(
                self.pointer::<u8>(operand),
                self.shape(operand).iter().product(),
            )
        };
        bytes.iter().map(|&byte| {
            if operand.dtype == DType::I8 { i32::from(byte as i8) } else { i32::from(byte) }
        })
    }
}

impl Machine<'_, '_> {
    pub(super) fn microkernel(
        &mut self,
        launch: &Launch,
        microkernel: &Microkernel,
        columns: usize,
    ) -> Result<(), Error> {
        let (space, isa, threads) = (&*self.space, self.context.isa, self.context.pool.threads());
        let unsuited = || Error::internal("operands that do not suit their microkernel");
        let (out, operands) = microkernel.operands.split_last().ok_or_else(unsuited)?;
        let rows = out.shape.len() - 2;
        let fresh;
        let weights = match (&microkernel.weights, &microkernel.kind) {
            (Some(weights), _) => Some(&weights.packed),
            (None, Kind::Conv { packing, .. }) => {
                fresh = self.pack(packing, &operands[1])?;
                Some(&fresh)
            }
            (None, Kind::IntMatMul) => {
                let (signed, zero_points) =
                    (operands[2].dtype == DType::I8, space.zero_points(&operands[3]).collect());
                fresh = self.pack(&Packing::Integer { signed, zero_points }, &operands[2])?;
                Some(&fresh)
            }
            (None, _) => None,
        };
        match (&microkernel.kind, operands, weights) {
            (Kind::MatMul, [a, b], _) => {
                let axis = |axis| BatchAxis {
                    len: space.len(out, axis),
                    a_stride: space.stride(a, axis),
                    b_stride: space.stride(b, axis),
                };
                let batch: SmallVec<[_; 4]> = (0..rows).map(axis).collect();
                let operands = MatMulOperands {
                    batch: &batch,
                    m: space.len(out, rows),
                    k: space.len(a, rows + 1),
                    n: columns,
                    a: space.matrix(a),
                    b: if let Some(Packed::Matrix(packed)) = weights {
                        Rhs::Packed(packed)
                    } else {
                        Rhs::Strided(space.matrix(b))
                    },
                    out: space.pointer(out),
                };
                self.run_job(launch, &MatMul::new(isa, operands, threads), columns)
            }
            (Kind::IntMatMul, [a, a_zero, ..], Some(Packed::Integer(packed))) => {
                let (zero, m) =
                    (space.zero_points(a_zero).sum(), space.frame[launch.rows] as usize);
                let job = IntMatMul::new(
                    space.pointer(a),
                    a.dtype == DType::I8,
                    zero,
                    m,
                    packed,
                    space.pointer(out),
                    threads,
                );
                self.run_job(launch, &job, columns)
            }
            (&Kind::Conv { pads, bounds, .. }, [x, _, bias @ ..], Some(Packed::Conv(packed))) => {
                let operands = ConvOperands {
                    batch: space.len(x, 0),
                    in_size: [2, 3].map(|axis| space.len(x, axis)),
                    out_size: [2, 3].map(|axis| space.len(out, axis)),
                    pads: pads.map(|pad| space.frame[pad] as usize),
                    input: space.pointer(x),
                    bias: bias.first().map_or(std::ptr::null(), |bias| space.pointer(bias)),
                    bounds,
                    out: space.pointer(out),
                };
                self.run_job(launch, &Conv::new(packed, operands, threads), columns)
            }
            (&Kind::Attention { scale, zero_nan, zero_masked }, [q, k, v, mask @ ..], _) => {
                let axis = |axis| AttentionAxis {
                    len: space.len(out, axis),
                    q: space.stride(q, axis),
                    k: space.stride(k, axis),
                    v: space.stride(v, axis),
                    mask: mask.first().map_or(0, |mask| space.stride(mask, axis)),
                    spans: 0,
                    out: space.stride(out, axis),
                };
                let batch: SmallVec<[_; 4]> = (0..rows).map(axis).collect();
                let operands = AttentionOperands {
                    batch: &batch,
                    s: space.len(q, rows),
                    t: space.len(k, rows),
                    d: space.len(q, rows + 1),
                    dv: columns,
                    q: space.matrix(q),
                    k: space.matrix(k),
                    v: space.matrix(v),
                    mask: mask.first().map(|mask| space.matrix(mask)),
                    spans: None,
                    softcap: None,
                    out: space.pointer(out),
                    out_row_stride: space.stride(out, rows),
                    scale,
                    zero_nan,
                    zero_masked,
                };
                self.run_job(launch, &Attention::new(isa, operands, threads), columns)
            }
            _ => Err(unsuited()),
        }
    }

    fn pack(&self, packing: &Packing, operand: &Operand) -> Result<Packed, Error> {
        let (shape, strides) =
            (self.space.shape(operand).to_vec(), self.space.strides(operand).to_vec());
        self.space
            .afford(pellucid_tensor::byte_size(operand.dtype, &shape).unwrap_or(usize::MAX))?;
        let weights =
            Unpacked { address: self.space.address(operand.address) as usize, shape, strides };
        // SAFETY: the weights are an operand of the running step.
        unsafe { packing.pack(self.context.isa, &weights, Width::F32) }
    }
}
