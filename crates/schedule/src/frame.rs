//! Gives sizes their registers, and decides when each is evaluated and checked.

use itertools::Itertools;
use pellucid_ir::{Check, Relation};
use pellucid_microkernel::Register;
use pellucid_source::Handle;
use pellucid_tensor::{Dim, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::data::{Bind, Epoch, Schedule, Step};

/// What the names of the scheduler's own symbols start with.
const FRESH: &str = "\0";

impl Schedule {
    /// The symbols that the graph has, in order, each with its register.
    pub fn symbols_of_graph(&self) -> Vec<(Symbol, Register)> {
        let own = self.symbols.iter().filter(|(symbol, _)| !symbol.name.starts_with(FRESH));
        own.map(|(symbol, &register)| (symbol.clone(), register)).sorted().collect()
    }
}

pub struct Frame {
    /// Each register's value before a run.
    pub registers: Vec<i64>,
    pub symbols: FxHashMap<Symbol, Register>,
    pub epochs: Vec<Epoch>,
    pub known: Known,
    /// The node that is being scheduled, which is blamed if one of its sizes overflows.
    pub handle: Option<Handle>,
}

/// What is known at one place of a schedule. What a subgraph adds does not outlast it.
#[derive(Clone, Default)]
pub struct Known {
    bound: FxHashSet<Symbol>,
    sizes: FxHashMap<Dim, Register>,
    /// Where new sizes are evaluated.
    epoch: usize,
    /// Checks whose symbols are not all bound yet.
    pub pending: Vec<(Check, Option<Handle>)>,
}

impl Default for Frame {
    fn default() -> Self {
        let (registers, symbols, epochs, known) = Default::default();
        let mut frame = Self { registers, symbols, epochs, known, handle: None };
        frame.size(&Dim::ZERO);
        frame
    }
}

impl Frame {
    /// A register that some step sets.
    pub fn register(&mut self) -> Register {
        self.registers.push(0);
        self.registers.len() - 1
    }

    pub fn size(&mut self, dim: &Dim) -> Register {
        if let Some(&register) = self.known.sizes.get(dim) {
            return register;
        }
        let register = self.register();
        match dim.as_const() {
            Some(value) => self.registers[register] = value,
            None => self.epochs[self.known.epoch].sizes.push((register, dim.clone(), self.handle)),
        }
        self.known.sizes.insert(dim.clone(), register);
        register
    }

    pub fn sizes(&mut self, dims: &[Dim]) -> Vec<Register> {
        dims.iter().map(|dim| self.size(dim)).collect()
    }

    /// Whether all of its symbols have values here.
    pub fn knows(&self, dim: &Dim) -> bool {
        dim.symbols().iter().all(|symbol| self.known.bound.contains(symbol))
    }

    /// The register that a step must set to give the symbol its value.
    pub fn bind_symbol(&mut self, symbol: &Symbol) -> Register {
        let register = match self.symbols.get(symbol) {
            Some(&register) => register,
            None => self.register(),
        };
        self.symbols.insert(symbol.clone(), register);
        self.known.bound.insert(symbol.clone());
        self.known.sizes.insert(symbol.clone().into(), register);
        register
    }

    /// How to take the sizes of a tensor that should have this shape. An epoch must follow.
    pub fn bind_shape(&mut self, shape: &[Dim]) -> Vec<Bind> {
        let bind = |dim: &Dim| match dim.as_symbol() {
            Some(symbol) if !self.knows(dim) => Bind::Set(self.bind_symbol(symbol)),
            None if dim.as_const().is_none() => {
                // It may mention a symbol that is bound beside it, so it is compared afterwards.
                let found = self.fresh_symbol("found");
                let check = Check::new("a size", found.clone(), Relation::Equal, dim);
                self.known.pending.push((check, self.handle));
                Bind::Set(self.bind_symbol(&found))
            }
            _ => Bind::Expect(self.size(dim)),
        };
        shape.iter().map(bind).collect()
    }

    /// A symbol that the graph does not have. `what` says what it is, where the schedule prints.
    pub fn fresh_symbol(&mut self, what: &str) -> Symbol {
        Symbol::size(&format!("{FRESH}{what} {}", self.register()))
    }

    /// After this step, sizes may use the symbols that were just bound.
    #[must_use]
    pub fn begin_epoch(&mut self) -> Step {
        let pending = std::mem::take(&mut self.known.pending);
        let decidable =
            |(check, _): &(Check, _)| self.knows(&check.found) && self.knows(&check.expected);
        let (checks, pending) = pending.into_iter().partition(decidable);
        self.known.pending = pending;
        self.known.epoch = self.epochs.len();
        self.epochs.push(Epoch { checks, sizes: Vec::new() });
        Step::Evaluate(self.known.epoch)
    }
}
