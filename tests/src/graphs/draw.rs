//! Growing a random graph. The reference evaluates each step as it is added, so a recipe sees the
//! shapes of its operands, and a step that the reference refuses is simply left out.

use pellucid::{DType, Dim, Tensor};

use super::case::{Case, Id, Kind, Setting, Step, Value};
use super::{control, elementwise, layers, movement, patterns, quantized, rare};
use crate::dice::{Dice, filled};

/// Adds some steps that start from a value.
pub type Recipe = fn(&mut Draw, Id) -> Option<Id>;

const MOST_ELEMENTS: usize = 1 << 18;
const MOST_AXES: usize = 6;

pub struct Draw {
    pub dice: Dice,
    pub case: Case,
    /// The values that later steps may read.
    pub pool: Vec<Id>,
    /// Whether sizes are large enough for several tiles and threads.
    pub large: bool,
    /// How many bodies enclose the steps that are added.
    pub depth: usize,
    special: bool,
    empty: bool,
    /// The sizes that inputs declare by name.
    symbolic: Vec<usize>,
}

/// `step!(draw, "Softmax"(x) axis = -1)` adds a step, and gives its output. `[3]` after the
/// operator asks for that many, and gives the first.
macro_rules! step {
    ($draw:ident, $op:tt $([$count:expr])? ($($input:expr),*) $($name:ident = $value:expr),*) => {{
        let inputs = vec![$(Option::<Id>::from($input)),*];
        let attributes = vec![$((stringify!($name), super::case::Setting::plain($value))),*];
        let count = [$($count,)? 1][0];
        $draw.add($op, inputs, attributes, count)
    }};
}
pub(super) use step;

impl Case {
    pub fn draw(seed: u64) -> Self {
        Self::draw_with(seed, 0.1)
    }

    pub fn draw_small(seed: u64) -> Self {
        Self::draw_with(seed, 0.0)
    }

    fn draw_with(seed: u64, share_of_large: f64) -> Self {
        let mut dice = Dice::new(seed);
        let (large, special, empty) =
            (dice.chance(share_of_large), dice.chance(0.3), dice.chance(0.08));
        let (case, pool, symbolic) = Default::default();
        let mut draw = Draw { dice, case, pool, large, depth: 0, special, empty, symbolic };
        let (dtype, rank) = (draw.dtype(), draw.dice.pick(&[0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5]));
        let shape = draw.shape(rank);
        if draw.dice.chance(0.6) {
            let every = draw.dice.chance(0.3);
            let named = shape.iter().enumerate().filter(|(axis, _)| every || axis % 2 == 0);
            draw.symbolic = named.map(|(_, &size)| size).collect();
        }
        let tensor = draw.data(dtype, &shape);
        let x = draw.input(tensor);
        draw.pool.push(x);
        let recipes = draw.dice.range(1..=if large { 4 } else { 9 });
        draw.grow(x, recipes);
        draw.finish(x)
    }
}

impl Draw {
    /// Applies some recipes, most of them to the result of the one before.
    pub fn grow(&mut self, mut last: Id, count: usize) -> Id {
        let groups = [
            (elementwise::RECIPES, 8),
            (movement::RECIPES, 5),
            (layers::RECIPES, 5),
            (patterns::RECIPES, 3),
            (quantized::RECIPES, 2),
            (rare::RECIPES, 2),
            (control::RECIPES, 1),
        ];
        let groups: Vec<_> = groups.iter().flat_map(|&(group, n)| vec![group; n]).collect();
        let attempts = std::iter::repeat_with(|| {
            let x = if self.dice.chance(0.75) { last } else { self.dice.pick(&self.pool) };
            let group = self.dice.pick(&groups);
            last = self.dice.pick(group)(self, x)?;
            Some(last)
        });
        attempts.take(4 * count).flatten().take(count).for_each(drop);
        last
    }

    /// Most values that nothing reads are outputs, and a few others.
    fn finish(mut self, first: Id) -> Case {
        let read: Vec<_> = self.case.steps.iter().flat_map(Step::reads).collect();
        let mut outputs = vec![self.case.steps.last().map_or(first, |step| step.outputs[0])];
        let last = outputs[0];
        let mut shown = |id: &Id| self.dice.chance(if read.contains(id) { 0.04 } else { 0.9 });
        outputs.extend(self.pool.iter().copied().filter(|id| *id != last && shown(id)));
        Case { outputs, ..self.case }
    }

    pub fn add(
        &mut self,
        op: &'static str,
        mut inputs: Vec<Option<Id>>,
        attributes: Vec<(&'static str, Setting)>,
        count: usize,
    ) -> Option<Id> {
        // A body is judged as a whole, so rounding in it must not turn into a jump.
        let reads_floats = inputs.iter().flatten().any(|&id| self.tensor(id).dtype().is_float());
        if self.depth > 0 && reads_floats && super::judge::jumps(op) {
            return None;
        }
        while inputs.last() == Some(&None) {
            inputs.pop();
        }
        let first = self.case.values.len();
        let step = Step { op, inputs, attributes, outputs: (first..first + count).collect() };
        let outputs = self.case.evaluate(&step, |id| self.tensor(id).clone()).ok()?;
        if outputs.iter().any(|y| y.len() > MOST_ELEMENTS || y.shape().len() > MOST_AXES) {
            return None;
        }
        for tensor in outputs {
            let id = self.value(Kind::Computed, tensor);
            self.pool.push(id);
        }
        self.case.steps.push(step);
        Some(first)
    }

    pub fn tensor(&self, id: Id) -> &Tensor {
        &self.case.values[id].tensor
    }

    pub fn type_of(&self, id: Id) -> (DType, Vec<usize>) {
        (self.tensor(id).dtype(), self.tensor(id).shape().to_vec())
    }

    pub fn dtype(&mut self) -> DType {
        match self.dice.range(0..=9) {
            0..=5 => DType::F32,
            6 => self.dice.pick(&[DType::F16, DType::F16, DType::BF16]),
            _ => self.dice.pick(DType::ALL),
        }
    }

    /// Sizes about those of vectors, unrolled loops and tiles.
    pub fn size(&mut self) -> usize {
        match self.dice.range(0..=19) {
            0..=2 if self.empty => 0,
            0..=2 => 1,
            3..=11 if self.large => self.dice.range(20..=150),
            12..=14 if self.large => self.dice.pick(&[32, 48, 64, 128, 257, 300, 1030]),
            3..=15 => self.dice.range(2..=9),
            _ => self.dice.pick(&[4, 8, 12, 15, 16, 17, 24, 31, 32, 33, 35, 65]),
        }
    }

    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        let mut shape: Vec<_> = (0..rank).map(|_| self.size()).collect();
        let most = if self.large { 70_000 } else { 1500 };
        while shape.iter().map(|size| size.max(&1)).product::<usize>() > most {
            let axis = self.dice.range(0..=rank - 1);
            shape[axis] = shape[axis].div_ceil(2);
        }
        shape
    }

    /// An axis, and how a model may write it: from the front or from the back.
    pub fn axis(&mut self, rank: usize) -> Option<(usize, i64)> {
        let axis = self.dice.index(rank)?;
        Some((axis, axis as i64 - if self.dice.flag() { rank as i64 } else { 0 }))
    }

    pub fn data(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let special = self.special && self.dice.chance(0.6);
        self.dice.tensor(dtype, shape, special)
    }

    pub fn value(&mut self, kind: Kind, tensor: Tensor) -> Id {
        self.case.values.push(Value { kind, tensor });
        self.case.values.len() - 1
    }

    pub fn input(&mut self, tensor: Tensor) -> Id {
        let id = self.case.values.len();
        let dim = |(axis, &size): (usize, &usize)| match self.symbolic.contains(&size) {
            true if self.dice.chance(0.1) => Dim::Named(format!("own{id}_{axis}")),
            true => Dim::Named(format!("n{size}")),
            false => Dim::Fixed(size),
        };
        let shape = tensor.shape().iter().enumerate().map(dim).collect();
        self.value(Kind::Input(shape), tensor)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Id {
        self.value(Kind::Constant, tensor)
    }

    /// An input or a constant. One with a named size is mostly an input, so that it can change.
    pub fn leaf(&mut self, tensor: Tensor) -> Id {
        let named = tensor.shape().iter().any(|size| *size != 1 && self.symbolic.contains(size));
        match self.dice.chance(if named { 0.85 } else { 0.3 }) {
            true => self.input(tensor),
            false => self.constant(tensor),
        }
    }

    /// A value of this type: one that is there, or a new one.
    pub fn operand(&mut self, dtype: DType, shape: &[usize]) -> Id {
        let fits = |id: &Id| self.tensor(*id).dtype() == dtype && self.tensor(*id).shape() == shape;
        let known: Vec<_> = self.pool.iter().copied().filter(fits).collect();
        if !known.is_empty() && self.dice.chance(0.6) {
            return self.dice.pick(&known);
        }
        let tensor = self.data(dtype, shape);
        self.leaf(tensor)
    }

    /// A value that broadcasts to this shape.
    pub fn broadcast(&mut self, dtype: DType, shape: &[usize]) -> Id {
        let mut shape = shape.to_vec();
        if self.dice.chance(0.6) {
            shape.drain(..self.dice.range(0..=shape.len()));
            shape.iter_mut().filter(|_| self.dice.chance(0.35)).for_each(|size| *size = 1);
        }
        self.operand(dtype, &shape)
    }

    /// Mostly a constant, which at times fits in 16 bits.
    pub fn weights(&mut self, dtype: DType, shape: &[usize]) -> Option<Id> {
        if shape.iter().product::<usize>() > MOST_ELEMENTS {
            return None;
        }
        if self.dice.chance(0.2) {
            return Some(self.operand(dtype, shape));
        }
        let width = self.dice.pick(&[dtype, dtype, DType::F16, DType::BF16]);
        let tensor = self.dice.tensor(if dtype.is_float() { width } else { dtype }, shape, false);
        Some(self.constant(tensor.cast(dtype)))
    }

    pub fn positive(&mut self, dtype: DType, shape: &[usize]) -> Id {
        let tensor = self.dice.uniform(dtype, shape, 0.05..=2.0);
        self.constant(tensor)
    }

    pub fn number(&mut self, dtype: DType, number: f64) -> Id {
        self.constant(Tensor::scalar(number).cast(dtype))
    }

    pub fn ints(&mut self, numbers: impl IntoIterator<Item = i64>) -> Id {
        self.constant(Tensor::vector(numbers.into_iter().collect()))
    }

    pub fn sizes(&mut self, sizes: &[usize]) -> Id {
        self.ints(sizes.iter().map(|&size| size as i64))
    }

    /// Indices into `len` elements, from either end.
    pub fn indices(&mut self, dtype: DType, shape: &[usize], len: usize) -> Option<Id> {
        let last = len.checked_sub(1)? as i64;
        let tensor = filled(dtype, shape, || self.dice.range(-last - 1..=last));
        Some(self.leaf(tensor))
    }

    pub fn maybe(&mut self, make: impl FnOnce(&mut Self) -> Id) -> Option<Id> {
        self.dice.flag().then(|| make(self))
    }

    pub fn cast(&mut self, x: Id, dtype: DType) -> Option<Id> {
        match self.tensor(x).dtype() == dtype {
            true => Some(x),
            false => step!(self, "Cast"(x) to = dtype.onnx_code()),
        }
    }

    /// `x`, cast to f32 unless it is a float.
    pub fn float(&mut self, x: Id) -> Option<Id> {
        if self.tensor(x).dtype().is_float() { Some(x) } else { self.cast(x, DType::F32) }
    }

    /// `x`, cast to i32 if it is boolean.
    pub fn numeric(&mut self, x: Id) -> Option<Id> {
        if self.tensor(x).dtype() == DType::Bool { self.cast(x, DType::I32) } else { Some(x) }
    }

    /// `x` if it has this rank, and else a new value that has; as a float, with its type.
    pub fn float_of_rank(&mut self, x: Id, rank: usize) -> Option<(Id, DType, Vec<usize>)> {
        let x = match self.tensor(x).shape().len() == rank {
            true => self.float(x)?,
            false => {
                let shape = self.shape(rank);
                let tensor = self.data(DType::F32, &shape);
                self.input(tensor)
            }
        };
        let (dtype, shape) = self.type_of(x);
        Some((x, dtype, shape))
    }
}
