//! What a microkernel is.

use std::fmt::Debug;

use pellucid_ir::{Encoding, Op, Shape, Type};
use pellucid_simd::Isa;
use pellucid_tensor::Dim;

use crate::call::{Call, Runner};
use crate::error::Error;
use crate::weights::{Layout, Weights};

/// Computes an operation tile by tile, for generated code to finish. The value holds what is known
/// before the run; equal ones share their packed weights.
///
/// # Safety
///
/// Given what it said that it [`Needs`], `run` reads nothing but its operands, its packed weights
/// and its scratch. The job that it finishes with has the call's result as its output.
pub unsafe trait Microkernel: Debug + PartialEq + Send + Sync + Sized + 'static {
    type Packed: Send + Sync;

    /// `None` if the node is not one that it computes.
    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)>;

    /// `weights` are the operands that it needs [`Packed`](Need::Packed), in order. They are
    /// packed once if all are constants, and otherwise at each run.
    fn pack(&self, isa: Isa, weights: &[Weights]) -> Result<Self::Packed, Error>;

    /// Makes the job for the sizes and addresses of one run, and has `runner` finish it.
    ///
    /// # Safety
    ///
    /// The call is of the node that it accepted, laid out as it needs, and the node's checks hold.
    unsafe fn run(
        &self,
        packed: &Self::Packed,
        call: &Call<'_>,
        runner: &mut dyn Runner,
    ) -> Result<(), Error>;
}

/// A node that needs a microkernel.
pub struct Candidate<'a> {
    pub op: &'a Op,
    pub operands: &'a [Given<'a>],
    pub result: &'a Type,
}

/// What the scheduler knows of an operand.
pub struct Given<'a> {
    pub ty: &'a Type,
    /// Whether it is a constant, or a view of one that depends on no size.
    pub is_constant: bool,
    /// That of the constant.
    pub encoding: Option<&'a Encoding>,
    /// Where the view lies in the constant.
    pub layout: Option<Layout>,
}

/// How a microkernel takes one operand.
pub enum Need {
    /// With any strides, broadcast to this shape.
    Strided(Shape),
    /// Without gaps, with the axes in this order, outermost first.
    Dense(Vec<usize>),
    /// The same, but for equal gaps between the runs of the innermost axis. See
    /// [`Placed::pitch`](crate::Placed::pitch).
    Pitched(Vec<usize>),
    /// As [`Weights`], which may be encoded.
    Packed,
}

impl Need {
    /// Dense, in row-major order.
    pub fn plain(operand: &Given<'_>) -> Self {
        Self::Dense((0..operand.ty.rank()).collect())
    }

    /// The operand's matrices, one for each of the result's.
    pub fn stacked(operand: &Given<'_>, result: &Type) -> Self {
        let own = &operand.ty.shape[operand.ty.rank() - 2..];
        Self::Strided([&result.shape[..result.rank() - 2], own].concat())
    }
}

/// What the scheduler must arrange for a microkernel.
pub struct Needs {
    /// One for each operand.
    pub operands: Vec<Need>,
    /// The result's axes, outermost first. The last counts a tile's columns, and the rest its rows.
    pub order: Vec<usize>,
    /// Whether the result's rows may lie anywhere. Otherwise it is dense in that order.
    pub strided_rows: bool,
    /// Whether it may at least be [`Pitched`](Need::Pitched).
    pub pitched: bool,
    /// Whether it applies [`Call::bounds`].
    pub clamps: bool,
    /// What [`Call::size`] gives.
    pub sizes: Vec<Dim>,
}

impl Needs {
    /// These operands, and a dense result in row-major order.
    pub fn new(operands: Vec<Need>, result: &Type) -> Self {
        let order = (0..result.rank()).collect();
        Self {
            operands,
            order,
            strided_rows: false,
            pitched: false,
            clamps: false,
            sizes: Vec::new(),
        }
    }
}
