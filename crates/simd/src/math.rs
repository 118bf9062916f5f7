//! Transcendental functions of vectors. The polynomials are minimax fits, lowest power first.

use std::f32::consts::{
    FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, PI, SQRT_2,
};

use crate::vector::Lanes;

/// Adding this rounds to an integer, and leaves it in the low bits, biased as an exponent is.
const ROUND: f32 = 12_582_912.0 + 127.0;

#[inline(always)]
fn polynomial<V: Lanes, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = x.constant(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, x.constant(coefficients[i]));
    }
    sum
}

#[inline(always)]
fn sign<V: Lanes>(x: V) -> V {
    x.and(x.constant(-0.0))
}

#[inline(always)]
pub(crate) fn abs<V: Lanes>(x: V) -> V {
    x.and(x.constant(f32::from_bits(0x7fff_ffff)))
}

#[inline(always)]
fn negated<V: Lanes>(x: V) -> V {
    x.xor(x.constant(-0.0))
}

/// `e^x` as `2^n * (1 + r * slope)`.
struct Reduced<V> {
    /// `n + ROUND`.
    rounded: V,
    r: V,
    slope: V,
}

impl<V: Lanes> Reduced<V> {
    #[inline(always)]
    fn new(x: V) -> Self {
        // ln 2 in two parts, of which the first has exact multiples.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let rounded = x.mul_add(x.constant(LOG2_E), x.constant(ROUND));
        let n = rounded.sub(x.constant(ROUND));
        let r = n.mul_add(x.constant(-LN_2_LOW), n.mul_add(x.constant(-LN_2_HIGH), x));
        let slope =
            polynomial(r, [1.0, 0.49999997, 0.16666543, 0.0416672, 0.008366545, 0.0013882533]);
        Reduced { rounded, r, slope }
    }

    /// `2^n`, which is zero for -127 and infinite for 128.
    #[inline(always)]
    fn scale(&self) -> V {
        self.rounded.shift_left(23)
    }

    #[inline(always)]
    fn mantissa(&self) -> V {
        self.r.mul_add(self.slope, self.r.constant(1.0))
    }
}

#[inline(always)]
pub(crate) fn exp<V: Lanes>(x: V) -> V {
    let reduced = Reduced::new(x.at_least(x.constant(-105.0)).at_most(x.constant(89.0)));
    // Scaling in two halves reaches the subnormal and the greatest numbers.
    let round = x.constant(ROUND);
    let half = reduced.rounded.sub(round).mul_add(x.constant(0.5), round);
    let rest = reduced.rounded.sub(half).add(round);
    reduced.mantissa().mul(half.shift_left(23)).mul(rest.shift_left(23))
}

/// `2^x` for `x <= 128`: cheaper than [`exp`], but zero below 1e-38 and infinite above 2e38.
#[inline(always)]
pub(crate) fn exp2<V: Lanes>(x: V) -> V {
    let x = x.at_least(x.constant(-127.0));
    let rounded = x.add(x.constant(ROUND));
    let r = x.sub(rounded.sub(x.constant(ROUND)));
    polynomial(r, [1.0, LN_2 - 1.8e-7, 0.24022242, 0.05550734, 0.009671523, 0.0013264756])
        .mul(rounded.shift_left(23))
}

#[inline(always)]
pub(crate) fn log<V: Lanes>(x: V) -> V {
    const TWO_23: f32 = 8_388_608.0;
    let (zero, one, least) = (x.constant(0.0), x.constant(1.0), x.constant(f32::MIN_POSITIVE));
    let normal = x.if_less(least, x.mul(x.constant(TWO_23)), x);
    let bias = x.if_less(least, x.constant(TWO_23 + 150.0), x.constant(TWO_23 + 127.0));
    // x = 2^n * m, with m between the square roots of a half and of two.
    let lowest = FRAC_1_SQRT_2.to_bits();
    let shifted = normal.add_i32(x.constant(f32::from_bits(1f32.to_bits() - lowest)));
    let n = shifted.shift_right(23).or(x.constant(TWO_23)).sub(bias);
    let m = shifted.and(x.constant(f32::from_bits(0x007f_ffff))).add_i32(x.constant(FRAC_1_SQRT_2));
    // ln m = 2 atanh s
    let s = m.sub(one).div(m.add(one));
    let series = polynomial(s.mul(s), [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let finite = n.mul_add(x.constant(LN_2), s.mul(series));
    let not_positive = x.if_less(zero, x.constant(f32::NAN), x.constant(f32::NEG_INFINITY));
    x.if_less(x.constant(f32::INFINITY), zero.if_less(x, finite, not_positive), x)
}

#[inline(always)]
pub(crate) fn tanh<V: Lanes>(x: V) -> V {
    let size = abs(x).at_most(x.constant(10.0));
    let reduced = Reduced::new(size.add(size));
    let scale = reduced.scale();
    let exp_minus_one = reduced.r.mul(reduced.slope).mul_add(scale, scale.sub(x.constant(1.0)));
    exp_minus_one.div(exp_minus_one.add(x.constant(2.0))).or(sign(x))
}

/// `numerator / (1 + e^x)`.
#[inline(always)]
fn logistic<V: Lanes>(numerator: V, x: V) -> V {
    let reduced = Reduced::new(x.at_least(x.constant(-88.0)).at_most(x.constant(89.0)));
    numerator.div(reduced.mantissa().mul_add(reduced.scale(), x.constant(1.0)))
}

#[inline(always)]
pub(crate) fn sigmoid<V: Lanes>(x: V) -> V {
    logistic(x.constant(1.0), negated(x))
}

#[inline(always)]
pub(crate) fn silu<V: Lanes>(x: V) -> V {
    logistic(x, negated(x))
}

#[inline(always)]
pub(crate) fn hard_swish<V: Lanes>(x: V) -> V {
    let gate = x.add(x.constant(3.0)).at_least(x.constant(0.0)).at_most(x.constant(6.0));
    x.mul(gate.mul(x.constant(1.0 / 6.0)))
}

#[inline(always)]
pub(crate) fn gelu_tanh<V: Lanes>(x: V) -> V {
    const FACTOR: f32 = -SQRT_2 * FRAC_2_SQRT_PI;
    logistic(x, x.mul(polynomial(x.mul(x), [FACTOR, FACTOR * 0.044715])))
}

/// The probability that a standard normal variable exceeds `x >= 0`.
#[inline(always)]
fn normal_tail<V: Lanes>(x: V) -> V {
    // Its logarithm, fitted up to 6. Beyond, where it is under 1e-9, the fit only falls faster.
    const LOG_2: [f32; 9] = [
        -1.0,
        -1.1511146,
        -0.45912075,
        -0.052767836,
        0.0074542146,
        -0.00042998424,
        -6.852136e-5,
        1.5511849e-5,
        -9.217107e-7,
    ];
    exp2(polynomial(x, LOG_2))
}

#[inline(always)]
pub(crate) fn erf<V: Lanes>(x: V) -> V {
    const NEAR_ZERO: [f32; 7] = [
        FRAC_2_SQRT_PI,
        -0.37612626,
        0.112835854,
        -0.026853811,
        0.005188325,
        -0.00080101687,
        7.853769e-5,
    ];
    let (size, one) = (abs(x), x.constant(1.0));
    let near = size.mul(polynomial(x.mul(x), NEAR_ZERO));
    let far = normal_tail(size.mul(x.constant(SQRT_2))).mul_add(x.constant(-2.0), one);
    size.if_less(one, near, far).or(sign(x))
}

#[inline(always)]
pub(crate) fn gelu<V: Lanes>(x: V) -> V {
    let tail = normal_tail(abs(x));
    x.mul(x.if_less(x.constant(0.0), tail, x.constant(1.0).sub(tail)))
}

#[inline(always)]
pub(crate) fn expm1<V: Lanes>(x: V) -> V {
    let (one, large) = (x.constant(1.0), x.constant(20.0));
    let reduced = Reduced::new(x.at_least(negated(large)).at_most(large));
    let scale = reduced.scale();
    let moderate = reduced.r.mul(reduced.slope).mul_add(scale, scale.sub(one));
    large.if_less(x, exp(x), moderate).or(sign(x))
}

#[inline(always)]
pub(crate) fn log1p<V: Lanes>(x: V) -> V {
    let (zero, one) = (x.constant(0.0), x.constant(1.0));
    let sum = x.add(one);
    // What the addition rounded away, times the logarithm's slope.
    let lost = x.sub(sum.sub(one)).div(sum);
    log(sum).add(abs(lost).if_less(one, lost, zero)).or(sign(x))
}

#[inline(always)]
pub(crate) fn atan<V: Lanes>(x: V) -> V {
    const ODD_POWERS: [f32; 8] = [
        -0.33333153,
        0.19993773,
        -0.14211054,
        0.106659986,
        -0.075522,
        0.043211676,
        -0.016367804,
        0.0029206595,
    ];
    let (size, one) = (abs(x), x.constant(1.0));
    let slope = size.at_most(one).div(size.at_least(one));
    let square = slope.mul(slope);
    let angle = slope.mul(square).mul_add(polynomial(square, ODD_POWERS), slope);
    one.if_less(size, x.constant(FRAC_PI_2).sub(angle), angle).or(sign(x))
}

/// Up to here [`sin`] and [`cos`] are accurate, provided that multiply-adds are fused.
pub(crate) const LARGEST_ANGLE: f32 = (1 << 20) as f32;

/// `sin(x - turns * pi)`, where that is within about a quarter of a circle.
#[inline(always)]
fn sin_of_rest<V: Lanes>(x: V, turns: V) -> V {
    const PI_PARTS: [f32; 3] = [PI, -8.742278e-8, -3.430249e-15];
    const ODD_POWERS: [f32; 4] = [-0.16666654, 0.0083329305, -0.00019799726, 2.5842749e-6];
    let mut rest = x;
    for part in PI_PARTS {
        rest = turns.mul_add(x.constant(-part), rest);
    }
    let square = rest.mul(rest);
    rest.mul(square).mul_add(polynomial(square, ODD_POWERS), rest)
}

/// Adding this rounds to an integer, and leaves its parity in the lowest bit.
const ROUND_EVEN: f32 = 12_582_912.0;

#[inline(always)]
pub(crate) fn sin<V: Lanes>(x: V) -> V {
    let (size, round) = (abs(x), x.constant(ROUND_EVEN));
    let rounded = size.mul_add(x.constant(FRAC_1_PI), round);
    sin_of_rest(size, rounded.sub(round)).xor(rounded.shift_left(31).xor(sign(x)))
}

#[inline(always)]
pub(crate) fn cos<V: Lanes>(x: V) -> V {
    let (size, round, half) = (abs(x), x.constant(ROUND_EVEN), x.constant(0.5));
    let rounded = size.mul_add(x.constant(FRAC_1_PI), half).add(round);
    sin_of_rest(size, rounded.sub(round).sub(half)).xor(rounded.shift_left(31))
}
