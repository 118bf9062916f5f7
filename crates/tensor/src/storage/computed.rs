//! Tensors that are made from deferred ones, and are made again rather than held.

use std::ops::Range;
use std::sync::Arc;

use super::deferred::Origin;
use super::{HEAD, Owner, ReadError, SMALLEST_DEFERRED, SharedBytes};
use crate::Tensor;

/// A longer chain of computations is held, since each link repeats all those before it.
const DEEPEST: usize = 4;

struct Computed<F> {
    sources: Vec<Tensor>,
    compute: F,
    depth: usize,
    head: SharedBytes,
    len: usize,
}

impl Tensor {
    /// What `compute` makes of the loaded `sources`. If a source is deferred,
    /// so is a large result: `compute` is called again whenever it is read, and gives the same.
    #[doc(hidden)]
    pub fn derive<E: From<ReadError>>(
        sources: Vec<Tensor>,
        compute: impl Fn(&[Tensor]) -> Result<Tensor, E> + Send + Sync + 'static,
    ) -> Result<Tensor, E> {
        let result = compute(&load_all(&sources)?)?;
        let depths = sources.iter().filter_map(|source| match &source.shared_bytes().owner {
            Owner::Deferred(deferred) => Some(deferred.origin.depth() + 1),
            Owner::Memory(_) => None,
        });
        let len = result.byte_len();
        let Some(depth) =
            depths.max().filter(|&depth| depth <= DEEPEST && len >= SMALLEST_DEFERRED)
        else {
            return Ok(result);
        };
        let head = SharedBytes::new(result.bytes()[..HEAD].to_vec());
        let compute = move |sources: &[Tensor]| compute(sources).ok();
        let origin = Arc::new(Computed { sources, compute, depth, head, len });
        Ok(result.with_bytes(SharedBytes::defer(origin, 0..len)))
    }
}

fn load_all(tensors: &[Tensor]) -> Result<Vec<Tensor>, ReadError> {
    tensors.iter().map(Tensor::load).collect()
}

impl<F: Fn(&[Tensor]) -> Option<Tensor> + Send + Sync> Origin for Computed<F> {
    fn read(&self, range: Range<usize>) -> Result<SharedBytes, ReadError> {
        if let Some(head) = self.head.slice(range.clone()) {
            return Ok(head);
        }
        let result = (self.compute)(&load_all(&self.sources)?);
        // It has succeeded before, so only memory can be lacking.
        let part = result.and_then(|result| result.shared_bytes().slice(range));
        part.ok_or(ReadError::Memory { bytes: self.len })?.load()
    }

    fn depth(&self) -> usize {
        self.depth
    }
}
