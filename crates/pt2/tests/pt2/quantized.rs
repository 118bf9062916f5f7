//! Programs from torchao and PT2E: their results, and the kernels that give them.

use pellucid::{Graph, Model, Options, Tensors};

use crate::eager::agrees;
use crate::fixture;

/// Each of `lines` is some words, and how many lines of the optimized graph have them all.
fn check(name: &str, lines: &[(&[&str], usize)]) {
    let eager = Tensors::read(fixture(name, "safetensors")).unwrap();
    let (x, y) = (eager.get("x").unwrap(), eager.get("y").unwrap());
    for name in [name.to_owned(), format!("{name}_core")] {
        let graph = Graph::load(fixture(&name, "pt2")).unwrap();
        let [plain, optimized] =
            [false, true].map(|on| Model::new(&graph, &Options::new().optimize(on)).unwrap());
        let input = graph.inputs()[0].name.as_str();
        for found in
            [graph.interpret(&[(input, x)]), plain.run(&[(input, x)]), optimized.run(&[(input, x)])]
        {
            let found = found.unwrap();
            assert!(agrees(y, &found.tensors()[0]), "{name}: expected {y:?}, found {found:?}");
        }
        let plan = optimized.compile().unwrap().unwrap().to_string();
        for &(words, count) in lines {
            let found = plan.lines().filter(|line| words.iter().all(|word| line.contains(word)));
            assert_eq!(found.count(), count, "{words:?} in {name}:\n{plan}");
        }
    }
}

const FOUR_BITS: &[&str] = &["= decode(", "\"blocks\" [4,"];
const FLOAT_PRODUCT: &[&str] = &["= matmul("];
const INTEGER_PRODUCT: &[&str] = &["= int_matmul("];

#[test]
fn int8_weights_stay_in_8_bits() {
    check("int8_weights", &[(&["= decode(", "\"integers\""], 2)]);
}

#[test]
fn int4_weights_stay_in_4_bits() {
    check("int4_weights", &[(FOUR_BITS, 3)]);
}

#[test]
fn dynamic_int8_multiplies_integers() {
    check("int8_dynamic", &[(INTEGER_PRODUCT, 2), (FLOAT_PRODUCT, 0)]);
    check("pt2e_dynamic", &[(INTEGER_PRODUCT, 1), (FLOAT_PRODUCT, 0)]);
}

#[test]
fn dynamic_int4_multiplies_levels_by_4_bits() {
    check("int4_dynamic", &[(FOUR_BITS, 2), (&["= matmul(", " levels"], 2)]);
}

#[test]
fn static_int8_stays_in_8_bits_between_layers() {
    let between: [&[&str]; 3] = [&[": i8[", "= int_conv("], &[": i8[", "= pool("], &["= int_add("]];
    check(
        "pt2e_static",
        &[(between[0], 2), (between[1], 1), (between[2], 1), (INTEGER_PRODUCT, 1)],
    );
}
