//! What a schedule is made of.

use std::sync::Arc;

use pellucid_codegen::{ExprId, Nest};
use pellucid_ir::{Check, Encoding, Func, NodeId};
use pellucid_microkernel::{Chosen, Operand, Register, Weights};
use pellucid_source::{Handle, Node, ValueId};
use pellucid_tensor::{DType, Dim, Symbol, Tensor};
use rustc_hash::FxHashMap;

/// Two registers whose sum is an address, or a size. Register 0 holds 0.
pub type Address = [Register; 2];

/// These index the lists of a [`Schedule`].
pub type BufferId = usize;
pub type CacheId = usize;
pub type KernelId = usize;
pub type NestId = usize;
pub type PackingId = usize;

/// A fault of the compiler's own.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot schedule {0}")]
pub struct Error(pub(crate) String);

#[derive(Default)]
pub struct Schedule {
    /// Each register's value before a run. Linking fills in the addresses of the constants.
    pub frame: Vec<i64>,
    pub constants: Vec<(Register, Tensor)>,
    pub symbols: FxHashMap<Symbol, Register>,
    pub epochs: Vec<Epoch>,
    pub buffers: Vec<Buffer>,
    pub slots: usize,
    /// Those of a decoder come first.
    pub caches: Vec<Cache>,
    /// Each distinct one, with the first kernel that has it.
    pub nests: Vec<(Nest, KernelId)>,
    pub packings: Vec<Packing>,
    pub kernels: Vec<Kernel>,
    pub inputs: Vec<Input>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
}

/// The checks and sizes that can be evaluated once some symbols have values.
#[derive(Default)]
pub struct Epoch {
    pub checks: Vec<(Check, Option<Handle>)>,
    pub sizes: Vec<(Register, Dim, Option<Handle>)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub pointer: Register,
    /// Buffers that are never alive together share the memory of a slot.
    pub slot: usize,
    /// It is handed to the caller, so its slot is its alone.
    pub escapes: bool,
}

/// A tensor that is updated in place, and outlives a run or an iteration.
#[derive(Clone, Copy, Debug)]
pub struct Cache {
    pub pointer: Register,
    /// `None` if its shape stays.
    pub growth: Option<Growth>,
}

/// An axis with room to spare.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub axis: usize,
    /// Its length once it has been appended to.
    pub length: Register,
    pub capacity: Register,
}

/// A microkernel and the weights that it packs.
pub struct Packing {
    pub microkernel: Chosen,
    pub weights: Packable,
}

pub enum Packable {
    /// Packed once, by the linker.
    Constant(Vec<Weights>),
    /// Packed at each run.
    Computed(Vec<Operand>),
}

/// The name of a kernel that copies an output into a buffer of its own.
pub const COPY: &str = "copy";

/// What a dump says of a kernel.
pub struct Kernel {
    pub name: String,
    /// The source nodes whose work it does.
    pub handles: Vec<Handle>,
    /// The source values that it writes to memory.
    pub values: Vec<ValueId>,
    /// Empty if it has no generated code.
    pub nests: Vec<NestId>,
    /// The way to its graph: each loop or branch around it, outermost first, and which subgraph.
    pub within: Vec<(NodeId, usize)>,
    /// The nodes of that graph that it computes, or for [`COPY`] the one that it copies.
    pub nodes: Vec<NodeId>,
}

/// What becomes of one size of a tensor whose shape is not known before.
#[derive(Clone, Copy)]
pub enum Bind {
    /// It is the value of the symbol that this register holds.
    Set(Register),
    Expect(Register),
}

pub struct Input {
    /// Its position among the model's inputs.
    pub index: usize,
    pub shape: Vec<Bind>,
    pub source: Source,
}

pub enum Source {
    /// The caller's memory, whose address goes into this register.
    Caller(Register),
    Cache(CacheId),
}

pub enum Output {
    /// It fills the buffer, in row-major order.
    Buffer(BufferId, Operand),
    Cache(CacheId),
}

/// A buffer that is filled with a copy of a tensor whose shape is not known before.
#[derive(Clone)]
pub struct Receiver {
    pub dtype: DType,
    pub buffer: BufferId,
    pub shape: Vec<Bind>,
    pub handle: Option<Handle>,
}

pub enum Step {
    /// Tests the checks of this epoch and evaluates its sizes, unless no symbol has changed.
    Evaluate(usize),
    Allocate {
        buffer: BufferId,
        bytes: Register,
    },
    Kernel {
        index: KernelId,
        work: Vec<Work>,
    },
    /// Decodes an encoded constant for a reader that takes only dense memory.
    Decode(Box<Decode>),
    /// Fills an i64 tensor.
    WriteSizes {
        pointer: Register,
        sizes: Vec<Register>,
    },
    /// Gives a symbol the value of an i64 scalar.
    Measure {
        from: Address,
        symbol: Symbol,
        to: Register,
        handle: Option<Handle>,
    },
    /// Makes room in a cache for what will be appended, and sets its registers.
    Grow(CacheId),
    /// Keeps the rows of a decoder's cache that are about to change, in case the run fails.
    SaveRows {
        table: Operand,
        indices: Operand,
    },
    /// Shows a tensor to the observer.
    Observe {
        values: Vec<ValueId>,
        kernel: Option<KernelId>,
        tensor: Operand,
    },
    Host {
        index: KernelId,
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

/// One part of a kernel.
pub enum Work {
    Launch(Launch),
    Decode(Box<Decode>),
}

/// Writes encoded weights as dense f32.
pub struct Decode {
    pub encoding: Encoding,
    /// Dense, in row-major order.
    pub operands: Vec<Operand>,
    /// Integers that pick along the first axis; `None` for all the weights.
    pub rows: Option<Operand>,
    pub to: Address,
    pub handle: Option<Handle>,
}

/// One call of generated code.
pub struct Launch {
    pub nest: NestId,
    pub arguments: Vec<Address>,
    pub rows: Register,
    pub depth: Register,
    pub columns: Register,
    pub tiles: Tiles,
    /// The expressions that can fail.
    pub faults: Vec<(ExprId, Func, Option<Handle>)>,
}

/// Where a launch's tiles come from.
pub enum Tiles {
    /// Any cut will do.
    Independent,
    /// One after the other, on one thread.
    Ordered,
    Microkernel(Box<MicrokernelCall>),
}

/// The fields are those of a [`Call`](pellucid_microkernel::Call).
pub struct MicrokernelCall {
    pub packing: PackingId,
    pub operands: Vec<Option<Operand>>,
    pub result: Operand,
    pub sizes: Vec<Register>,
    pub bounds: Option<[f32; 2]>,
    /// Whether its tasks take subnormal numbers for zero. The epilogue never does.
    pub flushes: bool,
}

pub struct Loop {
    pub trips: Address,
    pub condition: Address,
    /// The scalar that tells the body which iteration it is.
    pub counter: Receiver,
    pub carried: Vec<Carried>,
    pub body: Vec<Step>,
    /// The body's condition.
    pub again: Address,
    pub scanned: Vec<Scanned>,
}

/// A value that each iteration of a loop hands to the next.
pub struct Carried {
    pub initial: Operand,
    pub home: Home,
    pub result: Receiver,
}

/// Where a carried value lies between iterations.
pub enum Home {
    /// `next` is copied there, and lies in no home. It is `None` if the body leaves it there.
    Buffer {
        buffer: Receiver,
        next: Option<Operand>,
    },
    Cache {
        cache: CacheId,
        shape: Vec<Bind>,
    },
}

/// A value of each iteration of a loop, stacked along a new first axis.
pub struct Scanned {
    pub slice: Operand,
    /// The result's shape after no iteration, with 0 for a size that only one would tell.
    pub empty_shape: Vec<Register>,
    pub result: Receiver,
}
