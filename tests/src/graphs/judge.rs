//! Whether the values of a run are right.
//!
//! Each value that the run computed is held to the reference's result on the run's own operands.
//! So rounding does not pile up, and a comparison or a `Floor` is judged on the bits that it saw.
//! An exact operator must give the same bits. Any other may be off by a few units of rounding,
//! and by as much as its result moves when its operands move by that.

use std::collections::HashMap;

use pellucid::{DType, Tensor};

use super::case::{Case, Id, Kind, Step};
use crate::dice::{Dice, filled};

/// Operators that round nothing, or round as IEEE 754 says.
const EXACT: &str = "Abs And ArgMax ArgMin BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast CastLike Ceil CenterCropPad Compress Concat ConstantOfShape DepthToSpace Dropout
    Equal Expand Flatten Floor Gather GatherElements GatherND Greater GreaterOrEqual Hardmax Identity
    IsInf IsNaN Less LessOrEqual Mod Neg NonZero Not OneHot Or Pad Reciprocal Reshape
    ReverseSequence Round Shape Size Slice SpaceToDepth Split Sqrt Squeeze Tile TopK Transpose Trilu
    Unsqueeze Where Xor";
/// Exact too, unless a pass has regrouped the arithmetic.
const ARITHMETIC: &str = "Add Sub Mul Div";
/// Exact but for the sign of a zero, which ONNX leaves open.
const EXTREMA: &str = "Clip GlobalMaxPool Max MaxPool Min ReduceMax ReduceMin Relu Sign";
/// These round inside, at the size of their operands, where no nudge reaches.
const COMPOSITE: &str = "GRU GridSample GroupNormalization If InstanceNormalization LSTM
    LayerNormalization Loop MeanVarianceNormalization RNN Resize Scan";
/// These add many terms or squares, in an order that is theirs to choose, and in `f32` at least.
const SUMMING: &str =
    "Attention AveragePool Conv ConvTranspose CumSum Einsum Gemm GlobalAveragePool
    GlobalLpPool GroupNormalization InstanceNormalization LRN LayerNormalization LpNormalization
    LpPool MatMul MeanVarianceNormalization RMSNormalization ReduceL1 ReduceL2 ReduceLogSum
    ReduceMean ReduceSum ReduceSumSquare";
/// These multiply by an exponential, which in `f32` is zero long before it is in `f64`.
const GATING: &str = "Attention GeGLU Softmax SwiGLU";
/// These divide by a sum, so that its overflow may leave a finite result.
const DIVIDING: &str = "Attention GroupNormalization InstanceNormalization LRN LayerNormalization
    LpNormalization MeanVarianceNormalization RMSNormalization";
/// With `flush-subnormals`, these take a subnormal operand for zero.
const PRODUCTS: &str = "Attention Conv ConvTranspose Einsum Gemm MatMul";
const QUANTIZERS: &str = "DynamicQuantizeLinear QLinearConv QLinearMatMul QuantizeLinear";
const JUMPS: &str = "ArgMax ArgMin Cast CastLike Ceil Equal Floor Greater GreaterOrEqual Hardmax
    Less LessOrEqual Mod NonZero Round Shrink Sign ThresholdedRelu TopK";

/// In units of a dtype's epsilon: how far operands are moved, and what any result may be off by.
const NUDGE: f64 = 8.0;
const SLACK: f64 = 16.0;
/// What a sum may be off by besides, for each square root of its operand's elements.
const DRIFT: f64 = 2.0;
const TRIALS: usize = 8;
/// How much more noise a Winograd convolution has than a direct one.
const WINOGRAD_UNITS: f64 = 8.0;
/// A GELU's error is absolute in its left tail, so smaller results have no right digit.
const GELU_NOISE: f64 = 1e-7;
/// A Winograd convolution computes a tile with larger results directly.
const LARGEST_MIXED: f64 = 2e19;

fn among(words: &str, op: &str) -> bool {
    words.split_whitespace().any(|word| word == op)
}

/// Whether a small change of a float operand can make a large one in the result.
pub fn jumps(op: &str) -> bool {
    among(JUMPS, op) || among(QUANTIZERS, op)
}

fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => pellucid::bf16::EPSILON.into(),
        DType::F16 => pellucid::f16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        DType::F64 => f64::EPSILON,
        _ => 0.0,
    }
}

/// The largest finite magnitude, and at least 1.
fn largest(values: &[f64]) -> f64 {
    values.iter().filter(|x| x.is_finite()).fold(1.0, |most: f64, x| most.max(x.abs()))
}

/// The same bits, where any NaN is as good as another.
pub fn identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

pub struct Judge<'a> {
    pub case: &'a Case,
    /// The inputs, and the values that the run computed.
    pub exact: HashMap<Id, Tensor>,
    /// The 16-bit values among them, as their readers may have seen them: in f32.
    pub unrounded: HashMap<Id, Tensor>,
    /// Whether a pass has regrouped arithmetic, chosen Winograd's algorithm, or flushed subnormals.
    pub regrouped: bool,
    pub winograd: bool,
    pub flushed: bool,
}

impl Judge<'_> {
    /// Gives the number of values that were judged.
    pub fn judge(&self) -> Result<usize, String> {
        let (mut known, mut judged) = (self.exact.clone(), 0);
        for step in &self.case.steps {
            let wanted = self.case.evaluate(step, |id| self.value(&known, id));
            let wanted =
                wanted.map_err(|error| format!("the reference refuses {step}: {error}"))?;
            for (position, (id, want)) in step.outputs.iter().zip(wanted).enumerate() {
                if let Some(got) = self.exact.get(id) {
                    self.compare(step, position, got, &want, &known)
                        .or_else(|fault| self.compare_wide(step, position, &known).ok_or(fault))
                        .map_err(|fault| format!("v{id} of {}: {fault}", step.op))?;
                    judged += 1;
                }
                known.entry(*id).or_insert(want);
            }
        }
        Ok(judged)
    }

    /// Succeeds if the output is right for a step that works in f32, on unrounded operands.
    fn compare_wide(
        &self,
        step: &Step,
        position: usize,
        known: &HashMap<Id, Tensor>,
    ) -> Option<()> {
        (!self.unrounded.is_empty()).then_some(())?;
        let mut wide = known.clone();
        let mut wants = Vec::new();
        for step in self.region(step) {
            // The second operand of CastLike only names a dtype.
            let numbers = if step.op == "CastLike" { 1 } else { usize::MAX };
            for id in step.reads().into_iter().take(numbers) {
                let operand = self.unrounded.get(&id).cloned().unwrap_or(self.value(&wide, id));
                let dtype = if operand.dtype().is_half() { DType::F32 } else { operand.dtype() };
                wide.insert(id, operand.cast(dtype));
            }
            wants = self.case.evaluate(step, |id| self.value(&wide, id)).ok()?;
            wide.extend(step.outputs.iter().copied().zip(wants.iter().cloned()));
        }
        // A Cast that asks for 16 bits has to give them.
        let (id, want) = (step.outputs[position], &wants[position]);
        let unrounded = self.unrounded.get(&id).filter(|_| want.dtype() == DType::F32);
        self.compare(step, position, unrounded.unwrap_or(&self.exact[&id]), want, &wide).ok()
    }

    fn value(&self, known: &HashMap<Id, Tensor>, id: Id) -> Tensor {
        known.get(&id).unwrap_or(&self.case.values[id].tensor).clone()
    }

    /// The steps between `step` and the nearest values that the run computed, and itself last.
    fn region<'a>(&'a self, step: &'a Step) -> Vec<&'a Step> {
        let (mut region, mut needed) = (vec![step], step.reads());
        for earlier in self.case.steps.iter().rev() {
            if earlier.outputs.iter().any(|id| needed.contains(id) && !self.exact.contains_key(id))
            {
                needed.extend(earlier.reads());
                region.insert(0, earlier);
            }
        }
        region
    }

    fn compare(
        &self,
        step: &Step,
        position: usize,
        got: &Tensor,
        want: &Tensor,
        known: &HashMap<Id, Tensor>,
    ) -> Result<(), String> {
        let dtype = want.dtype();
        if (got.dtype(), got.shape()) != (dtype, want.shape()) {
            return Err(format!("expected {want:?}, found {got:?}"));
        }
        if got == want {
            return Ok(());
        }
        let region = self.region(step);
        let dtype_of = |id: Id| self.case.values[id].tensor.dtype();
        let touched = |step: &&Step| [step.reads(), step.outputs.clone()].concat();
        let unit = region.iter().flat_map(touched).map(dtype_of).map(epsilon).fold(0.0, f64::max);
        let is_exact = |step: &&Step| {
            among(EXACT, step.op)
                || among(EXTREMA, step.op)
                || (among(ARITHMETIC, step.op) && !self.regrouped)
        };
        let (gots, wants) = (got.to_f64(), want.to_f64());
        let mut off: Vec<_> = (0..gots.len()).filter(|&i| !identical(gots[i], wants[i])).collect();
        if off.is_empty() && !dtype.is_float() {
            return Err(format!("expected {want:?}, found other low bits in {got:?}"));
        }
        if unit == 0.0 || region.iter().all(is_exact) {
            if region.iter().any(|step| among(EXTREMA, step.op)) {
                off.retain(|&i| gots[i] != wants[i]);
            }
        } else {
            let level = f64::from(among(QUANTIZERS, step.op) && dtype.is_integer());
            let summed = self.operands(&region, SUMMING, known).map(|x| x.len()).max().unwrap_or(0);
            let drift = DRIFT * unit.min(f32::EPSILON.into()) * (summed as f64).sqrt();
            let scale = self.scale(&region, &wants, known);
            let slack = |i: usize| level + (SLACK * unit + drift) * (scale + wants[i].abs());
            let near = |i: usize| {
                gots[i] == wants[i]
                    || (wants[i].is_finite() && (gots[i] - wants[i]).abs() <= slack(i))
            };
            off.retain(|&i| !near(i));
            // In a body, nobody sees the operands that a pass has rounded otherwise.
            let hides = |step: &&Step| self.regrouped && step.ops().len() > 1;
            if region.iter().any(hides)
                || region.iter().flat_map(|step| step.ops()).any(|op| among(GATING, op))
            {
                off.retain(|&i| !(wants[i].is_infinite() && gots[i].is_nan()));
            }
            // In a cell, a gate of zero may meet an infinity of which the reference's tanh makes 1.
            if self
                .operands(&region, "GRU LSTM", known)
                .any(|x| x.to_f64().iter().any(|x| x.is_infinite()))
            {
                off.retain(|&i| !gots[i].is_nan());
            }
            for other in
                if off.is_empty() { Vec::new() } else { self.in_other_ranges(&region, known) }
            {
                let other = other[position].to_f64();
                let agrees = |i: usize, &x: &f64| {
                    identical(gots[i], x)
                        || (x.is_finite() && (gots[i] / x - 1.0).abs() <= SLACK * unit)
                };
                off.retain(|&i| !other.get(i).is_some_and(|x| agrees(i, x)));
            }
            if !off.is_empty()
                && let Some(tainted) = self.tainted(&region, known)
            {
                let tainted = tainted[position].to_f64();
                let may_hide = region.len() > 1 || among(DIVIDING, step.op);
                let is_reached = |i: usize| tainted.get(i).is_none_or(|&x| x != wants[i]);
                off.retain(|&i| !(is_reached(i) && (may_hide || !gots[i].is_finite())));
            }
            let mut dice = Dice::new(0);
            // Only a quantizer turns that noise into more than `slack` allows for.
            let quantizes = region.iter().any(|step| among(QUANTIZERS, step.op));
            let is_noisy = quantizes && self.mixes_pixels(&region);
            let unit = if is_noisy { WINOGRAD_UNITS * unit } else { unit };
            for _ in 0..TRIALS {
                if off.is_empty() {
                    break;
                }
                let moved = self.nudged(&region, unit, known, &mut dice);
                let Some(moved) = moved.filter(|moved| moved[position].shape() == want.shape())
                else {
                    continue;
                };
                let moved = moved[position].to_f64();
                let on_edge = |i: usize| moved[i].is_finite() != wants[i].is_finite();
                let within = |i: usize| {
                    let gap = (gots[i] - wants[i]).abs();
                    gap.is_finite() && gap <= slack(i) + 4.0 * (moved[i] - wants[i]).abs()
                };
                off.retain(|&i| !on_edge(i) && !within(i));
            }
        }
        match off.first() {
            None => Ok(()),
            Some(&i) => Err(format!(
                "{} of {} elements are off; at {i} of {:?}, expected {:?}, found {:?}",
                off.len(),
                gots.len(),
                want.shape(),
                wants[i],
                gots[i]
            )),
        }
    }

    /// The float operands of those steps whose operator is one of `ops`.
    fn operands(
        &self,
        region: &[&Step],
        ops: &str,
        known: &HashMap<Id, Tensor>,
    ) -> impl Iterator<Item = Tensor> {
        let reads = region.iter().filter(|step| among(ops, step.op)).flat_map(|step| step.reads());
        reads.map(|id| self.value(known, id)).filter(|operand| operand.dtype().is_float())
    }

    /// The outputs of the last step, with NaN for each operand so large that its square or a sum of
    /// such may overflow on the way, and for each unseen one that is a GELU's noise. So they change
    /// just where that may show. `None` if there is none.
    fn tainted(&self, region: &[&Step], known: &HashMap<Id, Tensor>) -> Option<Vec<Tensor>> {
        let mut any = false;
        let outputs = self.altered(region, known, |step, id, operand| {
            let most = if operand.dtype() == DType::F64 { f64::MAX } else { f32::MAX.into() };
            let bound = (most / operand.len() as f64).sqrt();
            let sums = among(SUMMING, step.op) || step.op == "ReduceProd";
            let is_gelu = region.iter().any(|step| step.op == "Gelu" && step.outputs == [id]);
            mapped(operand, |x| {
                let is_huge = sums && x.is_finite() && x.abs() > bound;
                let is_unknown = is_huge || (is_gelu && (-GELU_NOISE..0.0).contains(&x));
                any |= is_unknown;
                if is_unknown { f64::NAN } else { x }
            })
        });
        outputs.filter(|_| any)
    }

    /// The outputs of the last step where products flush their subnormal operands, and where the
    /// steps between do not overflow, as when they are fused.
    fn in_other_ranges(&self, region: &[&Step], known: &HashMap<Id, Tensor>) -> Vec<Vec<Tensor>> {
        let flushed = self.flushed.then(|| {
            self.altered(region, known, |step, _, operand| {
                let flushes = step.ops().iter().any(|op| among(PRODUCTS, op));
                mapped(operand, |x| {
                    if flushes && x.abs() < f32::MIN_POSITIVE.into() { 0.0 * x } else { x }
                })
            })
        });
        let is_fused = self.regrouped && region.len() > 1;
        let wide = is_fused.then(|| self.altered(region, known, |_, _, x| x.cast(DType::F64)));
        flushed.into_iter().chain(wide).flatten().collect()
    }

    /// The size below which errors count as absolute.
    fn scale(&self, region: &[&Step], wants: &[f64], known: &HashMap<Id, Tensor>) -> f64 {
        let floats = self.operands(region, COMPOSITE, known);
        let of_operands = floats.map(|operand| largest(&operand.to_f64())).reduce(f64::max);
        match of_operands {
            _ if self.mixes_pixels(region) => {
                let mixed = wants.iter().copied().filter(|x| x.abs() < LARGEST_MIXED);
                8.0 * largest(&mixed.collect::<Vec<_>>())
            }
            Some(operands) => operands.max(largest(wants)),
            None => 1.0,
        }
    }

    /// Winograd's transforms mix a tile's pixels, and with them their errors.
    fn mixes_pixels(&self, region: &[&Step]) -> bool {
        self.winograd && region.iter().any(|step| among("Conv ConvTranspose If Loop Scan", step.op))
    }

    /// The outputs of the last step, when the operands of every step are moved a little.
    fn nudged(
        &self,
        region: &[&Step],
        unit: f64,
        known: &HashMap<Id, Tensor>,
        dice: &mut Dice,
    ) -> Option<Vec<Tensor>> {
        self.altered(region, known, |step, id, operand| {
            // Exponents and the like mean something else once they are moved.
            if self.case.values[id].kind == Kind::Constant && among("Pow Resize", step.op) {
                return operand.clone();
            }
            mapped(operand, |x| x * (1.0 + NUDGE * unit * dice.range(-1.0..=1.0)))
        })
    }

    /// The outputs of the last step, when each step sees what `alter` makes of its float operands.
    fn altered(
        &self,
        region: &[&Step],
        known: &HashMap<Id, Tensor>,
        mut alter: impl FnMut(&Step, Id, &Tensor) -> Tensor,
    ) -> Option<Vec<Tensor>> {
        let (mut known, mut outputs) = (known.clone(), Vec::new());
        for step in region {
            let operand = |id: Id| match self.value(&known, id) {
                tensor if tensor.dtype().is_float() => alter(step, id, &tensor),
                tensor => tensor,
            };
            outputs = self.case.evaluate(step, operand).ok()?;
            known.extend(step.outputs.iter().copied().zip(outputs.iter().cloned()));
        }
        Some(outputs)
    }
}

fn mapped(tensor: &Tensor, mut function: impl FnMut(f64) -> f64) -> Tensor {
    let mut elements = tensor.to_f64().into_iter();
    filled(tensor.dtype(), tensor.shape(), || function(elements.next().unwrap_or(0.0)))
}
