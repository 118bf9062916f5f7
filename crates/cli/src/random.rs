//! Seeded inputs for a model that was given none.

use itertools::Itertools;
use pellucid::{DType, Dim, Limits, Port, Tensor, Tensors};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::Result;

/// The size of a named dimension, unless it is the batch.
const LENGTH: usize = 16;

/// The size of a free side of a picture, which must survive a network's strides.
const SIDE: usize = 224;

/// Floats lie within -1 and 1. Whole numbers are 0 or 1, which index any table, and those of a
/// mask are all 1.
pub fn inputs(ports: &[Port], dims: &[(String, usize)], limits: &Limits) -> Result<Tensors> {
    let (sizes, mut rng) = (Sizes { ports, dims }, StdRng::seed_from_u64(0));
    let make = |port: &Port| {
        let name = &port.name;
        let (Some(dtype), Some(dims)) = (port.dtype, &port.shape) else {
            Err(format!("input {name:?} is declared as {port}, so it needs an --input"))?
        };
        let shape = dims.iter().map(|dim| sizes.of(dim)).collect_vec();
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        let mut elements = Vec::<f32>::new();
        let count = count
            .filter(|count| count.saturating_mul(dtype.size()) <= limits.run_memory)
            .filter(|&count| elements.try_reserve_exact(count).is_ok())
            .ok_or_else(|| format!("input {name:?}: {dtype}{shape:?} is too large to make up"))?;
        elements.resize_with(count, || match dtype {
            _ if is_mask(port) || (shape.is_empty() && !dtype.is_float()) => 1.0,
            DType::U8 => rng.random_range(0.0..256.0),
            _ if dtype.is_float() => rng.random_range(-1.0..1.0),
            _ => rng.random::<bool>().into(),
        });
        Ok((name.clone(), Tensor::new(&shape, elements)?.cast(dtype)))
    };
    ports.iter().filter(|port| !port.optional).map(make).collect()
}

/// The first few names and types.
pub fn list(inputs: &Tensors) -> String {
    const SHOWN: usize = 4;
    let types = inputs.iter().map(|(name, t)| format!("{name}: {}{:?}", t.dtype(), t.shape()));
    let more = types.len().checked_sub(SHOWN + 1).map(|more| format!("{} more", more + 1));
    types.take(SHOWN).chain(more).join(", ")
}

fn is_mask(port: &Port) -> bool {
    port.name.to_lowercase().contains("mask")
}

struct Sizes<'a> {
    ports: &'a [Port],
    dims: &'a [(String, usize)],
}

impl Sizes<'_> {
    fn of(&self, dim: &Dim) -> usize {
        match dim {
            Dim::Fixed(size) => *size,
            // Exporters write a sum, such as `past + 1`, as a name.
            Dim::Named(name) => self.given(name).unwrap_or_else(|| {
                let terms = name.split('+').map(|term| self.term(term.trim(), name));
                terms.fold(0, usize::saturating_add)
            }),
            _ => LENGTH,
        }
    }

    fn given(&self, name: &str) -> Option<usize> {
        self.dims.iter().rfind(|(given, _)| given == name).map(|&(_, size)| size)
    }

    fn term(&self, term: &str, whole: &str) -> usize {
        if let Some(size) = term.parse().ok().or_else(|| self.given(term)) {
            return size;
        }
        let dim = Dim::from(term);
        let uses = self.shapes().filter(|(_, shape)| shape.contains(&dim)).collect_vec();
        let is_picture = |shape: &[Dim]| {
            matches!(shape, [_, Dim::Fixed(1..=4), Dim::Named(_), Dim::Named(_)])
                || matches!(shape, [_, Dim::Named(_), Dim::Named(_), Dim::Fixed(1..=4)])
        };
        let leads = |shape: &[Dim]| shape[0] == dim && shape.len() > 1;
        match uses.as_slice() {
            _ if term.contains("batch") || uses.iter().any(|(_, shape)| leads(shape)) => 1,
            [(port, [_, _])] if is_mask(port) && term == whole => self.attended().unwrap_or(LENGTH),
            _ if uses.iter().any(|(_, shape)| is_picture(shape)) => SIDE,
            _ => LENGTH,
        }
    }

    /// A decoder's mask covers its cache and its new tokens.
    fn attended(&self) -> Option<usize> {
        let unmasked = || self.shapes().filter(|(port, _)| !is_mask(port));
        let length = |rank, axis: usize| {
            let (_, shape) = unmasked().find(|(_, shape)| shape.len() == rank)?;
            Some(self.plain(&shape[axis]))
        };
        Some(length(2, 1)?.saturating_add(length(4, 2).unwrap_or(0)))
    }

    fn plain(&self, dim: &Dim) -> usize {
        match dim {
            Dim::Fixed(size) => *size,
            _ => self.given(&dim.to_string()).unwrap_or(LENGTH),
        }
    }

    fn shapes(&self) -> impl Iterator<Item = (&Port, &[Dim])> {
        self.ports.iter().filter_map(|port| Some((port, port.shape.as_deref()?)))
    }
}
