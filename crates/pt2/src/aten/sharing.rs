//! Which results share the memory of an argument.

use super::linear::only_rearranges;
use super::prelude::*;
use super::{Kind, Rule, listed};
use crate::call::{Args, Output};

/// How a call's results relate to the memory of one of its arguments, whose position each holds.
/// Where that is a list, each result goes with the tensor at its own position.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    None,
    Same(usize),
    View(usize),
    /// A write could not be followed through it, for this reason.
    Opaque(usize, &'static str),
    Write(usize),
}

impl Sharing {
    pub fn argument(self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Same(at) | Self::View(at) | Self::Opaque(at, _) | Self::Write(at) => Some(at),
        }
    }
}

impl Rule {
    pub fn sharing(self, args: &Args, results: &[Output]) -> Sharing {
        let position = |name| args.iter().position(|arg| arg.0 == name);
        if let Some(out) = position("out").or(self.writes.then_some(0)) {
            return Sharing::Write(out);
        }
        if let ("einsum", [(_, Arg::Text(equation)), ..]) = (self.name, args) {
            return if only_rearranges(equation) { Sharing::View(1) } else { Sharing::None };
        }
        let source = args.first().and_then(|(_, arg)| arg.items().first()?.value());
        let (
            Some(source @ Value { meta: Some(from), .. }),
            Some(result @ Output { meta: Some(to), .. }),
        ) = (source, results.first())
        else {
            return Sharing::None;
        };
        let copies = self.copies || args.iter().any(|arg| matches!(arg, ("copy", Arg::Bool(true))));
        let retyped = (source.dtype, source.complex) != (result.dtype, result.complex);
        match (self.kind, self.name) {
            _ if copies => Sharing::None,
            (_, "view") if retyped => Sharing::Opaque(0, "which is also viewed as another dtype"),
            (_, "real") if retyped => Sharing::View(0),
            (_, name) if source.complex && name.contains("conj") && !name.contains("resolve") => {
                match name.ends_with("physical") {
                    true => Sharing::None,
                    false => Sharing::Opaque(0, "whose conjugate is a view"),
                }
            }
            (_, "resize") if from.example_count() < to.example_count() => Sharing::None,
            (Kind::View | Kind::ViewOfEach, _) => Sharing::View(0),
            // A copy is row-major, and a row-major view can only be of something row-major.
            (Kind::Reshape, _) => match (from.contiguous(), to.contiguous()) {
                (Some(false), Some(true)) => Sharing::None,
                (Some(true), _) | (_, Some(false)) => Sharing::View(0),
                _ => Sharing::Opaque(0, "of which a reshape may be a view or a copy"),
            },
            (Kind::Conversion, _) if !retyped && from.strides == to.strides => Sharing::Same(0),
            // These return their argument where they have nothing to do.
            (_, name) if listed("sum_to_size cartesian_prod", name) && from.sizes == to.sizes => {
                Sharing::Same(0)
            }
            _ => Sharing::None,
        }
    }
}
