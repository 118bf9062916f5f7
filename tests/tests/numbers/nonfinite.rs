//! What is missing from an image reaches only the outputs that depend on it.

use pellucid::{DType, GraphBuilder, Isa, Model, Options, Tensor};
use pellucid_tests::dice::Dice;

#[test]
fn one_wild_pixel_spoils_only_its_window_under_winograd() {
    const CHANNELS: usize = 40;
    const SIDE: usize = 13;
    let mut dice = Dice::new(0);
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [1, CHANNELS, SIDE, SIDE]);
    let weights = graph.constant(dice.uniform(DType::F32, &[CHANNELS, CHANNELS, 3, 3], -1.0..=1.0));
    let y = graph.node("Conv", [x, weights]).attribute("pads", [1; 4]).output();
    let graph = graph.finish([("y", y)]).unwrap();
    let isas = Isa::ALL.into_iter().filter(|isa| isa.is_available());
    let models: Vec<_> =
        isas.map(|isa| Model::new(&graph, &Options::new().isa(isa)).unwrap()).collect();

    let clean = dice.uniform(DType::F32, &[1, CHANNELS, SIDE, SIDE], -1.0..=1.0);
    // The diagonal passes through each row and each column of a tile.
    for (step, wild) in (0..SIDE).zip([f32::NAN, f32::INFINITY, f32::MIN, 1e30].iter().cycle()) {
        let mut pixels = clean.elements::<f32>().unwrap().into_owned();
        pixels[(step * SIDE + step) * SIDE + step] = *wild;
        let x = Tensor::new(clean.shape(), pixels).unwrap();
        let expected = graph.interpret(&[("x", &x)]).unwrap().tensors()[0].to_f64();
        for model in &models {
            let rewrites = model.plan_for(&[("x", &x)]).unwrap().rewrites();
            assert!(rewrites.iter().any(|rewrite| rewrite.pass == "winograd"));
            let found = model.run(&[("x", &x)]).unwrap().tensors()[0].to_f64();
            for (found, &expected) in found.into_iter().zip(&expected) {
                let is_right = match expected.is_finite() {
                    true => (found - expected).abs() <= 1e-3 * expected.abs().max(1.0),
                    false => found == expected || found.is_nan() && expected.is_nan(),
                };
                assert!(is_right, "{wild} at {step}: expected {expected}, found {found}");
            }
        }
    }
}
