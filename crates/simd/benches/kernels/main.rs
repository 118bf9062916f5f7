//! Single kernels, on one thread.

#![allow(unsafe_code)]

mod cases;

use criterion::{Criterion, criterion_group, criterion_main};
use pellucid_simd::Isa;

fn kernels(criterion: &mut Criterion) {
    for (name, make) in cases::all() {
        // Cases hold much memory, so each is made only if the filter lets it run.
        let mut runner = None;
        criterion.bench_function(&name, |bencher| {
            bencher.iter(runner.get_or_insert_with(|| make(Isa::best(None))));
        });
    }
}

criterion_group!(benches, kernels);
criterion_main!(benches);
