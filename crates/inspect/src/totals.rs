//! Time by operator, and by module at any depth.

use std::collections::BTreeMap;

use itertools::Itertools;
use pellucid_etdump::manifest::Node;

use crate::times::BETWEEN;
use crate::{Block, EventSummary, Role, Total};

const NO_MODULE: &str = "no module";

/// A node's part of an event's time, or all of it if the event has no node.
struct Part<'a> {
    event: &'a EventSummary,
    node: Option<&'a Node>,
    ms: f64,
}

impl Part<'_> {
    fn is_between(&self) -> bool {
        self.node.is_none() && matches!(self.event.role, Role::Between | Role::Call)
    }
}

impl Block {
    /// What shares are of: the time in kernels and between them, without that of recording.
    pub(crate) fn model_ms(&self) -> f64 {
        self.kernels_ms.unwrap_or(0.0) + self.between_ms
    }

    pub(crate) fn share(&self, ms: f64) -> f64 {
        if self.model_ms() > 0.0 { ms / self.model_ms() } else { 0.0 }
    }

    pub(crate) fn add_totals(&mut self) {
        for at in 0..self.events.len() {
            let event = &self.events[at];
            let ms = event.own_ms.filter(|_| event.role != Role::Recording);
            self.events[at].share = ms.map(|ms| self.share(ms));
        }
        let parts = self.parts().filter(|_| self.kernels_ms.is_some());
        self.operators = self.total(parts.map(|part| match (part.node, part.event.ops.first()) {
            (Some(node), _) => (&*node.op, part.ms),
            _ if part.is_between() => (BETWEEN, part.ms),
            (_, op) => (&**op.unwrap_or(&part.event.name), part.ms),
        }));
        let modules =
            || self.parts().filter_map(|part| Some((part.node?.module.as_deref()?, part.ms)));
        let innermost = self.total(modules());
        let paths = innermost.iter().map(|total| (&*total.name, total.p50_ms));
        self.module_tree =
            self.total(paths.flat_map(|(path, ms)| prefixes(path).map(move |p| (p, ms))));
        self.modules = innermost;
    }

    /// Time by module, largest first, with paths cut to `depth` parts or else after their first
    /// number. The rows hold all of the time, but there are none if no node has a module.
    pub fn modules_at(&self, depth: Option<usize>) -> Vec<Total> {
        let parts = self.parts().filter(|_| !self.modules.is_empty());
        self.total(parts.map(|part| match part.node.and_then(|node| node.module.as_deref()) {
            Some(path) => (cut(path, depth), part.ms),
            None => (if part.is_between() { BETWEEN } else { NO_MODULE }, part.ms),
        }))
    }

    fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let timed = self.events.iter().filter(|event| event.role != Role::Recording);
        timed.filter_map(|event| Some((event, event.own_ms?))).flat_map(|(event, ms)| {
            let nodes = event.bearers.iter().map(|&handle| self.manifest.as_ref()?.node(handle));
            let ms = ms / event.bearers.len().max(1) as f64;
            nodes.pad_using(1, |_| None).map(move |node| Part { event, node, ms })
        })
    }

    fn total<'a>(&self, parts: impl Iterator<Item = (&'a str, f64)>) -> Vec<Total> {
        let mut sums = BTreeMap::<&str, f64>::new();
        parts.for_each(|(name, ms)| *sums.entry(name).or_default() += ms);
        let total = |(name, p50_ms): (&str, f64)| Total {
            name: name.to_owned(),
            p50_ms,
            share: self.share(p50_ms),
        };
        sums.into_iter().map(total).sorted_by(|a, b| b.p50_ms.total_cmp(&a.p50_ms)).collect()
    }
}

/// `a`, `a.b` and `a.b.c`. No real path is deep, and one that is must not take quadratic room.
fn prefixes(path: &str) -> impl Iterator<Item = &str> {
    const DEEPEST: usize = 32;
    path.match_indices('.').take(DEEPEST).map(|(end, _)| &path[..end]).chain([path])
}

fn cut(path: &str, depth: Option<usize>) -> &str {
    let is_number = |part: &str| part.parse::<u64>().is_ok();
    let prefix = match depth {
        Some(depth) => prefixes(path).nth(depth.saturating_sub(1)),
        None => prefixes(path).find(|prefix| prefix.rsplit('.').next().is_some_and(is_number)),
    };
    prefix.unwrap_or(path)
}
