use itertools::Itertools;
use pellucid_ir::{Func, Graph, Levels, NodeId, Op, Reduction};
use pellucid_tensor::{DType, Dim, Tensor};

use crate::Declined::NoMatch;
use crate::axes::with_rank;
use crate::constants::{evaluated, is_finite, splat, stored, views};
use crate::pass::{only_if, require};
use crate::pattern::{
    Otherwise, either, has_one_reader, is_close, map, operands, takes_images, with_number,
};
use crate::quantized::{Dequantized, viewed, whole_level};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "requantize",
    "keeps quantized convolutions, residuals, maximum pools and views in 8 bits",
    rule,
);

/// How many steps may lie between a quantizer and what it quantizes.
const MOST_STEPS: usize = 8;

/// An i32 has as much room again for a sum.
const LARGEST_BIAS: f64 = (1 << 30) as f64;

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let dtype = graph[id].ty.dtype;
    let [shifted] = map(graph, id, Func::Cast(dtype))?;
    let (rounded, zero) = with_number(graph, shifted, Func::Add).unwrap_or((shifted, 0.0));
    let ([x], levels) = (map(graph, rounded, Func::Round)?, whole_level(dtype, zero)?);
    only_if(graph[x].ty.dtype == DType::F32)?;
    let mut quantizer = Quantizer { x, factors: vec![1.0], offsets: vec![0.0], levels };
    let mut outcome = Err(NoMatch);
    for _ in 0..MOST_STEPS {
        outcome = outcome
            .otherwise(|| quantizer.of_levels(graph))
            .otherwise(|| quantizer.of_convolution(graph))
            .otherwise(|| quantizer.of_sum(graph));
        if outcome.is_ok() || !has_one_reader(graph, quantizer.x) {
            break;
        }
        if let Err(declined) = quantizer.absorb(graph) {
            return outcome.otherwise(|| Err(declined));
        }
    }
    outcome
}

/// The levels of `x * factor + offset`. There is one factor and one offset, or one for each channel.
struct Quantizer {
    x: NodeId,
    factors: Vec<f64>,
    offsets: Vec<f64>,
    levels: Levels,
}

impl Quantizer {
    /// Takes in the step that gives `x`.
    fn absorb(&mut self, graph: &Graph) -> Outcome<()> {
        let Op::Map(func) = graph[self.x].op else { return Err(NoMatch) };
        if func == Func::Cast(DType::F32) {
            [self.x] = operands(graph, self.x)?;
            return only_if(graph[self.x].ty.dtype == DType::I32);
        }
        let step = |x: NodeId, constant| {
            only_if(graph[x].ty == graph[self.x].ty)?;
            Ok((x, by_channel(graph, constant, x)?))
        };
        let pair @ [a, b] = operands(graph, self.x)?;
        let (x, numbers) =
            if matches!(func, Func::Add | Func::Mul) { either(pair, step) } else { step(a, b) }?;
        let is_float = graph[x].ty.dtype == DType::F32;
        match func {
            Func::Add => {
                let may_wrap = !is_float && numbers.iter().any(|bias| bias.abs() > LARGEST_BIAS);
                require(!may_wrap, "adding the integer bias may wrap")?;
                let terms = combined(&self.factors, &numbers, |factor, number| factor * number);
                self.offsets = combined(&self.offsets, &terms, |offset, term| offset + term);
            }
            Func::Mul if is_float => self.factors = combined(&self.factors, &numbers, |a, b| a * b),
            Func::Div if is_float => self.factors = combined(&self.factors, &numbers, |a, b| a / b),
            Func::Max | Func::Min => {
                let ((factor, offset), &[bound]) = (self.uniform()?, &numbers[..]) else {
                    return Err(NoMatch);
                };
                only_if(factor > 0.0 && !bound.is_nan())?;
                let Levels { zero, range: [least, greatest], .. } = self.levels;
                let level = ((bound * factor + offset) as f32).round_ties_even() + f32::from(zero);
                self.levels.range[usize::from(func == Func::Min)] =
                    (level as i16).clamp(least, greatest);
            }
            _ => return Err(NoMatch),
        }
        self.x = x;
        Ok(())
    }

    fn uniform(&self) -> Outcome<(f64, f64)> {
        match (&self.factors[..], &self.offsets[..]) {
            (&[factor], &[offset]) => Ok((factor, offset)),
            _ => Err(NoMatch),
        }
    }

    fn of_convolution(&self, graph: &Graph) -> Outcome {
        let node = &graph[self.x];
        let Op::IntConv(conv, None) = &node.op else { return Err(NoMatch) };
        require(has_one_reader(graph, self.x), "the convolution's sums are needed elsewhere")?;
        let channels = node.ty.shape[1].as_usize().ok_or(NoMatch)?;
        let (mut draft, mut inputs) = (Draft::new(graph), node.inputs.to_vec());
        for numbers in [&self.factors, &self.offsets] {
            let numbers = numbers.iter().cycle().take(channels).map(|&number| number as f32);
            let numbers = Tensor::vector(numbers.collect());
            require(is_finite(&numbers), "a scale is not finite")?;
            inputs.push(draft.constant(numbers));
        }
        draft.finish_with(Op::IntConv(conv.clone(), Some(self.levels)), &inputs)
    }

    /// That of `dequantize(a) + dequantize(b)`, where one of them is a convolution's.
    fn of_sum(&self, graph: &Graph) -> Outcome {
        let ([a, b], (factor, offset)) = (map(graph, self.x, Func::Add)?, self.uniform()?);
        only_if(offset == 0.0 && graph[a].ty == graph[b].ty && graph[a].ty.rank() == 4)?;
        let terms = [Dequantized::of(graph, a)?, Dequantized::of(graph, b)?];
        let is_image = |x: &Dequantized| x.views.is_empty() && takes_images(&graph[x.levels].op);
        only_if(terms.iter().any(is_image))?;
        let factors = terms.each_ref().map(|term| (term.scale * factor) as f32);
        require(
            factors.iter().all(|factor| (factor * 255.0).is_finite()),
            "a scale is not finite",
        )?;
        let mut draft = Draft::new(graph);
        let inputs = [terms[0].operands(graph, &mut draft)?, terms[1].operands(graph, &mut draft)?];
        draft.finish_with(Op::IntAdd { factors, levels: self.levels }, inputs.as_flattened())
    }

    /// Where it undoes a dequantizer, what lies between them may as well move or pick levels.
    fn of_levels(&self, graph: &Graph) -> Outcome {
        let chain = views(graph, self.x).collect_vec();
        let (moves, x) = match &graph[chain[chain.len() - 1]] {
            node if matches!(&node.op, Op::Pool(pool) if pool.reduction == Reduction::Max) => {
                (&chain[..], node.inputs[0])
            }
            _ => (&[][..], self.x),
        };
        let (x, (factor, offset)) = (Dequantized::of(graph, x)?, self.uniform()?);
        let undoes = is_close(x.scale * factor, 1.0, DType::F32) && offset == 0.0 && x.scale < 1e30;
        only_if(undoes && Levels::new(graph[x.levels].ty.dtype, x.zero) == Some(self.levels))?;
        let mut draft = Draft::new(graph);
        let levels = viewed(graph, &mut draft, x.levels, &[moves, &x.views].concat())?;
        Ok(draft.finish(levels))
    }
}

/// The one number of a constant, or its numbers for the channels of an image.
fn by_channel(graph: &Graph, constant: NodeId, image: NodeId) -> Outcome<Vec<f64>> {
    stored(graph, constant)?;
    splat(graph, constant).map(|number| vec![number]).otherwise(|| {
        let shape = with_rank(&graph[constant].ty.shape, graph[image].ty.rank());
        only_if(shape.iter().enumerate().all(|(axis, len)| axis == 1 || *len == Dim::ONE))?;
        let numbers = evaluated(graph, constant)?.to_f64();
        only_if(!numbers.is_empty()).map(|()| numbers)
    })
}

/// One of the two may have a single number, for all of the other's.
fn combined(a: &[f64], b: &[f64], combine: fn(f64, f64) -> f64) -> Vec<f64> {
    let pairs = a.iter().cycle().zip(b.iter().cycle()).take(a.len().max(b.len()));
    pairs.map(|(&a, &b)| combine(a, b)).collect()
}
