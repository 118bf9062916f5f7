//! Seeded inputs for a model that was given none.

use std::cell::OnceCell;
use std::collections::HashMap;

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
    let (sizes, mut rng) = (Sizes::new(ports, dims), StdRng::seed_from_u64(0));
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
    given: HashMap<&'a str, usize>,
    uses: HashMap<&'a str, Uses>,
    attended: OnceCell<Option<usize>>,
}

/// What the inputs that have a named dimension tell of it.
#[derive(Clone, Copy, Default)]
struct Uses {
    inputs: usize,
    leads: bool,
    in_picture: bool,
    in_mask: bool,
}

impl<'a> Sizes<'a> {
    fn new(ports: &'a [Port], dims: &'a [(String, usize)]) -> Self {
        let mut uses = HashMap::<_, Uses>::new();
        for (port, shape) in shapes(ports) {
            let is_picture = matches!(shape, [_, Dim::Fixed(1..=4), Dim::Named(_), Dim::Named(_)])
                || matches!(shape, [_, Dim::Named(_), Dim::Named(_), Dim::Fixed(1..=4)]);
            for (axis, dim) in shape.iter().enumerate() {
                let Dim::Named(name) = dim else { continue };
                let uses = uses.entry(name.as_str()).or_default();
                uses.inputs += usize::from(!shape[..axis].contains(dim));
                uses.leads |= axis == 0 && shape.len() > 1;
                uses.in_picture |= is_picture;
                uses.in_mask |= is_mask(port) && shape.len() == 2;
            }
        }
        let given = dims.iter().map(|(name, size)| (name.as_str(), *size)).collect();
        Self { ports, given, uses, attended: OnceCell::new() }
    }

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
        self.given.get(name).copied()
    }

    fn term(&self, term: &str, whole: &str) -> usize {
        if let Some(size) = term.parse().ok().or_else(|| self.given(term)) {
            return size;
        }
        match self.uses.get(term).copied().unwrap_or_default() {
            uses if term.contains("batch") || uses.leads => 1,
            Uses { inputs: 1, in_mask: true, .. } if term == whole => {
                self.attended.get_or_init(|| self.attended()).unwrap_or(LENGTH)
            }
            Uses { in_picture: true, .. } => SIDE,
            _ => LENGTH,
        }
    }

    /// A decoder's mask covers its cache and its new tokens.
    fn attended(&self) -> Option<usize> {
        let unmasked = || shapes(self.ports).filter(|(port, _)| !is_mask(port));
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
}

fn shapes(ports: &[Port]) -> impl Iterator<Item = (&Port, &[Dim])> {
    ports.iter().filter_map(|port| Some((port, port.shape.as_deref()?)))
}
