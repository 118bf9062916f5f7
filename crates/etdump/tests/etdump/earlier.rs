//! Dumps that earlier versions wrote, which every later one must read whole. Never write one again:
//! add another when the format grows.

use pellucid_tensor::DType;

use super::*;

/// Two runs of `y = silu(-x) + x + x`, the sums in a loop, and of `narrow = bf16(x)`, beside a dead
/// node. The debug buffer filled up near the end of the second.
#[test]
fn a_dump_of_version_0_1_is_read_whole() {
    let dump = Dump::open(fixture("pellucid_0_1/run.etdp")).unwrap();
    let ([first, second], overflow) = (dump.runs(), dump.overflow().unwrap()) else {
        panic!("expected two runs")
    };
    assert_eq!((overflow.tensors, overflow.needed_bytes), (2, 172));

    let x = [1.0, -2.0, 0.5];
    let gate = |x: f64| 1.0 / (1.0 + x.exp());
    let after = |trips: f64| x.map(|x| -x * gate(x) + trips * x).to_vec();
    let expected = [
        ("negated", DType::F32, x.map(|x| -x).to_vec()),
        ("silu", DType::F32, after(0.0)),
        ("gate", DType::F32, x.map(gate).to_vec()),
        ("count", DType::I64, vec![2.0]),
        ("w", DType::F32, after(1.0)),
        ("w", DType::F32, after(2.0)),
        ("y", DType::F32, after(2.0)),
        ("narrow", DType::BF16, x.to_vec()),
        ("y", DType::F32, after(2.0)),
        ("narrow", DType::BF16, x.to_vec()),
    ];
    assert_eq!([first, second].map(|run| run.tensors().count()), [expected.len(); 2]);
    for (stored, (name, dtype, elements)) in first.tensors().zip(expected) {
        let found = dump.read(stored).unwrap();
        assert_eq!((&*stored.name, found.dtype(), found.len()), (name, dtype, elements.len()));
        assert!(found.to_f64().iter().zip(elements).all(|(a, b)| (a - b).abs() < 1e-6), "{name}");
    }
    let left_out = second.tensors().filter(|stored| stored.is_left_out());
    assert_eq!(left_out.map(|stored| &*stored.name).collect::<Vec<_>>(), ["w", "y", "y"]);

    let timed = first.events.iter().filter(|event| event.span.is_some_and(|s| s.duration_ns > 0));
    let timed: Vec<_> = timed.map(|event| (event.instruction, &event.iteration[..])).collect();
    let none = &[][..];
    assert_eq!(
        timed,
        [(Some(0), none), (Some(1), &[0]), (Some(1), &[1]), (Some(2), none), (None, none)]
    );

    let manifest = first.manifest.as_ref().unwrap();
    let locations = [1, 2, 3].map(|id| manifest.value(id).unwrap().location.name());
    assert_eq!(locations, ["gone", "exact", "recomputed"]);
    assert_eq!(manifest.node(4).map(|node| (&*node.name, &*node.op)), Some(("silu", "Mul")));
    assert_eq!(manifest.kernels[0].handles, [2, 3, 4]);
    assert_eq!((&*manifest.rewrites[1].pass, &manifest.rewrites[1].handles), ("silu", &vec![3, 4]));
}
