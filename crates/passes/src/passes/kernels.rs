//! What the fusion passes share: the kernels so far, and when two may become one.

use pellucid_ir::{Domain, Func, Graph, KernelId, NodeId, Op};
use rustc_hash::FxHashMap;

use crate::pass::{Sweep, only_if, require};
use crate::patch::Edit;
use crate::{Declined, Outcome, Patch};

/// Longer kernels would run out of registers, and compile slowly.
const MOST_NODES: usize = 64;

/// Whether a pass is concerned with an edge from the first kernel to the second.
type Concern = fn(&Domain, &Domain) -> bool;

/// A rule that merges the kernel which ends at a node with a kernel that it reads.
pub fn fuse(graph: &Graph, concern: Concern) -> Sweep {
    let mut kernels = Kernels::new(graph);
    Box::new(move |graph, id| kernels.grow(graph, id, concern))
}

/// Whether it is that of a convolution, whose epilogue goes pixel by pixel, with few channels.
fn has_short_rows(graph: &Graph, domain: &Domain) -> bool {
    domain.anchor.is_some_and(|anchor| matches!(graph[anchor].op, Op::Conv(_) | Op::IntConv(..)))
        && domain.shape[1].as_usize().is_some_and(|channels| channels < 8)
}

struct Kernel {
    /// In order of position.
    members: Vec<NodeId>,
    domain: Domain,
    id: Option<KernelId>,
}

struct Kernels {
    kernels: Vec<Kernel>,
    /// For each node, its index in `kernels`.
    index: Vec<Option<usize>>,
    /// For each node, its readers in order of position.
    readers: Vec<Vec<NodeId>>,
    next_id: u32,
}

impl Kernels {
    fn new(graph: &Graph) -> Self {
        let mut this = Self {
            kernels: Vec::new(),
            index: vec![None; graph.id_bound()],
            readers: vec![Vec::new(); graph.id_bound()],
            next_id: 0,
        };
        let mut shared = FxHashMap::default();
        for id in graph.order() {
            graph[id].inputs.iter().for_each(|input| this.readers[input.index()].push(id));
            let Some(domain) = Domain::of(graph, id) else { continue };
            let (kernel, fresh) = (graph[id].kernel, this.kernels.len());
            let index = kernel.map_or(fresh, |kernel| *shared.entry(kernel).or_insert(fresh));
            match this.kernels.get_mut(index) {
                None => this.kernels.push(Kernel { members: vec![id], domain, id: kernel }),
                Some(kernel) => {
                    kernel.members.push(id);
                    if !domain.is_plain() {
                        kernel.domain = domain;
                    }
                }
            }
            this.index[id.index()] = Some(index);
            this.next_id = this.next_id.max(kernel.map_or(0, |kernel| kernel.0.saturating_add(1)));
        }
        this
    }

    fn grow(&mut self, graph: &Graph, id: NodeId, concern: Concern) -> Outcome {
        let own = self.index[id.index()].ok_or(Declined::NoMatch)?;
        let members = &self.kernels[own].members;
        only_if(members.last() == Some(&id))?;
        let mut edges = Vec::new();
        for &member in members.iter().filter(|&&id| Domain::reads_registers(&graph[id].op)) {
            for &input in &graph[member].inputs {
                let other = self.index[input.index()].filter(|&other| other != own);
                edges.extend(other.map(|other| (other, [input, member])));
            }
        }
        // The latest first: it is the least likely to have a reader in between.
        edges.sort_by_key(|&(_, [input, _])| std::cmp::Reverse(graph[input].position));
        let mut declined = None;
        for (other, edge) in edges {
            if concern(&self.kernels[other].domain, &self.kernels[own].domain) {
                match self.merged_domain(graph, other, own) {
                    Ok(domain) => return Ok(self.merge(graph, other, own, domain, edge)),
                    Err(reason) => declined = declined.or(Some(reason)),
                }
            }
        }
        Err(declined.unwrap_or(Declined::NoMatch))
    }

    fn merged_domain(&self, graph: &Graph, producer: usize, consumer: usize) -> Outcome<Domain> {
        let (first, second) = (&self.kernels[producer], &self.kernels[consumer]);
        require(first.members.len() + second.members.len() <= MOST_NODES, "the kernel is full")?;
        let domain = first.domain.merge(&second.domain).map_err(Declined::Because)?;
        let clamps = |&id: &NodeId| matches!(graph[id].op, Op::Map(Func::Max | Func::Min));
        require(
            !has_short_rows(graph, &first.domain) || second.members.iter().all(clamps),
            "the convolution's few channels would not fill an epilogue's vectors",
        )?;
        let per_row = first.domain.is_plain() && first.domain.shape != domain.shape;
        require(!per_row, "its operand has one value for each row, and needs no reduction")?;
        let ends_in_routine = |&id: &NodeId| {
            matches!(graph[id].op, Op::Map(Func::Math(_)))
                && graph[id].ty.shape != domain.shape
                && !self.is_spread(graph, second, &domain)
        };
        require(
            !second.domain.is_plain() || !second.members.iter().any(ends_in_routine),
            "a routine is quicker on all the totals than on each",
        )?;
        // The producer ends earlier, so only its results come later than they did.
        let end = second.members.last().map(|&last| graph[last].position);
        for member in &first.members {
            let readers = self.readers[member.index()].iter();
            for &reader in readers.take_while(|&&reader| Some(graph[reader].position) <= end) {
                let inside = [Some(producer), Some(consumer)].contains(&self.index[reader.index()]);
                require(inside, "another kernel needs its operand earlier")?;
                let streams = Domain::reads_registers(&graph[reader].op);
                require(streams, "a node of the kernel needs the whole of its operand")?;
            }
        }
        Ok(domain)
    }

    /// Whether a node of the domain's full shape reads the kernel.
    fn is_spread(&self, graph: &Graph, kernel: &Kernel, domain: &Domain) -> bool {
        let mut readers = kernel.members.iter().flat_map(|id| &self.readers[id.index()]);
        readers.any(|&reader| graph[reader].ty.shape == domain.shape)
    }

    fn merge(
        &mut self,
        graph: &Graph,
        producer: usize,
        consumer: usize,
        domain: Domain,
        edge: [NodeId; 2],
    ) -> Patch {
        let kernel = self.kernels[producer].id.or(self.kernels[consumer].id).unwrap_or_else(|| {
            self.next_id = self.next_id.wrapping_add(1);
            KernelId(self.next_id.wrapping_sub(1))
        });
        let mut members = std::mem::take(&mut self.kernels[producer].members);
        members.append(&mut self.kernels[consumer].members);
        members.sort_by_key(|&id| graph[id].position);
        members.iter().for_each(|id| self.index[id.index()] = Some(consumer));
        let nodes =
            members.iter().copied().filter(|&id| graph[id].kernel != Some(kernel)).collect();
        self.kernels[consumer] = Kernel { members, domain, id: Some(kernel) };
        Patch(Edit::Fuse { nodes, kernel, edge })
    }
}
