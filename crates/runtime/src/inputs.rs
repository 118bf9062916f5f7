//! What a model's inputs must be, and how much of them a plan is specialized on.

use itertools::Itertools;
use pellucid_ir::Type;
use pellucid_lower::Binding;
use pellucid_source::{Declared, LimitError, Limits, Model, Port};
use pellucid_tensor::{DType, Dim, Symbol, TensorView};
use rustc_hash::FxHashMap;

use crate::error::Error;

/// What is fed to one input.
#[derive(Clone, Copy)]
pub(crate) struct Argument<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    /// `None` for a cache that grows in place, whose elements are not dense.
    pub view: Option<TensorView<'a>>,
}

impl<'a> From<TensorView<'a>> for Argument<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self { dtype: view.dtype(), shape: view.shape(), view: Some(view) }
    }
}

/// By position among the model's inputs. `None` leaves an input its default.
pub(crate) type Arguments<'a> = [Option<Argument<'a>>];

/// The declared types of the inputs, with fixed dimensions filled in. Each size is a constant or
/// a bare symbol.
pub(crate) fn declared(model: &Model, dims: &[(String, usize)]) -> Result<Vec<Declared>, Error> {
    let shapes = model.graph.inputs.iter().filter_map(|port| port.declared.shape.as_ref());
    let names =
        shapes.flatten().flat_map(Dim::symbols).map(|symbol| symbol.name).unique().collect_vec();
    if let Some((name, _)) =
        dims.iter().find(|(name, _)| !names.iter().any(|known| **known == **name))
    {
        let message = format!("expected one of the model's dimensions {names:?}, found {name:?}");
        return Err(Error::setting("dim", message));
    }
    let fixed = |symbol: &Symbol| {
        dims.iter().rfind(|(name, _)| **name == *symbol.name).map(|dim| dim.1.into())
    };
    let resolve = |dim: &Dim| match dim.substitute(&fixed) {
        dim if dim.as_usize().is_some() || dim.as_symbol().is_some() => dim,
        dim => Symbol::size(&dim.to_string()).into(),
    };
    let declare = |Port { declared, .. }: &Port| Declared {
        dtype: declared.dtype,
        shape: declared.shape.as_ref().map(|shape| shape.iter().map(resolve).collect()),
    };
    Ok(model.graph.inputs.iter().map(declare).collect())
}

/// Holds inputs, by position, to the types that the model declares.
pub fn check_inputs(
    model: &Model,
    inputs: &[Option<TensorView<'_>>],
    limits: &Limits,
) -> Result<(), Error> {
    let arguments = inputs.iter().map(|view| view.map(Argument::from)).collect_vec();
    check(model, &declared(model, &[])?, &arguments, limits)
}

pub(crate) fn check(
    model: &Model,
    declared: &[Declared],
    arguments: &Arguments<'_>,
    limits: &Limits,
) -> Result<(), Error> {
    for ((port, declared), argument) in model.graph.inputs.iter().zip(declared).zip(arguments) {
        let Some(Argument { dtype, shape, .. }) = *argument else {
            if port.default.is_none() {
                return Err(mismatch(port, describe(declared), "nothing".into()));
            }
            continue;
        };
        LimitError::check("rank", limits.rank, shape.len())?;
        let fits = |(dim, &len): (&Dim, &usize)| match dim.as_usize() {
            Some(fixed) => fixed == len,
            None => len <= Symbol::LARGEST_SIZE as usize,
        };
        let shaped =
            |dims: &Vec<Dim>| dims.len() == shape.len() && dims.iter().zip(shape).all(fits);
        if declared.dtype.is_some_and(|own| own != dtype)
            || !declared.shape.as_ref().is_none_or(shaped)
        {
            return Err(mismatch(port, describe(declared), format!("{dtype}{shape:?}")));
        }
    }
    if model.ties_named_sizes { check_symbols(model, declared, arguments) } else { Ok(()) }
}

fn check_symbols(
    model: &Model,
    declared: &[Declared],
    arguments: &Arguments<'_>,
) -> Result<(), Error> {
    let mut seen = FxHashMap::default();
    for ((port, declared), argument) in model.graph.inputs.iter().zip(declared).zip(arguments) {
        let (Some(dims), Some(Argument { dtype, shape, .. })) = (&declared.shape, argument) else {
            continue;
        };
        for (dim, len) in dims.iter().zip(*shape).filter(|(dim, _)| dim.as_symbol().is_some()) {
            let (first, name) = *seen.entry(dim).or_insert((len, &port.name));
            if first != len {
                let expected =
                    format!("{} with {dim} = {first}, as in {name:?}", describe(declared));
                return Err(mismatch(port, expected, format!("{dtype}{shape:?}")));
            }
        }
    }
    Ok(())
}

fn describe(declared: &Declared) -> String {
    let dtype = declared.dtype.map_or("a tensor", DType::name);
    declared.shape.as_ref().map_or(dtype.into(), |shape| format!("{dtype}{shape:?}"))
}

fn mismatch(port: &Port, expected: String, found: String) -> Error {
    Error::Input { name: port.name.clone(), expected, found }
}

/// How a plan takes each input.
#[derive(Default)]
pub(crate) struct Specialization {
    pub bindings: Vec<Binding>,
    /// Expressions of the inputs' sizes, with the values that the plan is for.
    pub assumed: Vec<(Dim, i64)>,
    /// Expressions of the inputs' sizes that the plan takes not to be negative.
    presumed: Vec<Dim>,
    /// The inputs that were not fed, and so are constants.
    defaults: Vec<bool>,
    ties: Vec<Tie>,
}

/// An input's position, and one of its axes.
type InputAxis = (usize, usize);

/// Two axes that the model gives one name, and whether the plan is for their sizes being equal.
/// Inputs on which they agree never get the slower plan for those on which they do not.
struct Tie {
    axes: [InputAxis; 2],
    equal: bool,
}

fn size_of_axis(arguments: &Arguments<'_>, (input, axis): InputAxis) -> Option<usize> {
    arguments[input]?.shape.get(axis).copied()
}

impl Specialization {
    /// The most general one. Without `arguments`, there is none if a type is not declared in full.
    pub fn general(
        model: &Model,
        declared: &[Declared],
        arguments: Option<&Arguments<'_>>,
    ) -> Option<Self> {
        let mut this = Self::default();
        for (index, (port, declared)) in model.graph.inputs.iter().zip(declared).enumerate() {
            let argument = arguments.and_then(|arguments| arguments[index]);
            let default = port.default.as_ref().filter(|_| argument.is_none());
            let unnamed = |axis| Symbol::size(&format!("input {index} axis {axis}")).into();
            this.defaults.push(default.is_some());
            this.bindings.push(match default {
                Some(default) => Binding::Value(default.clone()),
                None => Binding::Typed(Type {
                    dtype: declared.dtype.or(argument.map(|argument| argument.dtype))?,
                    shape: declared
                        .shape
                        .clone()
                        .or_else(|| Some((0..argument?.shape.len()).map(unnamed).collect()))?,
                }),
            });
        }
        this.untie(arguments);
        Some(this)
    }

    /// Where axes of one name differ in size, gives a symbol of its own to each size that they have.
    fn untie(&mut self, arguments: Option<&Arguments<'_>>) {
        let size = |place| size_of_axis(arguments?, place);
        // For each name, the first axis of each size, and its symbol.
        let mut firsts = FxHashMap::<Dim, Vec<(InputAxis, Dim)>>::default();
        for (input, binding) in self.bindings.iter_mut().enumerate() {
            let Binding::Typed(ty) = binding else { continue };
            for (axis, dim) in ty.shape.iter_mut().enumerate() {
                let Some(name) = dim.as_symbol().map(|symbol| symbol.name.clone()) else {
                    continue;
                };
                let (place, firsts) = ((input, axis), firsts.entry(dim.clone()).or_default());
                let tie = |first: InputAxis, equal| Tie { axes: [first, place], equal };
                if let Some((first, symbol)) =
                    firsts.iter().find(|(at, _)| size(*at) == size(place))
                {
                    self.ties.push(tie(*first, true));
                    *dim = symbol.clone();
                    continue;
                }
                self.ties.extend(firsts.iter().map(|&(first, _)| tie(first, false)));
                if !firsts.is_empty() {
                    *dim = Symbol::size(&format!("{name} of input {input} axis {axis}")).into();
                }
                firsts.push((place, dim.clone()));
            }
        }
    }

    /// Fixes the values of some inputs and the sizes of others. Returns whether that was news.
    pub fn narrow(
        &mut self,
        values: &[usize],
        shapes: &[usize],
        arguments: &Arguments<'_>,
    ) -> bool {
        let (mut sizes, mut narrowed) = (FxHashMap::default(), false);
        for &index in values.iter().chain(shapes) {
            let (Binding::Typed(ty), Some(argument)) = (&self.bindings[index], arguments[index])
            else {
                continue;
            };
            let symbols = ty.shape.iter().zip(argument.shape);
            sizes.extend(
                symbols.filter_map(|(dim, &len)| Some((dim.as_symbol()?.clone(), Dim::from(len)))),
            );
            if let Some(view) = argument.view.filter(|_| values.contains(&index)) {
                self.bindings[index] = Binding::Value(view.to_tensor());
                narrowed = true;
            }
        }
        for (dim, _) in &mut self.assumed {
            *dim = dim.substitute(&|symbol| sizes.get(symbol).cloned());
        }
        for binding in &mut self.bindings {
            if let Binding::Typed(ty) = binding {
                ty.shape
                    .iter_mut()
                    .for_each(|dim| *dim = dim.substitute(&|symbol| sizes.get(symbol).cloned()));
            }
        }
        narrowed || !sizes.is_empty()
    }

    /// Assumes the value that an expression has for these inputs. Returns whether it has one.
    pub fn assume(&mut self, dim: &Dim, arguments: &Arguments<'_>) -> bool {
        let value = self.evaluate(dim, arguments);
        self.assumed.extend(value.map(|value| (dim.clone(), value)));
        value.is_some()
    }

    /// Takes note of what a lowering presumed, and says whether that holds for these inputs. Where
    /// it does not, their values are assumed, for the next lowering.
    pub fn presume(&mut self, presumed: Vec<Dim>, arguments: Option<&Arguments<'_>>) -> bool {
        let refuted = presumed.iter().filter_map(|dim| {
            let value = self.evaluate(dim, arguments?)?;
            (value < 0).then(|| (dim.clone(), value))
        });
        let refuted = refuted.collect_vec();
        let holds = refuted.is_empty();
        self.assumed.extend(refuted);
        self.presumed = presumed;
        holds
    }

    fn evaluate(&self, dim: &Dim, arguments: &Arguments<'_>) -> Option<i64> {
        dim.eval(&|symbol| {
            self.bindings.iter().zip(arguments).find_map(|pair| {
                let (Binding::Typed(ty), Some(argument)) = pair else { return None };
                let axis = ty.shape.iter().position(|dim| dim.as_symbol() == Some(symbol))?;
                (*argument.shape.get(axis)?).try_into().ok()
            })
        })
    }

    pub fn admits(&self, arguments: &Arguments<'_>) -> bool {
        let is_kept = |&Tie { axes: [a, b], equal }: &Tie| {
            (size_of_axis(arguments, a) == size_of_axis(arguments, b)) == equal
        };
        let value = |dim| self.evaluate(dim, arguments);
        if !self.ties.iter().all(is_kept)
            || self.assumed.iter().any(|(dim, assumed)| value(dim) != Some(*assumed))
            || self.presumed.iter().any(|dim| value(dim).is_some_and(i64::is_negative))
        {
            return false;
        }
        let mut inputs = self.bindings.iter().zip(&self.defaults).zip(arguments);
        inputs.all(|((binding, &default), argument)| match (binding, argument) {
            (_, None) => default,
            (Binding::Value(value), Some(argument)) => {
                !default && argument.view == Some(value.view())
            }
            (Binding::Typed(ty), Some(argument)) => {
                let fits = |(dim, &len): (&Dim, _)| dim.as_usize().is_none_or(|fixed| fixed == len);
                (ty.dtype, ty.rank()) == (argument.dtype, argument.shape.len())
                    && ty.shape.iter().zip(argument.shape).all(fits)
            }
        })
    }

    /// Whether it is what [`general`](Self::general) gives without arguments.
    pub fn same_as(&self, other: &Self) -> bool {
        let same = |pair: (&Binding, &Binding)| match pair {
            (Binding::Typed(a), Binding::Typed(b)) => a == b,
            _ => true,
        };
        let fixed = |this: &Self| {
            this.bindings.iter().map(|b| matches!(b, Binding::Value(_))).collect_vec()
        };
        self.defaults == other.defaults
            && self.assumed == other.assumed
            && fixed(self) == fixed(other)
            && self.bindings.iter().zip(&other.bindings).all(same)
    }

    /// The model's inputs that the core graph has, in order.
    pub fn typed(&self) -> impl Iterator<Item = usize> {
        self.bindings.iter().positions(|binding| matches!(binding, Binding::Typed(_)))
    }
}
