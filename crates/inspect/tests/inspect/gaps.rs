use pellucid_inspect::{Gap, Statistics, Tolerance, first_failing};
use pellucid_tensor::Tensor;
use serde_json::json;

fn floats(elements: &[f32]) -> Tensor {
    Tensor::vector(elements.to_vec())
}

fn gap(reference: &Tensor, actual: &Tensor) -> Gap {
    Gap::between(reference.view(), actual.view())
}

#[test]
fn the_measures_are_those_of_executorch() {
    let gap = gap(&floats(&[1.0, 2.0, 3.0]), &floats(&[1.0, 2.0, 5.0]));
    assert_eq!((gap.l1, gap.max_abs), (2.0, 2.0));
    assert!((gap.mse - 1.3333).abs() < 1e-4 && (gap.snr - 5.44068).abs() < 1e-5);
}

#[test]
fn a_mismatch_is_a_finding_and_never_a_zero() {
    let zeros = floats(&[0.0, 0.0]);
    let others = [
        floats(&[0.0, f32::NAN]),
        floats(&[f32::INFINITY, 0.0]),
        floats(&[0.0]),
        zeros.reshape(&[1, 2]).unwrap(),
        Tensor::vector(vec![0i32, 0]),
    ];
    for (a, b) in others.iter().flat_map(|other| [(&zeros, other), (other, &zeros)]) {
        let gap = gap(a, b);
        assert!(gap.mismatch.is_some() && gap.relative() == f64::INFINITY);
        assert_eq!(json!(gap)["l1"], "nan");
        assert!(!Tolerance::new(1e9, 1e9).accepts(a.view(), b.view()));
    }
}

#[test]
fn nan_and_infinity_agree_with_their_like() {
    let tensor = floats(&[f32::NAN, f32::NEG_INFINITY, 1.0]);
    let expected = json!({"l1": 0.0, "mse": 0.0, "snr": "inf", "max_abs": 0.0});
    assert_eq!(json!(gap(&tensor, &tensor)), expected);
}

#[test]
fn large_integers_are_compared_exactly() {
    let [a, b] = [i64::MAX, i64::MAX - 1].map(Tensor::scalar);
    assert_eq!(gap(&a, &b).max_abs, 1.0);
    assert!(!Tolerance::default().accepts(a.view(), b.view()));
}

#[test]
fn the_default_tolerance_follows_the_scale_and_ignores_masks() {
    for scale in [1e-12, 1.0, 1e12] {
        let with = |factor: f32| floats(&[scale * factor, 0.0, -scale, f32::MIN]);
        let accepts = |factor| Tolerance::default().accepts(with(1.0).view(), with(factor).view());
        assert!(accepts(1.00001) && !accepts(1.001));
    }
}

#[test]
fn statistics_keep_nan_and_infinity_apart() {
    let found = Statistics::of(floats(&[1.0, f32::NAN, 5.0, f32::INFINITY, 3.0]).view());
    assert_eq!((found.min, found.max, found.mean), (1.0, 5.0, 3.0));
    assert_eq!((found.nans, found.infinities, found.histogram.iter().sum()), (1, 1, 3usize));
    assert_eq!(json!(found)["sum"], "nan");
}

#[test]
fn a_search_takes_the_logarithm_of_the_count() {
    for first in 1..=100 {
        let mut trials = 0;
        let mut fails = |count| {
            trials += 1;
            Ok::<_, ()>(count >= first)
        };
        assert_eq!(first_failing(100, &mut fails, &mut |_| {}), Ok(first));
        assert!(trials <= 7);
    }
}
