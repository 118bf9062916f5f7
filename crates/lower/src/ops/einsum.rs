//! Einsum, as a chain of matrix products.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[one("Einsum", 12, einsum)];

/// The order is that of an implicit output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Label {
    /// An axis of the ellipsis, counted from its end: the last is -1.
    Ellipsis(isize),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term<'a> {
    value: Value<'a>,
    labels: Vec<Label>,
}

fn einsum(cx: Cx) -> Result<Value> {
    let equation = cx.required::<&str>("equation")?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let (dtype, inputs) = (cx.input(0)?.dtype(), cx.variadic(0)?);
    ensure(left.split(',').count() == inputs.len(), "a term for each input", &equation)?;
    let mut terms = Vec::new();
    for (text, value) in left.split(',').zip(inputs) {
        let letters = text.replace("...", "").len();
        let labels = parse(text, value.rank().saturating_sub(letters))?;
        let fits = labels.len() == value.rank() && value.dtype() == dtype;
        ensure(fits, &format!("a {dtype} tensor with the axes {text:?}"), value)?;
        terms.push(Term { value: value.widen()?, labels });
    }

    let mut uses = BTreeMap::new();
    terms
        .iter()
        .flat_map(|term| &term.labels)
        .for_each(|&label| *uses.entry(label).or_insert(0) += 1);
    let in_ellipsis = |label: &Label| matches!(label, Label::Ellipsis(_));
    let output = match right {
        Some(text) => parse(text, uses.keys().copied().filter(in_ellipsis).count())?,
        None => {
            uses.keys().copied().filter(|label| in_ellipsis(label) || uses[label] == 1).collect()
        }
    };
    let valid = output.iter().all_unique() && output.iter().all(|label| uses.contains_key(label));
    ensure(valid, "an output with distinct labels from the inputs", &equation)?;

    let mut product: Option<Term> = None;
    for term in terms {
        term.labels.iter().for_each(|label| *uses.entry(*label).or_default() -= 1);
        let needed = |label: &Label| output.contains(label) || uses[label] > 0;
        let term = term.diagonals()?;
        product = Some(match product {
            Some(product) => product.contract(term, needed)?,
            None => term.keep(needed)?,
        });
    }
    let product = product.ok_or_else(|| invalid("an input", format_args!("none")))?;
    product.arranged(&output)?.cast(dtype)
}

fn parse(text: &str, ellipsis: usize) -> Result<Vec<Label>> {
    let (before, after, ellipsis) = match text.split_once("...") {
        Some((before, after)) => (before, after, ellipsis as isize),
        None => (text, "", 0),
    };
    let letters = before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic());
    ensure(letters, "letters and at most one ellipsis", text)?;
    let [before, after] = [before, after].map(|text| text.chars().map(Label::Letter));
    Ok(before.chain((-ellipsis..0).map(Label::Ellipsis)).chain(after).collect())
}

impl<'a> Term<'a> {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Dim> {
        let shape = self.value.shape();
        self.axes(labels).into_iter().map(|axis| shape[axis].clone()).collect()
    }

    fn arranged(&self, labels: &[Label]) -> Result<Value<'a>> {
        self.value.transpose(&self.axes(labels))
    }

    /// Takes the diagonal of axes that share a label.
    fn diagonals(mut self) -> Result<Self> {
        let repeated = |labels: &[Label]| {
            (0..labels.len()).array_combinations().find(|&[i, j]| labels[i] == labels[j])
        };
        while let Some([first, second]) = repeated(&self.labels) {
            let (x, len) = (self.value, self.value.dim(first)?);
            x.builder.check(
                "the size of a repeated label",
                x.dim(second)?,
                Relation::Equal,
                &len,
            )?;
            let square = x.move_axis(second, first + 1)?.merge_axes(first..first + 2)?;
            self.value =
                square.slices([(first, Span { start: Dim::ZERO, step: &len + 1, len })])?;
            self.labels.remove(second);
        }
        Ok(self)
    }

    /// Sums over the other labels.
    fn keep(self, kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let (labels, dropped): (Vec<_>, Vec<_>) = self.labels.iter().copied().partition(kept);
        let axes = self.axes(&dropped);
        Ok(Self { value: self.value.sum(&axes)?.squeeze(&axes)?, labels })
    }

    /// The product, summed over the labels that are not needed later.
    fn contract(self, other: Self, needed: impl Fn(&Label) -> bool) -> Result<Self> {
        let right = other.keep(|label| needed(label) || self.labels.contains(label))?;
        let (shared, rows): (Vec<_>, Vec<_>) =
            self.labels.iter().copied().partition(|label| right.labels.contains(label));
        let columns = right.labels.iter().copied().filter(|l| !shared.contains(l)).collect_vec();
        let (batch, summed): (Vec<_>, Vec<_>) = shared.into_iter().partition(needed);
        let depth = broadcast_shape([&self.sizes(&summed)[..], &right.sizes(&summed)]);
        let (height, width) = (self.sizes(&rows), right.sizes(&columns));
        let matrices = |term: &Self, labels: [&[Label]; 2], sizes: [&[Dim]; 2]| {
            let leading = term.sizes(&batch);
            let x = term.arranged(&[&batch, labels[0], labels[1]].concat())?;
            let x = x.expand(&[&leading, sizes[0], sizes[1]].concat())?;
            x.reshape(&[&leading[..], &sizes.map(volume)].concat())
        };
        let a = matrices(&self, [&rows, &summed], [&height, &depth])?;
        let b = matrices(&right, [&summed, &columns], [&depth, &width])?;
        let product = if summed.is_empty() { a.mul(b)? } else { a.matmul(b)? };
        let value =
            product.reshape(&[&product.shape()[..batch.len()], &height, &width].concat())?;
        Ok(Self { value, labels: [batch, rows, columns].concat() })
    }
}
