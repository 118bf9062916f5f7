//! Which of the trusted model's values do not fit into the other's quantizers, or into `f16`.

use std::collections::HashMap;

use itertools::Itertools;
use pellucid_source::ValueId;
use pellucid_tensor::TensorView;

use super::Overflow;
use super::pairing::Pairing;
use super::traced::is_dequantize;
use crate::statistics::for_each_element;
use crate::subject::Subject;
use crate::{Progress, Result};

/// From here on, a number rounds to an infinity in `f16`.
pub const F16_OVERFLOW: f64 = 65520.0;

pub struct Ranges {
    /// The largest finite magnitude in each float of the trusted model.
    pub largest: HashMap<ValueId, f64>,
    /// For each of our quantized values, the share of its partner's elements that it has to clip.
    pub clipped: HashMap<ValueId, f64>,
}

/// One of our quantized values, and how many of its partner's elements were outside of how many.
struct Count {
    value: ValueId,
    range: [f64; 2],
    outside: usize,
    all: usize,
}

fn largest_in(tensor: TensorView<'_>) -> f64 {
    let mut largest = 0f64;
    for_each_element(tensor, |x| {
        largest = if x.is_finite() { largest.max(x.abs()) } else { largest }
    });
    largest
}

impl Ranges {
    /// Runs the trusted model on each set of inputs.
    pub fn measure(
        pairing: &Pairing<'_>,
        twins: &[Subject],
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let (ours, mut counts) = (pairing.ours, HashMap::<ValueId, Vec<Count>>::new());
        for (step, key) in ours.steps.values().unique_by(|(_, key)| key.0) {
            let levels = step.node.input(0).filter(|_| is_dequantize(step.node)).unwrap_or(key.0);
            if let Some((grid, partner)) = ours.grids.get(&levels).zip(pairing.partners.get(&key)) {
                let count = Count { value: key.0, range: grid.range(), outside: 0, all: 0 };
                counts.entry(partner.0).or_default().push(count);
            }
        }
        let mut largest = HashMap::<ValueId, f64>::new();
        let mut see = |id: ValueId, tensor: TensorView<'_>| {
            if tensor.dtype().is_float() {
                let so_far = largest.entry(id).or_default();
                *so_far = so_far.max(largest_in(tensor));
            }
            for Count { range: [least, most], outside, all, .. } in
                counts.get_mut(&id).into_iter().flatten()
            {
                for_each_element(tensor, |x| *outside += usize::from(x < *least || x > *most));
                *all += tensor.len();
            }
        };
        let model = &pairing.theirs.case.model;
        for (id, value) in (0..).zip(&model.values) {
            if let Some(tensor) = &value.constant {
                see(ValueId(id), tensor.load()?.view());
            }
        }
        for (index, twin) in twins.iter().enumerate() {
            progress(Progress::new("measuring the ranges", index, twins.len()));
            for (port, fed) in model.graph.inputs.iter().zip(&twin.case.inputs) {
                fed.iter().for_each(|tensor| see(port.value, tensor.view()));
            }
            twin.watch(&mut see)?;
        }
        let shares = counts
            .into_values()
            .flatten()
            .map(|c| (c.value, c.outside as f64 / c.all.max(1) as f64));
        Ok(Self { largest, clipped: shares.collect() })
    }

    /// In the order of the trusted model, after its inputs and weights.
    pub fn overflows(&self, pairing: &Pairing<'_>) -> Vec<Overflow> {
        let manifest = &pairing.theirs.manifest;
        let beyond = self.largest.iter().filter(|(_, largest)| **largest >= F16_OVERFLOW);
        let describe = |(id, &largest): (&ValueId, &f64)| {
            let value = manifest.value(id.0)?;
            let node = value.handle.and_then(|handle| manifest.node(handle));
            Some(Overflow {
                value: value.name.clone(),
                handle: value.handle,
                node: node.map(|node| node.name.clone()),
                op: node.map(|node| node.op.clone()),
                largest,
            })
        };
        let place = |overflow: &Overflow| (overflow.handle, overflow.value.clone());
        beyond.filter_map(describe).sorted_by_key(place).collect()
    }
}
