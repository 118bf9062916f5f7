//! Turns a core graph into steps over a frame of registers.
//!
//! A register holds a size or an address. Sizes are evaluated only when a symbol has changed, and
//! kernels take all they need from registers, so one schedule serves every size of input.

mod anchor;
mod builder;
mod compiler;
mod control;
mod fused;
mod moves;
mod nest;
mod sizes;
mod slots;
mod view;

use std::sync::{Arc, Mutex};

pub(crate) use compiler::{Compiler, Prepacked};
use pellucid_codegen::{Code, ExprId};
use pellucid_ir::{Check, Func};
use pellucid_simd::Bounds;
use pellucid_source::{Handle, Node, ValueId};
use pellucid_tensor::{DType, Dim, Symbol, Tensor};
use rustc_hash::FxHashMap;

use crate::execute::Workspace;
use crate::weights::Packing;

/// An index into the frame. Register 0 holds 0.
pub(crate) type Register = usize;

/// Two registers whose sum is an address, or a size.
pub(crate) type Address = [Register; 2];

pub(crate) type BufferId = usize;

#[derive(Default)]
pub(crate) struct Schedule {
    /// The frame that a workspace starts with.
    pub frame: Vec<i64>,
    pub symbols: FxHashMap<Symbol, Register>,
    pub epochs: Vec<Epoch>,
    pub buffers: Vec<Buffer>,
    pub slots: usize,
    pub inputs: Vec<Input>,
    pub growths: Vec<Growth>,
    pub steps: Vec<Step>,
    /// `None` for an output that is a growing cache.
    pub outputs: Vec<Option<(BufferId, Operand)>>,
    pub kernels: Vec<Kernel>,
    /// The constants whose addresses are in the frame.
    pub constants: Vec<Tensor>,
    /// Idle memory of earlier runs; a run takes one for itself.
    #[expect(clippy::vec_box, reason = "taking a pointer is quicker than moving a workspace")]
    pub workspaces: Mutex<Vec<Box<Workspace>>>,
}

/// The sizes and checks that can be evaluated once some symbols have been bound.
#[derive(Default)]
pub(crate) struct Epoch {
    pub checks: Vec<(Check, Option<Handle>)>,
    pub sizes: Vec<(Register, Dim, Option<Handle>)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub pointer: Register,
    /// Buffers that are never alive together share the memory of a slot.
    pub slot: usize,
    /// It is handed to the caller, so its slot is its alone.
    pub escapes: bool,
}

/// What becomes of one size of a tensor that comes from outside the generated code.
#[derive(Clone, Copy)]
pub(crate) enum Bind {
    Set(Register),
    Expect(Register),
}

pub(crate) struct Input {
    /// Its position among the model's inputs.
    pub index: usize,
    pub pointer: Register,
    pub shape: Vec<Bind>,
}

/// An input that becomes a carried output by being appended to.
pub(crate) struct Growth {
    pub pair: usize,
    pub input: usize,
    pub axis: usize,
    pub pointer: Register,
    /// The length of the axis after this run.
    pub length: Register,
    pub capacity: Register,
}

/// A strided tensor. Strides count elements.
#[derive(Clone)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub address: Address,
    pub shape: Vec<Register>,
    pub strides: Vec<Register>,
}

/// A buffer that is filled with a copy of a tensor whose sizes are not known before.
#[derive(Clone)]
pub(crate) struct Receiver {
    pub dtype: DType,
    pub buffer: BufferId,
    pub shape: Vec<Bind>,
    pub handle: Option<Handle>,
}

pub(crate) enum Step {
    Evaluate(usize),
    Allocate {
        buffer: BufferId,
        bytes: Register,
    },
    /// Makes room in the caches of all the growths.
    Grow,
    Kernel {
        index: usize,
        launches: Vec<Launch>,
    },
    WriteSizes {
        pointer: Register,
        sizes: Vec<Register>,
    },
    Measure {
        from: Address,
        symbol: Symbol,
        to: Register,
        handle: Option<Handle>,
    },
    Observe {
        values: Vec<ValueId>,
        kernel: Option<usize>,
        tensor: Operand,
    },
    Host {
        index: usize,
        node: Arc<Node>,
        inputs: Vec<Operand>,
        results: Vec<Receiver>,
    },
    Copy {
        from: Operand,
        to: Receiver,
    },
    If {
        condition: Address,
        branches: [Vec<Step>; 2],
    },
    Loop(Box<Loop>),
}

pub(crate) struct Loop {
    pub trips: Address,
    pub condition: Address,
    pub initial: Vec<Operand>,
    /// The body's iteration number, then its carried inputs.
    pub inputs: Vec<Receiver>,
    pub body: Vec<Step>,
    /// The body's condition, then its carried and its scanned values.
    pub outputs: Vec<Operand>,
    /// The shape of each scanned result after no trip, with 0 for a size that only a trip tells.
    pub empty_shapes: Vec<Vec<Register>>,
    pub results: Vec<Receiver>,
}

/// One call of generated code.
pub(crate) struct Launch {
    pub code: Arc<Code>,
    pub arguments: Vec<Address>,
    pub rows: Register,
    pub depth: Register,
    pub columns: Register,
    pub tiles: Tiles,
    /// The expressions that can fail.
    pub faults: Vec<(ExprId, Func, Option<Handle>)>,
}

/// Where a launch's tiles come from.
pub(crate) enum Tiles {
    /// Any cut will do.
    Independent,
    /// One after the other, on one thread.
    Ordered,
    Microkernel(Box<Microkernel>),
}

/// The operands are the operation's, each broadcast to the rank of the output, which comes last.
pub(crate) struct Microkernel {
    pub kind: Kind,
    pub operands: Vec<Operand>,
    /// `None` unless they are constant.
    pub weights: Option<Arc<Prepacked>>,
}

pub(crate) enum Kind {
    MatMul,
    IntMatMul,
    Conv { packing: Packing, pads: [Register; 2], bounds: Bounds },
    Attention { scale: f32, zero_nan: bool, zero_masked: bool },
}

/// What the manifest says of a kernel.
pub(crate) struct Kernel {
    pub name: String,
    pub handles: Vec<Handle>,
    pub values: Vec<ValueId>,
    /// Empty if the kernel is a `Host` operation.
    pub code: Vec<Arc<Code>>,
}
