//! Outputs that are carried to the next run's inputs.

use std::sync::Arc;

use pellucid_log::graph_debug;
use pellucid_tensor::{DType, Tensor, TensorView, byte_size, contiguous_strides, copy_strided};

use crate::Error;
use crate::execute::Block;
use crate::inputs::Argument;
use crate::schedule::Schedule;

/// A key-value cache or a recurrent state, between runs. A failed run leaves it as it was.
pub struct State {
    pairs: Vec<(usize, usize)>,
    carried: Vec<Carried>,
}

#[derive(Clone)]
pub(crate) enum Carried {
    Nothing,
    Dense(Tensor),
    Growing(Cache),
}

/// A tensor with room along one axis, so that a run appends to it where it lies.
#[derive(Clone)]
pub(crate) struct Cache {
    pub block: Arc<Block>,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub axis: usize,
    pub capacity: usize,
}

impl Cache {
    pub fn to_tensor(&self) -> Option<Tensor> {
        let mut room = self.shape.clone();
        room[self.axis] = self.capacity;
        let mut bytes = bytemuck::try_zeroed_vec(byte_size(self.dtype, &self.shape).ok()?).ok()?;
        copy_strided(
            self.block.as_slice(),
            self.dtype.size(),
            0,
            &self.shape,
            &contiguous_strides(&room),
            &mut bytes,
        )?;
        Tensor::from_bytes(self.dtype, &self.shape, bytes).ok()
    }
}

impl State {
    /// Each pair is the position of an output, and that of the input which it becomes. No output
    /// or input is in two pairs.
    pub fn new(pairs: Vec<(usize, usize)>) -> Self {
        Self { carried: vec![Carried::Nothing; pairs.len()], pairs }
    }

    pub fn pairs(&self) -> &[(usize, usize)] {
        &self.pairs
    }

    /// What a pair carries, copied if it is a cache.
    pub fn get(&self, pair: usize) -> Option<Tensor> {
        match self.carried.get(pair)? {
            Carried::Nothing => None,
            Carried::Dense(tensor) => Some(tensor.clone()),
            Carried::Growing(cache) => cache.to_tensor(),
        }
    }

    pub fn reset(&mut self) {
        self.carried.fill(Carried::Nothing);
    }

    /// Each pair's input, and what it carries there unless that input is fed.
    pub(crate) fn held(&self, inputs: &[Option<TensorView<'_>>]) -> Vec<(usize, Carried)> {
        let hold = |(&(_, input), carried): (&(usize, usize), &Carried)| {
            let fed = inputs.get(input).is_some_and(Option::is_some);
            (input, if fed { Carried::Nothing } else { carried.clone() })
        };
        self.pairs.iter().zip(&self.carried).map(hold).collect()
    }

    /// Takes the carried outputs of a run, and leaves empty tensors in their places.
    pub(crate) fn advance(&mut self, caches: Vec<Option<Cache>>, outputs: &mut [Tensor]) {
        let placeholder = Tensor::vector(Vec::<f32>::new());
        for ((carried, &(output, input)), cache) in
            self.carried.iter_mut().zip(&self.pairs).zip(caches)
        {
            if let Some(cache) = cache.as_ref().filter(|cache| !carried.shares(cache)) {
                let (room, axis) = (cache.capacity, cache.axis);
                graph_debug!(
                    "executor",
                    "cache of input {input} moved: room for {room} on axis {axis}"
                );
            }
            let output = std::mem::replace(&mut outputs[output], placeholder.clone());
            *carried = cache.map_or(Carried::Dense(output), Carried::Growing);
        }
    }
}

impl Carried {
    pub fn argument(&self) -> Option<Argument<'_>> {
        match self {
            Self::Nothing => None,
            Self::Dense(tensor) => Some(tensor.view().into()),
            Self::Growing(cache) => {
                Some(Argument { dtype: cache.dtype, shape: &cache.shape, view: None })
            }
        }
    }

    /// Makes dense each cache that this schedule does not grow as the last one did.
    pub fn for_schedule(
        mut held: Vec<(usize, Self)>,
        schedule: &Schedule,
    ) -> Result<Vec<(usize, Self)>, Error> {
        for (pair, (_, carried)) in held.iter_mut().enumerate() {
            if let Self::Growing(cache) = carried
                && !schedule
                    .growths
                    .iter()
                    .any(|growth| (growth.pair, growth.axis) == (pair, cache.axis))
            {
                *carried = Self::Dense(
                    cache.to_tensor().ok_or(Error::Memory { bytes: cache.block.len() })?,
                );
            }
        }
        Ok(held)
    }

    fn shares(&self, cache: &Cache) -> bool {
        matches!(self, Self::Growing(own) if Arc::ptr_eq(&own.block, &cache.block))
    }

    pub fn cache(&self) -> Option<Cache> {
        if let Self::Growing(cache) = self { Some(cache.clone()) } else { None }
    }
}
