use std::f64::consts::{FRAC_1_SQRT_2, PI};

use pellucid_simd::*;

use crate::harness::*;

fn exact(function: Function, x: f64) -> f64 {
    match function {
        Function::Exp => x.exp(),
        Function::Log => x.ln(),
        Function::Tanh => x.tanh(),
        Function::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Function::Erf => libm::erf(x),
        Function::Gelu => x * libm::erfc(-x * FRAC_1_SQRT_2) / 2.0,
        Function::GeluTanh => {
            x / (1.0 + (-2.0 * (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).exp())
        }
        Function::Silu => x / (1.0 + (-x).exp()),
        Function::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Function::Expm1 => x.exp_m1(),
        Function::Log1p => x.ln_1p(),
        Function::Atan => x.atan(),
        Function::Sin => x.sin(),
        Function::Cos => x.cos(),
    }
}

fn apply(isa: Isa, function: Function, inputs: &[f32], place: Place) -> Vec<f32> {
    let data = Guarded::new(inputs, place);
    // SAFETY: the data is live.
    unsafe { strip(isa, function)(data.ptr, data.ptr, inputs.len()) };
    data.to_vec()
}

#[test]
fn is_accurate_over_all_floats() {
    let mut inputs = vec![
        0.0,
        -0.0,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::MAX,
        f32::MIN,
        1.0,
        88.72,
        88.73,
        -103.9,
    ];
    inputs.extend((0..=u32::MAX).step_by(50_021).map(f32::from_bits));
    inputs.extend((-12_000..12_000).map(|i| i as f32 / 1000.0));
    // The floats nearest to where a sine or a cosine is zero.
    inputs.extend((1..900_000).step_by(97).map(|i| (f64::from(i) * PI / 2.0) as f32));
    for &function in Function::ALL {
        // The GELUs' left tails, under 0.16 in size, are bounded absolutely.
        let absolute = match function {
            Function::Sigmoid | Function::Silu => 1e-36,
            _ => 2e-45,
        };
        for isa in isas() {
            for (&x, found) in inputs.iter().zip(apply(isa, function, &inputs, Place::End)) {
                let expected = exact(function, x.into());
                let tolerance = match function {
                    Function::Gelu | Function::GeluTanh if x < -0.5 => {
                        1.5e-7f64.min(2e-3 * expected.abs() + 1e-10)
                    }
                    _ => 5e-7 * expected.abs() + absolute,
                };
                let right = match expected as f32 {
                    rounded if rounded.is_nan() => found.is_nan(),
                    rounded if rounded.is_infinite() || expected == 0.0 => {
                        found.to_bits() == rounded.to_bits()
                    }
                    _ => (f64::from(found) - expected).abs() <= tolerance,
                };
                assert!(right, "{isa} {function:?}({x:e}) is {found:e}, not {expected:e}");
            }
        }
    }
}

#[test]
fn does_not_depend_on_position_or_length() {
    let mut inputs: Vec<f32> = Random(8).floats(150, 20).iter().map(|x| 3.0 * x + 3.1).collect();
    inputs[100] = 1e9;
    for &function in Function::ALL {
        for isa in isas() {
            let whole = apply(isa, function, &inputs, Place::Start);
            for len in 0..140 {
                let range = len % 7..len % 7 + len;
                assert_eq!(
                    apply(isa, function, &inputs[range.clone()], RUNS[len % 3].1),
                    whole[range]
                );
            }
        }
    }
}
