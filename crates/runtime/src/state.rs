//! Outputs that are carried to the next run's inputs.

use pellucid_log::graph_debug;
use pellucid_tensor::Tensor;

use crate::execute::{Cache, Fed, Outputs};

/// A key-value cache or a recurrent state, between runs. A failed run leaves it as it was.
pub struct State {
    pairs: Vec<(usize, usize)>,
    carried: Vec<Option<Carried>>,
}

enum Carried {
    Dense(Tensor),
    InPlace(Cache),
}

impl State {
    /// Each pair is the position of an output, and that of the input which it becomes. No output
    /// or input is in two pairs.
    pub fn new(pairs: Vec<(usize, usize)>) -> Self {
        Self { carried: pairs.iter().map(|_| None).collect(), pairs }
    }

    pub fn pairs(&self) -> &[(usize, usize)] {
        &self.pairs
    }

    /// What a pair carries, copied if it is a cache.
    pub fn get(&self, pair: usize) -> Option<Tensor> {
        match self.carried.get(pair)?.as_ref()? {
            Carried::Dense(tensor) => Some(tensor.clone()),
            Carried::InPlace(cache) => cache.contents().to_tensor().ok(),
        }
    }

    /// Cuts what is carried to an input back to an earlier shape. Returns whether it now has that.
    pub fn rewind(&mut self, input: usize, shape: &[usize]) -> bool {
        let pair = self.pairs.iter().position(|pair| pair.1 == input);
        match pair.and_then(|pair| self.carried[pair].as_mut()) {
            Some(Carried::InPlace(cache)) => cache.shorten(shape),
            Some(Carried::Dense(tensor)) => tensor.shape() == shape,
            None => false,
        }
    }

    /// Gives each input that nothing is carried to yet what `initial` has for it.
    pub fn begin<E>(
        &mut self,
        initial: impl Fn(usize) -> Result<Option<Tensor>, E>,
    ) -> Result<(), E> {
        for (carried, &(_, input)) in self.carried.iter_mut().zip(&self.pairs) {
            if carried.is_none() {
                *carried = initial(input)?.map(Carried::Dense);
            }
        }
        Ok(())
    }

    pub fn reset(&mut self) {
        self.carried.fill_with(|| None);
    }

    /// Each input that something is carried to, and what.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = (usize, Fed<'_>)> {
        self.pairs.iter().zip(&self.carried).filter_map(|(&(_, input), carried)| {
            Some(match carried.as_ref()? {
                Carried::Dense(tensor) => (input, Fed::Dense(tensor.view())),
                Carried::InPlace(cache) => (input, Fed::Cache(cache)),
            })
        })
    }

    /// Keeps the carried outputs of a run, and returns all of them.
    pub(crate) fn advance(&mut self, Outputs { tensors, caches }: Outputs) -> Vec<Tensor> {
        for (carried, &(output, input)) in self.carried.iter_mut().zip(&self.pairs) {
            let Ok(found) = caches.binary_search_by_key(&output, |&(output, _)| output) else {
                *carried = Some(Carried::Dense(tensors[output].clone()));
                continue;
            };
            let cache = &caches[found].1;
            if !matches!(carried, Some(Carried::InPlace(old)) if old.shares_memory(cache)) {
                graph_debug!("executor", "cache of input {input} moved: room for {:?}", cache.room);
            }
            *carried = Some(Carried::InPlace(cache.clone()));
        }
        tensors
    }
}
