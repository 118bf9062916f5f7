//! What all the schedules of one engine share: generated code and packed weights.

use std::sync::{Arc, Weak};

use pellucid_codegen::{Code, Jit, Listing, Nest};
use pellucid_ir::Program;
use pellucid_log::graph_debug;
use pellucid_simd::{Isa, Width};
use pellucid_source::ValueId;
use pellucid_tensor::{BytesId, Tensor, check_reads};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Schedule;
use super::builder::Builder;
use super::view::{Base, View};
use crate::inputs::Specialization;
use crate::weights::{Packed, Packing, Unpacked};
use crate::{Error, perf};

pub(crate) struct Compiler {
    isa: Isa,
    perf_map: bool,
    jit: Jit,
    packed: FxHashMap<(BytesId, Unpacked, Packing, bool), Weak<Prepacked>>,
}

pub(crate) struct Prepacked {
    pub packed: Packed,
    /// Keeps the id by which these weights are found from being used for others.
    _source: Tensor,
}

impl Compiler {
    pub fn new(isa: Isa, perf_map: bool) -> Result<Self, Error> {
        Ok(Self {
            isa,
            perf_map,
            jit: Jit::new(isa).map_err(Error::internal)?,
            packed: FxHashMap::default(),
        })
    }

    /// `pairs` are the outputs that are carried, each with its input.
    pub fn schedule(
        &mut self,
        program: &Program,
        specialization: &Specialization,
        tapped: &FxHashSet<ValueId>,
        pairs: &[(usize, usize)],
    ) -> Result<Schedule, Error> {
        self.jit.forget_unused();
        self.packed.retain(|_, packed| packed.strong_count() > 0);
        check_reads(|| {
            Builder::new(self, tapped).main(
                &program.graph,
                &specialization.typed().collect::<Vec<_>>(),
                pairs,
            )
        })
    }

    pub fn listing(&mut self, code: &Code) -> Result<Listing, Error> {
        self.jit.listing(&code.nest).map_err(Error::internal)
    }

    pub(super) fn compile(&mut self, nest: Nest, name: &str) -> Result<Arc<Code>, Error> {
        let symbol = format!("pellucid {name}");
        let (code, is_new) = self.jit.compile(nest, &symbol).map_err(Error::internal)?;
        if is_new {
            let clif = |this: &mut Self| {
                this.listing(&code).map_or_else(|error| error.to_string(), |text| text.clif)
            };
            graph_debug!("codegen", "{name}:\n{}", clif(self));
            if self.perf_map {
                perf::announce(&code, &symbol)?;
            }
        }
        Ok(code)
    }

    /// The packed form of weights, if they are constant.
    pub(super) fn prepack(
        &mut self,
        view: &View,
        packing: Packing,
        narrow: bool,
    ) -> Result<Option<Arc<Prepacked>>, Error> {
        let Some((tensor, weights)) = fixed(view) else { return Ok(None) };
        let key = (tensor.id(), weights, packing, narrow);
        if let Some(packed) = self.packed.get(&key).and_then(Weak::upgrade) {
            return Ok(Some(packed));
        }
        let loaded = tensor.load()?;
        let start = loaded.bytes().as_ptr();
        // SAFETY: the tensor is f32 where `narrow` is set.
        let narrowest = || unsafe { pellucid_simd::narrowest(start.cast(), tensor.len()) };
        let width = if narrow { narrowest() } else { Width::F32 };
        let weights = Unpacked { address: start as usize + key.1.address, ..key.1.clone() };
        // SAFETY: `fixed` found all the weights within the tensor.
        let packed = unsafe { key.2.pack(self.isa, &weights, width) }?;
        let packed = Arc::new(Prepacked { packed, _source: tensor.clone() });
        self.packed.insert(key, Arc::downgrade(&packed));
        Ok(Some(packed))
    }
}

/// A view of a constant that depends on no symbol, and that is known to lie within it. Its
/// address counts from the constant's first byte.
pub(super) fn fixed(view: &View) -> Option<(&Tensor, Unpacked)> {
    let Base::Constant(tensor) = &view.base else { return None };
    let shape: Vec<_> = view.shape.iter().map(|len| len.as_usize()).collect::<Option<_>>()?;
    let strides: Vec<_> = view
        .strides
        .iter()
        .map(|stride| Some(stride.as_const()? as isize))
        .collect::<Option<_>>()?;
    let offset = view.offset.as_usize()?;
    // A constant span of a symbolic one is only checked at run time.
    let reaches =
        shape.iter().zip(&strides).map(|(&len, &stride)| (len as i128 - 1) * stride as i128);
    let (low, high) = reaches.fold((offset as i128, offset as i128), |(low, high), reach| {
        (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)))
    });
    let inside = !shape.contains(&0) && low >= 0 && high < tensor.len() as i128;
    let address = offset.min(tensor.len()) * view.dtype.size();
    inside.then_some((tensor, Unpacked { address, shape, strides }))
}

/// The elements of a view of a constant.
pub(super) fn contents(view: &View) -> Option<Tensor> {
    let (tensor, Unpacked { shape, strides, .. }) = fixed(view)?;
    let count = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len))?;
    // A broadcast is left to be written at run time, under its limit on memory.
    let len = (count <= tensor.len()).then_some(count)? * view.dtype.size();
    let (dtype, offset) = (view.dtype, view.offset.as_usize()?);
    let copy = move |tensors: &[Tensor]| {
        let (from, mut bytes) = (tensors[0].bytes(), vec![0; len]);
        pellucid_tensor::copy_strided(from, dtype.size(), offset, &shape, &strides, &mut bytes)
            .ok_or_else(|| Error::internal("a view leaves its constant"))?;
        Tensor::from_bytes(dtype, &shape, bytes).map_err(Error::internal)
    };
    Tensor::derive(vec![tensor.clone()], copy).ok()
}
