//! A schedule in the making: its steps, buffers and kernels. It knows nothing of graphs.

use std::mem::take;

use itertools::Itertools;
use pellucid_codegen::Nest;
use pellucid_ir::{Encoded, NodeId, Type};
use pellucid_microkernel::{Operand, Register};
use pellucid_source::{Handle, ValueId};
use pellucid_tensor::{BytesId, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::data::{
    Address, Buffer, BufferId, Decode, Kernel, KernelId, NestId, Receiver, Schedule, Step, Work,
};
use crate::frame::Frame;
use crate::slots::{self, Life};
use crate::view::{Base, View, bytes, estimate};

#[derive(Default)]
pub struct Builder {
    pub frame: Frame,
    /// Its lists so far. The frame, the nests and the steps join it at the end.
    pub schedule: Schedule,
    /// Those of the graph or subgraph that is being scheduled.
    pub steps: Vec<Step>,
    /// The values to observe.
    pub tapped: FxHashSet<ValueId>,
    /// The way to the graph that is being scheduled, as [`Kernel::within`].
    pub within: Vec<(NodeId, usize)>,
    /// That of the kernel that is being put together.
    work: Vec<Work>,
    /// One for each buffer.
    lives: Vec<Life>,
    /// Advances with each node. Buffers that are used at the same time never share memory.
    clock: usize,
    constants: FxHashMap<BytesId, Register>,
    nests: FxHashMap<Nest, (NestId, KernelId)>,
}

impl Builder {
    pub fn finish(mut self) -> Schedule {
        let Frame { registers, symbols, epochs, .. } = self.frame;
        let nests = self.nests.into_iter().sorted_by_key(|&(_, (id, _))| id);
        Schedule {
            frame: registers,
            symbols,
            epochs,
            slots: slots::assign(&mut self.schedule.buffers, &self.lives),
            nests: nests.map(|(nest, (_, kernel))| (nest, kernel)).collect(),
            steps: self.steps,
            ..self.schedule
        }
    }

    pub fn begin_epoch(&mut self) {
        let step = self.frame.begin_epoch();
        self.steps.push(step);
    }

    /// Moves on to another node or kernel, which errors will name.
    pub fn advance(&mut self, handle: Option<Handle>) {
        self.clock += 1;
        self.frame.handle = handle;
    }

    pub fn intern(&mut self, nest: Nest) -> NestId {
        let first_use = (self.nests.len(), self.schedule.kernels.len());
        self.nests.entry(nest).or_insert(first_use).0
    }

    pub fn add_work(&mut self, work: Work) {
        self.work.push(work);
    }

    pub fn has_work(&self) -> bool {
        !self.work.is_empty()
    }

    /// Makes a kernel of the work so far.
    pub fn end_kernel(
        &mut self,
        name: String,
        nodes: &[NodeId],
        handles: Vec<Handle>,
        values: Vec<ValueId>,
    ) -> KernelId {
        let (index, work) = (self.schedule.kernels.len(), take(&mut self.work));
        let nests = work.iter().filter_map(|work| match work {
            Work::Launch(launch) => Some(launch.nest),
            Work::Decode(_) => None,
        });
        let (nests, within, nodes) = (nests.collect(), self.within.clone(), nodes.to_vec());
        self.schedule.kernels.push(Kernel { name, handles, values, nests, within, nodes });
        if !work.is_empty() {
            self.steps.push(Step::Kernel { index, work });
        }
        index
    }

    pub fn is_tapped(&self, values: &[ValueId]) -> bool {
        values.iter().any(|value| self.tapped.contains(value))
    }

    /// Shows the observer those of the values that are tapped.
    pub fn observe(&mut self, values: &[ValueId], kernel: Option<KernelId>, view: &View) {
        if self.is_tapped(values) {
            let values = values.iter().copied().filter(|id| self.tapped.contains(id)).collect();
            let tensor = self.operand(view);
            self.steps.push(Step::Observe { values, kernel, tensor });
        }
    }

    /// A buffer whose life begins now, and that some step has yet to allocate.
    pub fn buffer(&mut self, ty: &Type) -> BufferId {
        let pointer = self.frame.register();
        self.schedule.buffers.push(Buffer { pointer, slot: 0, escapes: false });
        self.lives.push(Life { first: self.clock, last: self.clock, bytes: estimate(&bytes(ty)) });
        self.lives.len() - 1
    }

    pub fn allocate(&mut self, ty: &Type, layout: Option<&[usize]>) -> View {
        let (buffer, bytes) = (self.buffer(ty), self.frame.size(&bytes(ty)));
        self.steps.push(Step::Allocate { buffer, bytes });
        View::dense(Base::Buffer(buffer), ty, layout)
    }

    /// Binds the type's new symbols. An epoch must follow the step that fills the buffer.
    pub fn receiver(&mut self, buffer: BufferId, ty: &Type) -> Receiver {
        let shape = self.frame.bind_shape(&ty.shape);
        Receiver { dtype: ty.dtype, buffer, shape, handle: self.frame.handle }
    }

    /// The buffer that a view fills, in row-major order.
    pub fn filled_by(&self, view: &View) -> Option<BufferId> {
        let Base::Buffer(buffer) = view.base else { return None };
        let whole = self.lives[buffer].bytes <= estimate(&bytes(&view.ty()));
        (whole && view.is_plain()).then_some(buffer)
    }

    /// Keeps a buffer alive until now.
    pub fn touch(&mut self, buffer: BufferId) {
        self.lives[buffer].last = self.clock;
    }

    /// Where the first element is. An encoded constant is first decoded whole, on each run.
    pub fn address(&mut self, view: &View) -> Address {
        let base = match &view.base {
            &Base::Pointer(register) => register,
            &Base::Buffer(buffer) => {
                self.touch(buffer);
                self.schedule.buffers[buffer].pointer
            }
            Base::Constant(tensor) => self.constant(tensor),
            Base::Encoded(encoded) => {
                let whole = self.allocate(&encoded.encoding.ty(), None);
                let decode = self.decoding(encoded, None, &whole);
                let [pointer, _] = decode.to;
                self.steps.push(Step::Decode(decode));
                pointer
            }
        };
        [base, self.frame.size(&(&view.offset * view.dtype.size()))]
    }

    pub fn operand(&mut self, view: &View) -> Operand {
        Operand {
            dtype: view.dtype,
            address: self.address(view),
            shape: self.frame.sizes(&view.shape),
            strides: self.frame.sizes(&view.strides),
        }
    }

    /// Decodes these rows of a constant, or all of it, into plain memory.
    pub fn decoding(&mut self, encoded: &Encoded, rows: Option<&View>, to: &View) -> Box<Decode> {
        let operands = encoded.operands.iter().map(|tensor| self.operand(&View::of(tensor)));
        Box::new(Decode {
            encoding: encoded.encoding.clone(),
            operands: operands.collect(),
            rows: rows.map(|rows| self.operand(rows)),
            to: self.address(to),
            handle: self.frame.handle,
        })
    }

    fn constant(&mut self, tensor: &Tensor) -> Register {
        *self.constants.entry(tensor.id()).or_insert_with(|| {
            let register = self.frame.register();
            self.schedule.constants.push((register, tensor.clone()));
            register
        })
    }
}
