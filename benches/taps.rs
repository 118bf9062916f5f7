//! Runs on one thread at each level of recording, once `just zoo` has exported the models.

use criterion::{Criterion, criterion_group, criterion_main};
use pellucid_benches::cost::{Recording, WORKLOADS, load};

fn levels(criterion: &mut Criterion) {
    for workload in WORKLOADS {
        let Ok((model, feed)) = load(workload, 1).inspect_err(|why| eprintln!("skipped: {why}"))
        else {
            continue;
        };
        let inputs = feed.as_inputs();
        for mut recording in Recording::all() {
            criterion.bench_function(
                &format!("taps/{}/{}", workload.0, recording.name),
                |bencher| {
                    bencher.iter(|| recording.run(&model, &inputs).unwrap());
                },
            );
        }
    }
}

criterion_group!(name = benches; config = Criterion::default().sample_size(20); targets = levels);
criterion_main!(benches);
