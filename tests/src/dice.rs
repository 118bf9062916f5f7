//! Seeded choices and tensors.

use std::ops::RangeInclusive;

use pellucid::{DType, Tensor};
use rand::distr::uniform::SampleUniform;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

const SPECIAL_FLOATS: &[f64] = &[
    f64::NAN,
    f64::INFINITY,
    f64::NEG_INFINITY,
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.5,
    -1.5,
    90.0,
    -90.0,
];
const SPECIAL_INTEGERS: &[i64] =
    &[0, -1, 127, -128, 255, 32767, -32768, i32::MAX as i64, i32::MIN as i64, i64::MAX, i64::MIN];

pub struct Dice(SmallRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn flag(&mut self) -> bool {
        self.chance(0.5)
    }

    pub fn range<T: SampleUniform + PartialOrd>(&mut self, range: RangeInclusive<T>) -> T {
        self.0.random_range(range)
    }

    /// An index into `len` things, if there are any.
    pub fn index(&mut self, len: usize) -> Option<usize> {
        Some(self.range(0..=len.checked_sub(1)?))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.range(0..=choices.len() - 1)].clone()
    }

    /// One of the words of a text.
    pub fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&words.split_whitespace().collect::<Vec<_>>())
    }

    pub fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        order.shuffle(&mut self.0);
        order
    }

    /// Floats that are uniform in a range, or what they are cast to.
    pub fn uniform(&mut self, dtype: DType, shape: &[usize], range: RangeInclusive<f64>) -> Tensor {
        filled(dtype, shape, || self.range(range.clone()))
    }

    /// Numbers of ordinary size. With `special`, a few are NaN, infinite, zero or at a limit.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize], special: bool) -> Tensor {
        let len = shape.iter().product::<usize>().max(1);
        let share =
            if special { (self.pick(&[1.0, 3.0, 12.0]) / len as f64).min(0.5) } else { 0.0 };
        if dtype.is_float() {
            return filled(dtype, shape, || match special && self.chance(share) {
                true => self.pick(SPECIAL_FLOATS),
                false => self.range(-2.0..=2.0),
            });
        }
        let ordinary = match dtype {
            DType::Bool => 0..=1,
            DType::U8 | DType::I8 => 0..=255,
            _ if dtype.is_signed_integer() => -20..=20,
            _ => 0..=40,
        };
        filled(dtype, shape, || match special && self.chance(share) {
            true => self.pick(SPECIAL_INTEGERS),
            false => self.range(ordinary.clone()),
        })
    }
}

pub fn filled<T: pellucid::Element>(
    dtype: DType,
    shape: &[usize],
    element: impl FnMut() -> T,
) -> Tensor {
    let elements = std::iter::repeat_with(element).take(shape.iter().product()).collect();
    Tensor::new(shape, elements).expect("as many elements as the shape has").cast(dtype)
}
