//! The tensor operators that take a sequence's place.

use pellucid_source::ValueId;
use pellucid_tensor::{DType, Tensor};

use crate::spell::{Result, Speller};

/// The parts of an axis. Without sizes, each has one element.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub x: ValueId,
    pub axis: i64,
    pub sizes: Option<ValueId>,
    pub keep_axis: bool,
}

/// How ConcatFromSequence will join a sequence.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Join {
    pub axis: i64,
    pub stack: bool,
}

pub(super) fn reshape(s: &mut Speller, x: ValueId, shape: &[i64]) -> ValueId {
    let shape = s.ints(shape);
    s.op("Reshape", &[x, shape])
}

fn gather(s: &mut Speller, x: ValueId, indices: &[i64]) -> ValueId {
    let indices = s.ints(indices);
    s.op("Gather", &[x, indices])
}

impl Split {
    /// The number of parts, as a vector. One size stands for as many as it takes.
    pub fn count(self, s: &mut Speller) -> ValueId {
        let shape = s.op("Shape", &[self.x]);
        let len = gather(s, shape, &[self.axis]);
        let Some(sizes) = self.sizes else { return len };
        let (sizes, one) = (reshape(s, sizes, &[-1]), s.ints(&[1]));
        let sizes = s.with("Cast", &[sizes], "to", DType::I64.onnx_code());
        let (given, first) = (s.op("Shape", &[sizes]), gather(s, sizes, &[0]));
        let size = s.op("Max", &[first, one]);
        let spare = s.op("Sub", &[size, one]);
        let rounded_up = s.op("Add", &[len, spare]);
        let choice = [s.op("Equal", &[given, one]), s.op("Div", &[rounded_up, size]), given];
        s.op("Where", &choice)
    }

    pub fn at(self, s: &mut Speller, position: ValueId) -> ValueId {
        let position = reshape(s, position, if self.keep_axis { &[1] } else { &[] });
        let Some(sizes) = self.sizes else {
            return s.with("Gather", &[self.x, position], "axis", self.axis);
        };
        let [position, sizes] =
            [position, sizes].map(|x| s.with("Cast", &[x], "to", DType::I64.onnx_code()));
        let (count, zero, axes) = (self.count(s), s.ints(&[0]), s.ints(&[self.axis]));
        let sizes = s.op("Expand", &[sizes, count]);
        let earlier = s.op("Slice", &[sizes, zero, position]);
        let (start, size) = (s.op("ReduceSum", &[earlier]), s.op("Gather", &[sizes, position]));
        let end = s.op("Add", &[start, size]);
        s.op("Slice", &[self.x, start, end, axes])
    }
}

/// For the axes that Einsum moves another past.
pub(super) const LETTERS: &str = "abcdefghijklmnopqrstuvwxy";

impl Join {
    pub fn of(self, s: &mut Speller, items: &[ValueId]) -> ValueId {
        let axes = s.ints(&[self.axis]);
        let part = |&item: &ValueId| match (self.stack, s.opset) {
            (false, _) => item,
            (true, ..13) => s.with("Unsqueeze", &[item], "axes", vec![self.axis]),
            (true, _) => s.op("Unsqueeze", &[item, axes]),
        };
        let parts: Vec<_> = items.iter().map(part).collect();
        s.with("Concat", &parts, "axis", self.axis)
    }

    /// Moves the axis to the front, or back from there. Einsum can, with no rank known.
    fn moved(self, s: &mut Speller, x: ValueId, to_front: bool) -> ValueId {
        let (in_place, in_front) = match self.axis {
            0 => return x,
            axis @ 1.. => {
                let before = &LETTERS[..axis as usize];
                (format!("{before}z..."), format!("z{before}..."))
            }
            axis => {
                let after = &LETTERS[..(-1 - axis) as usize];
                (format!("...z{after}"), format!("z...{after}"))
            }
        };
        let [from, to] = if to_front { [in_place, in_front] } else { [in_front, in_place] };
        s.with("Einsum", &[x], "equation", format!("{from}->{to}"))
    }

    /// The elements as a vector, and their shape, both with the axis in front.
    pub fn flatten(self, s: &mut Speller, x: ValueId) -> (ValueId, ValueId) {
        let x = self.moved(s, x, true);
        (reshape(s, x, &[-1]), s.op("Shape", &[x]))
    }

    /// What a body gives for a SequenceInsert. A tensor to stack is a scan output. Others may differ
    /// in length, so their elements are carried, and their shapes scanned.
    pub fn append(self, s: &mut Speller, output: ValueId) -> Result<Vec<ValueId>> {
        let results = match self.stack {
            true => vec![("element", s.input(1)?)],
            false => {
                let (flat, shape) = self.flatten(s, s.input(1)?);
                vec![
                    ("elements", s.with("Concat", &[s.input(0)?, flat], "axis", 0)),
                    ("shape", shape),
                ]
            }
        };
        let publish = |(suffix, result)| {
            let name = format!("{}.{suffix}", s.model[output].name);
            let id = s.model.add_value(&name, None);
            s.copy(result, id);
            id
        };
        Ok(results.into_iter().map(publish).collect())
    }

    /// The joined tensor, from the list's own before the loop and from what the loop gave.
    pub fn finish(
        self,
        s: &mut Speller,
        before: Option<ValueId>,
        carried: ValueId,
        scanned: ValueId,
    ) -> ValueId {
        if self.stack {
            let parts: Vec<_> = before.into_iter().chain([self.moved(s, scanned, false)]).collect();
            return s.with("Concat", &parts, "axis", self.axis);
        }
        let shape = match before {
            Some(x) => self.flatten(s, x).1,
            None => {
                let first = s.constant(Tensor::scalar(0i64));
                s.op("Gather", &[scanned, first])
            }
        };
        let [rest, start, end] = [-1, 1, i64::MAX].map(|number| s.ints(&[number]));
        let others = s.op("Slice", &[shape, start, end]);
        let shape = s.with("Concat", &[rest, others], "axis", 0);
        let joined = s.op("Reshape", &[carried, shape]);
        self.moved(s, joined, false)
    }
}
