//! From `--input` files to the tensors that a model asks for.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use pellucid::{DType, Limits, Port, Tensor, Tensors};

use crate::Result;
use crate::output::notice;

pub fn read(arguments: &[PathBuf], ports: &[Port], limits: &Limits) -> Result<Tensors> {
    let mut tensors = Vec::new();
    for argument in arguments {
        let (name, path) = split(argument);
        let file = Tensors::read_with(path, limits)?;
        match (name, file.tensors()) {
            (Some(name), [only]) => tensors.push((name.to_owned(), only.clone())),
            (Some(name), _) => {
                let found = file.get(name).map_err(|error| format!("{}: {error}", path.display()));
                tensors.push((name.to_owned(), found?.clone()));
            }
            (None, _) => tensors.extend(file.iter().map(|(name, t)| (name.to_owned(), t.clone()))),
        }
    }
    name_the_unnamed(&mut tensors, ports)?;
    let dtypes: HashMap<_, _> = ports.iter().map(|port| (&port.name, port.dtype)).collect();
    let fit = |(name, tensor): (String, Tensor)| {
        let wanted = dtypes.get(&name).copied().flatten();
        let tensor = convert(&name, wanted.unwrap_or(tensor.dtype()), tensor)?;
        Ok((name, tensor))
    };
    tensors.into_iter().map(fit).collect()
}

/// Tells `NAME=FILE` from a file whose own name has an `=`.
pub fn split(argument: &Path) -> (Option<&str>, &Path) {
    match argument.to_str().and_then(|text| text.split_once('=')) {
        Some((name, path)) if !argument.exists() => (Some(name), Path::new(path)),
        _ => (None, argument),
    }
}

/// Whether `numpy.savez` may have made the name up, for an array that it was given without one.
fn is_numbered(name: &str) -> bool {
    name.strip_prefix("arr_").is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Unnamed tensors go in order to the inputs that are left, if there is one for each.
fn name_the_unnamed(tensors: &mut [(String, Tensor)], ports: &[Port]) -> Result<()> {
    let declared: HashSet<_> = ports.iter().map(|port| &port.name).collect();
    for (name, _) in tensors.iter_mut() {
        if is_numbered(name) && !declared.contains(name) {
            name.clear();
        }
    }
    let named: HashSet<_> = tensors.iter().map(|(name, _)| name).collect();
    let is_left = |port: &&Port| !port.optional && !named.contains(&port.name);
    let left = ports.iter().filter(is_left).map(|port| &port.name).collect_vec();
    let unnamed = tensors.iter_mut().map(|fed| &mut fed.0).filter(|name| name.is_empty());
    let unnamed = unnamed.collect_vec();
    if !unnamed.is_empty() && unnamed.len() != left.len() {
        Err(format!(
            "expected a tensor for each of the inputs {left:?}, found {} with no name; \
             use --input NAME=FILE",
            unnamed.len()
        ))?;
    }
    unnamed.into_iter().zip(left).for_each(|(name, port)| name.clone_from(port));
    Ok(())
}

/// Converts floats to floats and whole numbers to whole numbers, if the new type has the range.
/// Anything else is left for the model to refuse.
fn convert(name: &str, wanted: DType, tensor: Tensor) -> Result<Tensor> {
    let found = tensor.dtype();
    if found == wanted || found.is_float() != wanted.is_float() {
        return Ok(tensor);
    }
    let converted = tensor.cast(wanted);
    let mut pairs = tensor.to_f64().into_iter().zip(converted.to_f64());
    let in_range = match wanted.is_float() {
        true => pairs.all(|(old, new)| old.is_finite() == new.is_finite()),
        // Going there and back keeps the bits of a number whose sign was lost.
        false => pairs.all(|(old, new)| old == new) && converted.cast(found) == tensor,
    };
    if !in_range {
        Err(format!("input {name:?}: expected {wanted}, found {found} with values beyond it"))?;
    }
    notice(format_args!("input {name:?}: converted from {found} to {wanted}"));
    Ok(converted)
}
