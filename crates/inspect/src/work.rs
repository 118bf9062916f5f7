//! Sets each kernel's arithmetic and bytes against its time and the machine's peaks.

use pellucid_etdump::profile::Class;
use pellucid_etdump::{Event, Run};

use crate::EventSummary;
use crate::times::percentile;

/// The events have their times in these runs. `position` finds the summary of an event.
pub(crate) fn measure(
    events: &mut [EventSummary],
    runs: &[&Run],
    position: impl Fn(&Event) -> Option<usize>,
) {
    let Some(profile) = runs.first().and_then(|run| run.profile.as_deref()) else { return };
    let mut sums = vec![[const { Vec::new() }; 2]; events.len()];
    for (count, run) in runs.iter().enumerate() {
        for event in &run.events {
            let Some((work, at)) = event.work.as_deref().zip(position(event)) else { continue };
            let summary = &mut events[at].work;
            if sums[at][0].is_empty() {
                (summary.inputs, summary.outputs) = (work.inputs.clone(), work.outputs.clone());
            }
            summary.shapes_vary |= summary.inputs != work.inputs;
            for (sums, amount) in sums[at].iter_mut().zip([work.flops, work.bytes]) {
                sums.resize(runs.len(), 0.0);
                sums[count] += amount as f64;
            }
        }
    }
    for (event, sums) in events.iter_mut().zip(sums) {
        let method = event.instruction.and_then(|kernel| profile.methods.get(kernel));
        let Some((method, ms)) = method.zip(event.p50_ms) else { continue };
        let (work, peaks) = (&mut event.work, profile.peaks);
        let amounts = sums.map(|sums| percentile(&sums, 0.5));
        let integer = method.class == Class::IntegerProduct;
        let ratio = |a: Option<f64>, b: f64| a.filter(|_| b > 0.0).map(|a| a / b);
        work.algorithm = Some(method.algorithm.clone());
        [work.flops, work.bytes] = amounts.map(|amount| Some(amount? as u64));
        [work.gflops, work.gbps] = amounts.map(|amount| ratio(amount, ms * 1e6));
        work.of_compute =
            ratio(work.gflops, if integer { peaks.integer_gops } else { peaks.gflops });
        work.of_memory = ratio(work.gbps, peaks.gbps);
    }
}
