//! Makes a schedule ready to run: compiles its nests, packs its weights and places its constants.

use std::sync::{Arc, Weak};

use pellucid_codegen::{Code, Jit, Listing, Nest};
use pellucid_log::graph_debug;
use pellucid_microkernel::{Chosen, Ready, Weights, WeightsId};
use pellucid_schedule::{Packable, Register, Schedule};
use pellucid_simd::Isa;
use pellucid_source::Interrupt;
use pellucid_tensor::{Symbol, check_reads};
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::perf;

/// What all the schedules of one engine share: generated code and packed weights.
pub(crate) struct Linker {
    isa: Isa,
    perf_map: bool,
    jit: Jit,
    packed: FxHashMap<Vec<WeightsId>, Forms>,
}

/// What each microkernel has made of the same weights.
type Forms = Vec<(Chosen, Weak<dyn Ready>)>;

/// A schedule, with all that its steps refer to.
pub(crate) struct Linked {
    /// Its frame has the addresses of its constants. It keeps the weights alive, and so their ids.
    pub schedule: Schedule,
    /// One for each nest.
    pub code: Vec<Arc<Code>>,
    /// One for each packing, unless that is done at each run.
    pub ready: Vec<Option<Arc<dyn Ready>>>,
    /// The graph's own symbols, in order, which all schedules of one graph share.
    pub symbols: Vec<(Symbol, Register)>,
}

impl Linker {
    pub fn new(isa: Isa, perf_map: bool) -> Result<Self, Error> {
        let jit = Jit::new(isa).map_err(Error::internal)?;
        Ok(Self { isa, perf_map, jit, packed: FxHashMap::default() })
    }

    pub fn link(&mut self, mut schedule: Schedule) -> Result<Linked, Error> {
        self.forget_unused();
        let compile = |(nest, kernel): &(Nest, usize)| {
            self.compile(nest.clone(), &schedule.kernels[*kernel].name)
        };
        let code = schedule.nests.iter().map(compile).collect::<Result<_, _>>()?;
        check_reads(|| {
            let ready = schedule.packings.iter().map(|packing| match &packing.weights {
                Packable::Constant(weights) => self.pack(&packing.microkernel, weights).map(Some),
                Packable::Computed(_) => Ok(None),
            });
            let ready = ready.collect::<Result<_, _>>()?;
            for (register, constant) in &schedule.constants {
                schedule.frame[*register] = constant.bytes().as_ptr() as i64;
            }
            let symbols = schedule.symbols_of_graph();
            Ok(Linked { schedule, code, ready, symbols })
        })
    }

    pub fn listing(&mut self, nest: &Nest) -> Result<Listing, Error> {
        self.jit.listing(nest).map_err(Error::internal)
    }

    fn forget_unused(&mut self) {
        self.jit.forget_unused();
        self.packed.retain(|_, forms| {
            forms.retain(|(_, ready)| ready.strong_count() > 0);
            !forms.is_empty()
        });
    }

    fn compile(&mut self, nest: Nest, kernel: &str) -> Result<Arc<Code>, Error> {
        Interrupt::check_thread()?;
        let symbol = format!("pellucid {kernel}");
        let (code, is_new) = self.jit.compile(nest, &symbol).map_err(Error::internal)?;
        if is_new {
            let clif = |this: &mut Self| {
                this.listing(&code.nest).map_or_else(|error| error.to_string(), |text| text.clif)
            };
            graph_debug!("codegen", "{kernel}:\n{}", clif(self));
            if self.perf_map {
                perf::announce(&code, &symbol)?;
            }
        }
        Ok(code)
    }

    fn pack(&mut self, microkernel: &Chosen, weights: &[Weights]) -> Result<Arc<dyn Ready>, Error> {
        let forms = self.packed.entry(weights.iter().map(Weights::id).collect()).or_default();
        let same = forms.iter().find(|(packer, _)| packer == microkernel);
        if let Some(ready) = same.and_then(|(_, ready)| ready.upgrade()) {
            return Ok(ready);
        }
        let ready = microkernel.pack(self.isa, weights)?;
        forms.push((microkernel.clone(), Arc::downgrade(&ready)));
        Ok(ready)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use pellucid_ir::Graph;
    use pellucid_schedule::{Request, schedule};

    use super::*;

    pub fn linker() -> Linker {
        Linker::new(Isa::best(None), false).unwrap()
    }

    pub fn link(linker: &mut Linker, graph: &Graph, carried: &[(usize, usize)]) -> Linked {
        let positions: Vec<_> = (0..graph.inputs.len()).collect();
        let request = Request { positions: &positions, tapped: &[], carried };
        linker.link(schedule(graph, request).unwrap()).unwrap()
    }

    const TWO_LAYERS: &str = "
        %x: f32[n, 4] = input
        %w: f32[4, 4] = constant [1.0, 2.0, 3.0, ...]
        %t = transpose(%w) [1, 0]
        %a = matmul(%x, %w)
        %b = matmul(%a, %w)
        %c = matmul(%b, %t)
        return %c";

    fn same(a: &Option<Arc<dyn Ready>>, b: &Option<Arc<dyn Ready>>) -> bool {
        Arc::ptr_eq(a.as_ref().unwrap(), b.as_ref().unwrap())
    }

    #[test]
    fn a_view_of_weights_is_packed_once_for_all_kernels_and_schedules() {
        let (mut linker, graph) = (linker(), TWO_LAYERS.parse().unwrap());
        let (first, second) = (link(&mut linker, &graph, &[]), link(&mut linker, &graph, &[]));
        assert!(same(&first.ready[0], &first.ready[1]));
        assert!(!same(&first.ready[0], &first.ready[2]));
        assert!(same(&first.ready[2], &second.ready[2]));
        assert!(Arc::ptr_eq(&first.code[0], &second.code[0]));
    }

    #[test]
    fn packed_weights_are_not_also_kept_as_they_were() {
        assert!(
            link(&mut linker(), &TWO_LAYERS.parse().unwrap(), &[]).schedule.constants.is_empty()
        );
    }

    #[test]
    fn the_linker_keeps_nothing_of_a_schedule_that_is_gone() {
        let mut linker = linker();
        let linked = link(&mut linker, &TWO_LAYERS.parse().unwrap(), &[]);
        let code = Arc::downgrade(&linked.code[0]);
        drop(linked);
        linker.forget_unused();
        assert!(linker.packed.is_empty() && code.upgrade().is_none());
    }
}
