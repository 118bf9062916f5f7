//! The text form of a schedule, which is for people and tests.
//!
//! Registers print as what they hold: a size, `b3` for the address of a buffer, `in0` for that of
//! an input, `cache0` or `const0`. An operand is `ADDRESS: dtype[shape] by [strides]`.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use pellucid_microkernel::{Operand, Register};

use crate::data::{
    Address, Bind, Decode, Home, Launch, Loop, Output, Packable, Receiver, Schedule, Source, Step,
    Tiles, Work,
};

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { schedule: self, names: names(self), f, depth: 0 };
        for input in &self.inputs {
            let place = match input.source {
                Source::Caller(_) => String::new(),
                Source::Cache(cache) => format!(" from cache{cache}"),
            };
            printer.line(format!("in{}: {}{place}", input.index, printer.binds(&input.shape)))?;
        }
        printer.steps(&self.steps)?;
        let output = |output: &Output| match output {
            Output::Buffer(_, operand) => printer.operand(operand),
            Output::Cache(cache) => format!("cache{cache}"),
        };
        printer.line(format!("return {}", self.outputs.iter().map(output).join(", ")))
    }
}

/// What each register holds.
fn names(schedule: &Schedule) -> Vec<String> {
    let mut names = schedule.frame.iter().map(i64::to_string).collect_vec();
    for (symbol, &register) in &schedule.symbols {
        names[register] = symbol.to_string();
    }
    for (register, dim, _) in schedule.epochs.iter().flat_map(|epoch| &epoch.sizes) {
        names[*register] = dim.to_string();
    }
    for input in &schedule.inputs {
        if let Source::Caller(pointer) = input.source {
            names[pointer] = format!("in{}", input.index);
        }
    }
    let constants = schedule.constants.iter().map(|&(pointer, _)| pointer).collect_vec();
    let buffers = schedule.buffers.iter().map(|buffer| buffer.pointer).collect();
    let caches = schedule.caches.iter().map(|cache| cache.pointer).collect();
    for (prefix, pointers) in [("const", constants), ("b", buffers), ("cache", caches)] {
        for (number, pointer) in pointers.into_iter().enumerate() {
            names[pointer] = format!("{prefix}{number}");
        }
    }
    names
}

struct Printer<'a, 'f> {
    schedule: &'a Schedule,
    names: Vec<String>,
    f: &'a mut Formatter<'f>,
    depth: usize,
}

impl Printer<'_, '_> {
    fn line(&mut self, text: impl Display) -> fmt::Result {
        writeln!(self.f, "{:indent$}{text}", "", indent = 2 * self.depth)
    }

    fn block(
        &mut self,
        title: String,
        inside: impl FnOnce(&mut Self) -> fmt::Result,
    ) -> fmt::Result {
        self.line(title)?;
        self.depth += 1;
        inside(self)?;
        self.depth -= 1;
        Ok(())
    }

    fn sizes(&self, registers: &[Register]) -> String {
        format!("[{}]", registers.iter().map(|&register| &self.names[register]).join(", "))
    }

    fn address(&self, [base, offset]: Address) -> String {
        match offset {
            0 => self.names[base].clone(),
            _ => format!("{} + {}", self.names[base], self.names[offset]),
        }
    }

    fn operand(&self, Operand { dtype, address, shape, strides }: &Operand) -> String {
        let (address, shape) = (self.address(*address), self.sizes(shape));
        match strides.is_empty() {
            true => format!("{address}: {dtype}{shape}"),
            false => format!("{address}: {dtype}{shape} by {}", self.sizes(strides)),
        }
    }

    fn operands<'o>(&self, operands: impl IntoIterator<Item = &'o Operand>) -> String {
        operands.into_iter().map(|operand| self.operand(operand)).join(", ")
    }

    fn binds(&self, binds: &[Bind]) -> String {
        let bind = |bind: &Bind| match *bind {
            Bind::Set(register) => format!("any {}", self.names[register]),
            Bind::Expect(register) => self.names[register].clone(),
        };
        format!("[{}]", binds.iter().map(bind).join(", "))
    }

    fn receiver(&self, Receiver { dtype, buffer, shape, .. }: &Receiver) -> String {
        let slot = self.schedule.buffers[*buffer].slot;
        format!("b{buffer} in slot {slot}: {dtype}{}", self.binds(shape))
    }

    fn steps(&mut self, steps: &[Step]) -> fmt::Result {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> fmt::Result {
        let schedule = self.schedule;
        self.line(match step {
            &Step::Evaluate(epoch) => {
                let mut checks = schedule.epochs[epoch].checks.iter();
                return checks.try_for_each(|(check, _)| self.line(format!("check: {check}")));
            }
            &Step::Allocate { buffer, bytes } => {
                let slot = schedule.buffers[buffer].slot;
                format!("b{buffer} in slot {slot}: {} bytes", self.names[bytes])
            }
            Step::Kernel { index, work } => {
                let title = format!("k{index} {}", schedule.kernels[*index].name);
                return self.block(title, |this| work.iter().try_for_each(|work| this.work(work)));
            }
            Step::Decode(decode) => self.decode(decode),
            Step::WriteSizes { pointer, sizes } => {
                format!("write {} to {}", self.sizes(sizes), self.names[*pointer])
            }
            Step::Measure { from, symbol, .. } => {
                format!("read {symbol} from {}", self.address(*from))
            }
            Step::Grow(cache) => format!("grow cache{cache}"),
            Step::SaveRows { table, indices } => {
                format!("save rows {} of {}", self.operand(indices), self.operand(table))
            }
            Step::Observe { values, tensor, .. } => {
                let values = values.iter().map(|value| value.0).collect_vec();
                format!("observe {values:?} at {}", self.operand(tensor))
            }
            Step::Host { index, node, inputs, results } => {
                let results = results.iter().map(|result| self.receiver(result)).join(", ");
                format!("k{index} host {:?}({}) to {results}", node.op, self.operands(inputs))
            }
            Step::Copy { from, to } => {
                format!("copy {} to {}", self.operand(from), self.receiver(to))
            }
            Step::If { condition, branches: [yes, no] } => {
                self.block(format!("if {}", self.address(*condition)), |this| this.steps(yes))?;
                return self.block("else".into(), |this| this.steps(no));
            }
            Step::Loop(repeat) => return self.repeat(repeat),
        })
    }

    fn work(&mut self, work: &Work) -> fmt::Result {
        match work {
            Work::Decode(decode) => self.line(self.decode(decode)),
            Work::Launch(launch) => self.launch(launch),
        }
    }

    fn decode(&self, Decode { encoding, operands, rows, to, .. }: &Decode) -> String {
        let part =
            rows.as_ref().map_or("all".into(), |rows| format!("rows {}", self.operand(rows)));
        let (format, operands) = (encoding.format.name, self.operands(operands));
        format!("decode {part} of {format}({operands}) to {}", self.address(*to))
    }

    fn launch(&mut self, launch: &Launch) -> fmt::Result {
        let mut order = "";
        match &launch.tiles {
            Tiles::Independent => {}
            Tiles::Ordered => order = " in order",
            Tiles::Microkernel(call) => {
                let packing = &self.schedule.packings[call.packing];
                let weights = match &packing.weights {
                    Packable::Constant(weights) => format!("{} packed once", weights.len()),
                    Packable::Computed(operands) => format!("packs {}", self.operands(operands)),
                };
                let operands = self.operands(call.operands.iter().flatten());
                let bounds = call.bounds.map_or(String::new(), |bounds| format!(" in {bounds:?}"));
                let (microkernel, result) = (&packing.microkernel, self.operand(&call.result));
                self.line(format!("{microkernel:?}({operands}; {weights}) to {result}{bounds}"))?;
            }
        }
        let space = self.sizes(&[launch.rows, launch.depth, launch.columns]);
        let arguments = launch.arguments.iter().map(|&address| self.address(address)).join(", ");
        self.line(format!("nest{}({arguments}) over {space}{order}", launch.nest))
    }

    fn repeat(&mut self, repeat: &Loop) -> fmt::Result {
        let (trips, condition) = (self.address(repeat.trips), self.address(repeat.condition));
        let counter = self.receiver(&repeat.counter);
        self.block(format!("loop {trips} times if {condition}, counting in {counter}"), |this| {
            for carried in &repeat.carried {
                let home = match &carried.home {
                    Home::Buffer { buffer, .. } => this.receiver(buffer),
                    Home::Cache { cache, shape } => format!("cache{cache}: {}", this.binds(shape)),
                };
                let (initial, result) = (this.operand(&carried.initial), &carried.result);
                this.line(format!("carry {initial} in {home} to {}", this.receiver(result)))?;
            }
            this.steps(&repeat.body)?;
            for scanned in &repeat.scanned {
                let (slice, result) = (this.operand(&scanned.slice), &scanned.result);
                this.line(format!("stack {slice} to {}", this.receiver(result)))?;
            }
            for carried in &repeat.carried {
                if let Home::Buffer { buffer, next: Some(next) } = &carried.home {
                    this.line(format!("copy {} to b{}", this.operand(next), buffer.buffer))?;
                }
            }
            this.line(format!("again if {}", this.address(repeat.again)))
        })
    }
}
