//! Einsum, as a chain of batched matrix products.

use std::collections::BTreeMap;

use pellucid_tensor::Tensor;

use super::matmul::Dense;
use super::movement::expect_len;
use super::{ANY, Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{common_shape, strides};
use crate::number::{Number, by_kind, tensor};

pub const OPERATORS: &[Operator] =
    &[one("Einsum", ANY, "equation", |c| by_kind!(c.input(0)?.dtype(), einsum(c)))];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis that `...` stands for: -1 is the last of them.
    Dotted(isize),
    Letter(char),
}

type Sizes = BTreeMap<Label, usize>;

/// The labels of one term, given how many axes `...` stands for beside so many letters.
fn labels(term: &str, dotted: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let letters = |text: &str| {
        let all_letters = text.chars().all(|c| c.is_ascii_alphabetic());
        let labels = all_letters.then(|| text.chars().map(Label::Letter).collect::<Vec<_>>());
        labels.ok_or_else(|| invalid!("expected letters in the equation, found {term:?}"))
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let count = dotted(before.len() + after.len()) as isize;
    Ok([letters(before)?, (-count..0).map(Label::Dotted).collect(), letters(after)?].concat())
}

/// The labels of each input and of the output, and the size of each label.
fn parse(equation: &str, inputs: &[&Tensor]) -> Result<(Vec<Vec<Label>>, Vec<Label>, Sizes)> {
    let equation = equation.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let terms: Vec<_> = left.split(',').collect();
    expect_len("the equation", &terms, inputs.len())?;
    let (mut operands, mut sizes) = (Vec::new(), Sizes::new());
    for (term, shape) in terms.into_iter().zip(inputs.iter().map(|input| input.shape())) {
        let labels = labels(term, |letters| shape.len().saturating_sub(letters))?;
        ensure!(labels.len() == shape.len(), "cannot label shape {shape:?} with {term:?}");
        for (&label, &len) in labels.iter().zip(shape) {
            let known = sizes.entry(label).or_insert(1);
            *known = common_shape(&[*known], &[len])?[0];
        }
        operands.push(labels);
    }
    let dotted = |label: &Label| matches!(label, Label::Dotted(_));
    let once = |label: &Label| operands.iter().flatten().filter(|l| *l == label).count() == 1;
    let output = match right {
        Some(term) => labels(term, |_| sizes.keys().filter(|label| dotted(label)).count())?,
        None => sizes.keys().copied().filter(|label| dotted(label) || once(label)).collect(),
    };
    let distinct = sizes.keys().filter(|label| output.contains(label)).count();
    ensure!(distinct == output.len(), "expected distinct labels of the inputs in {equation:?}");
    Ok((operands, output, sizes))
}

/// An array with a label on each axis.
struct Labelled<T>(Vec<Label>, Dense<T>);

impl<T: Number> Labelled<T> {
    /// The array with one axis for each group of labels. A label that it repeats follows the
    /// diagonal, and one that it lacks is broadcast.
    fn arrange(&self, call: &Call, sizes: &Sizes, groups: &[&[Label]]) -> Result<Dense<T>> {
        let Self(own, Dense { shape, values }) = self;
        let strides = strides(shape);
        let stride = |label: &Label| {
            let axes = (0..own.len()).filter(|&axis| own[axis] == *label && shape[axis] > 1);
            axes.map(|axis| strides[axis]).sum::<usize>()
        };
        let (lens, steps): (Vec<_>, Vec<_>) =
            groups.concat().iter().map(|label| (sizes[label], stride(label))).unzip();
        let offsets = call.strided(&lens, &steps)?;
        Ok(Dense {
            shape: groups.iter().map(|group| group.iter().map(|l| sizes[l]).product()).collect(),
            values: call.tabulate(&lens, |at| values[offsets[at]])?,
        })
    }

    /// Multiplies by `other`, and sums over the labels that are not `needed`.
    fn contract(&self, call: &Call, sizes: &Sizes, other: &Self, needed: &[Label]) -> Result<Self> {
        let [mut batch, mut rows, mut columns, mut summed] = [const { Vec::new() }; 4];
        for label in sizes.keys() {
            match (self.0.contains(label), other.0.contains(label)) {
                (false, false) => {}
                _ if !needed.contains(label) => summed.push(*label),
                (true, true) => batch.push(*label),
                (true, false) => rows.push(*label),
                (false, true) => columns.push(*label),
            }
        }
        let a = self.arrange(call, sizes, &[&batch, &rows, &summed])?;
        let mut product =
            a.product(call, &other.arrange(call, sizes, &[&batch, &summed, &columns])?)?;
        let labels = [batch, rows, columns].concat();
        product.shape = labels.iter().map(|label| sizes[label]).collect();
        Ok(Self(labels, product))
    }
}

fn einsum<T: Number>(call: &Call) -> Result<Tensor> {
    let inputs = call.variadic()?;
    let (operands, output, sizes) = parse(call.text("equation")?, &inputs)?;
    let mut last_use = BTreeMap::new();
    for (index, labels) in operands.iter().chain([&output]).enumerate() {
        last_use.extend(labels.iter().map(|&label| (label, index)));
    }
    let mut result = Labelled(Vec::new(), Dense { shape: Vec::new(), values: vec![T::ONE] });
    for (index, (labels, input)) in operands.into_iter().zip(&inputs).enumerate() {
        let needed: Vec<_> = sizes.keys().copied().filter(|l| last_use[l] > index).collect();
        result =
            result.contract(call, &sizes, &Labelled(labels, Dense::read(call, input)?), &needed)?;
    }
    let result = result.arrange(call, &sizes, &output.chunks(1).collect::<Vec<_>>())?;
    tensor(inputs[0].dtype(), &result.shape, &result.values)
}
