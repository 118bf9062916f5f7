//! Buffers that a program writes.

use pellucid::{Decoder, Error, Model, Options, Tensor, Tensors};

use crate::eager::agrees;
use crate::fixture;

/// The input of each step, and eager PyTorch's output.
fn steps() -> Vec<[Tensor; 2]> {
    let eager = Tensors::read(fixture("cache", "safetensors")).unwrap();
    let step = |name, step: usize| {
        let all = eager.get(name).unwrap().elements::<f32>().unwrap();
        Tensor::new(&[1, 2, 1, 4], all[8 * step..][..8].to_vec()).unwrap()
    };
    (0..8).map(|index| ["x", "y"].map(|name| step(name, index))).collect()
}

fn models() -> [Model; 2] {
    ["cache", "cache_core"]
        .map(|name| Options::new().optimize(true).load(fixture(name, "pt2")).unwrap())
}

fn follow(decoder: &mut Decoder) {
    for [x, y] in steps() {
        let found = decoder.step(&[("x", &x)]).unwrap();
        assert!(matches!(found.tensors(), [found] if agrees(&y, found)), "{y:?} {found:?}");
    }
}

#[test]
fn a_decoder_keeps_buffers_until_it_is_reset() {
    for model in models() {
        let mut decoder = model.stateful().unwrap();
        let plans = model.compilations();
        follow(&mut decoder);
        assert_eq!(decoder.state().get("b_seen").unwrap().to_f64(), [8.0]);
        decoder.reset();
        follow(&mut decoder);
        assert_eq!(model.compilations(), plans + 1);
    }
}

#[test]
fn a_plain_run_starts_from_the_saved_buffers() {
    for model in models() {
        let [x, y] = &steps()[0];
        for _ in 0..2 {
            let found = model.run(&[("x", x)]).unwrap();
            assert!(agrees(y, &found.tensors()[0]));
            assert_eq!(found.get("b_seen.next").unwrap().to_f64(), [1.0]);
        }
    }
}

#[test]
fn a_step_past_the_end_of_a_cache_fails_and_leaves_it() {
    for model in models() {
        let mut decoder = model.stateful().unwrap();
        follow(&mut decoder);
        let before = decoder.state();
        assert!(matches!(decoder.step(&[("x", &steps()[0][0])]), Err(Error::Node { .. })));
        assert_eq!(decoder.state(), before);
    }
}
