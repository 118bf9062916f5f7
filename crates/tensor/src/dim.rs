//! Symbolic dimensions: integer polynomials over symbols, kept in a normal form so that equal
//! sizes are usually equal expressions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

/// Expressions with more parts than this become [`Dim::Overflow`].
const LARGEST_EXPRESSION: usize = 4096;

/// A product of sums is multiplied out only up to this many parts.
const LARGEST_EXPANSION: usize = 512;

/// An integer that is known only at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    /// What identifies it.
    pub name: Arc<str>,
    /// Whether it may be any `i64`; otherwise it is a size, in `0..=Symbol::LARGEST_SIZE`.
    pub signed: bool,
}

impl Symbol {
    /// No axis is longer. Exporters write this or more to mean "to the end".
    pub const LARGEST_SIZE: i64 = i32::MAX as i64;

    /// A symbol for the length of an axis.
    pub fn size(name: &str) -> Self {
        Self { name: name.into(), signed: false }
    }

    /// A symbol for any integer.
    pub fn signed(name: &str) -> Self {
        Self { name: name.into(), signed: true }
    }
}

/// A factor that does not multiply out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Symbol(Symbol),
    /// Rounds down; a divisor of 0 gives 0.
    Div(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// The size that two sizes broadcast to: the second where the first is 1.
    Broadcast(Dim, Dim),
}

type Terms = BTreeMap<Vec<Atom>, i128>;

/// A sum of products of atoms, none with a coefficient of 0.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Polynomial {
    terms: Terms,
    parts: usize,
    bounds: (i128, i128),
}

/// A constant, or an expression over [`Symbol`]s. It has no order of its own: see
/// [`bounds`](Self::bounds).
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dim {
    Const(i64),
    Expr(Arc<Polynomial>),
    /// Too large to represent. It spreads through arithmetic and has no value.
    Overflow,
}

impl Dim {
    pub const ZERO: Dim = Dim::Const(0);
    pub const ONE: Dim = Dim::Const(1);

    pub fn as_const(&self) -> Option<i64> {
        if let Self::Const(value) = self { Some(*value) } else { None }
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.as_const()?.try_into().ok()
    }

    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Atom::Symbol(symbol) = self.as_atom()? { Some(symbol) } else { None }
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        let Self::Expr(polynomial) = self else { return None };
        match polynomial.terms.first_key_value()? {
            (atoms, 1) if polynomial.terms.len() == 1 && atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    /// The least and the greatest value that it can have.
    pub fn bounds(&self) -> (i128, i128) {
        match self {
            Self::Const(value) => ((*value).into(), (*value).into()),
            Self::Expr(polynomial) => polynomial.bounds,
            Self::Overflow => (i128::MIN, i128::MAX),
        }
    }

    /// Whether `self <= other` is certain.
    pub fn never_exceeds(&self, other: &Dim) -> bool {
        if self.bounds().1 <= other.bounds().0 || (other - self).bounds().0 >= 0 {
            return true;
        }
        match (self.as_atom(), other.as_atom()) {
            (Some(Atom::Min(a, b)), _) => a.never_exceeds(other) || b.never_exceeds(other),
            (_, Some(Atom::Max(a, b))) => self.never_exceeds(a) || self.never_exceeds(b),
            _ => false,
        }
    }

    pub fn minimum(&self, other: &Dim) -> Dim {
        match () {
            () if self.never_exceeds(other) => self.clone(),
            () if other.never_exceeds(self) => other.clone(),
            () => Atom::Min(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    pub fn maximum(&self, other: &Dim) -> Dim {
        match () {
            () if self.never_exceeds(other) => other.clone(),
            () if other.never_exceeds(self) => self.clone(),
            () => Atom::Max(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    /// The size that the two broadcast to, provided that they do.
    pub fn broadcast(&self, other: &Dim) -> Dim {
        match () {
            () if self.absorbs(other) => self.clone(),
            () if other.absorbs(self) => other.clone(),
            () => Atom::Broadcast(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    /// Whether broadcasting with `other` gives `self` whenever it succeeds.
    fn absorbs(&self, other: &Dim) -> bool {
        let (low, high) = self.bounds();
        if self == other || *other == Dim::ONE || low > 1 || high < 1 {
            return true;
        }
        // min(n, c) with c >= 1 is 1 wherever n is.
        let clamps = |a: &Dim, b: &Dim| self.absorbs(a) && b.bounds().0 >= 1;
        matches!(other.as_atom(), Some(Atom::Min(a, b)) if clamps(a, b) || clamps(b, a))
            || matches!(self.as_atom(), Some(Atom::Broadcast(a, b)) if a.absorbs(other) || b.absorbs(other))
    }

    /// The quotient, where `divisor` divides this as a polynomial.
    pub fn div_exact(&self, divisor: &Dim) -> Option<Dim> {
        let by = divisor.terms()?;
        let degree = |term: &(&Vec<Atom>, &i128)| (term.0.len(), term.0.clone());
        let (lead_atoms, lead) = by.iter().max_by_key(degree)?;
        let (mut quotient, mut rest) = (Dim::ZERO, self.clone());
        while rest != Dim::ZERO {
            let terms = rest.terms()?;
            let (atoms, coefficient) = terms.iter().max_by_key(degree)?;
            let mut atoms = atoms.clone();
            for atom in lead_atoms {
                atoms.remove(atoms.iter().position(|other| other == atom)?);
            }
            if coefficient.checked_rem(*lead)? != 0 || quotient == Dim::Overflow {
                return None;
            }
            let term = Dim::from_terms([(atoms, coefficient / lead)].into());
            (quotient, rest) = (quotient + &term, rest - term.multiplied_out(divisor)?);
        }
        Some(quotient)
    }

    /// Division that rounds down; a divisor of 0 gives 0.
    pub fn div_floor(&self, divisor: &Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.as_const(), divisor.as_const()) {
            return floor_div(a.into(), b.into()).into_dim();
        }
        if let Some(quotient) = self.div_exact(divisor) {
            return quotient;
        }
        let (Some(terms), Some(by @ 1..)) = (self.terms(), divisor.as_const()) else {
            return Atom::Div(self.clone(), divisor.clone()).into();
        };
        let by = i128::from(by);
        let (mut whole, mut rest) = (Terms::new(), Terms::new());
        for (atoms, coefficient) in terms {
            let quotient = if atoms.is_empty() || coefficient % by == 0 {
                floor_div(coefficient, by)
            } else {
                0
            };
            whole.insert(atoms.clone(), quotient);
            rest.insert(atoms, coefficient - quotient * by);
        }
        let rest = Dim::from_terms(rest);
        let (low, high) = rest.bounds();
        let fraction =
            if low >= 0 && high < by { Dim::ZERO } else { Atom::Div(rest, divisor.clone()).into() };
        Dim::from_terms(whole) + fraction
    }

    /// Division that rounds up; a divisor of 0 gives 0.
    pub fn div_ceil(&self, divisor: &Dim) -> Dim {
        match divisor.bounds().0 > 0 {
            true => (self + divisor - 1).div_floor(divisor),
            false => -(-self).div_floor(divisor),
        }
    }

    /// The value, or `None` where a symbol has none or it does not fit an `i64`.
    pub fn eval(&self, value_of: &impl Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        self.eval_wide(value_of)?.try_into().ok()
    }

    fn eval_wide(&self, value_of: &impl Fn(&Symbol) -> Option<i64>) -> Option<i128> {
        let Self::Expr(polynomial) = self else { return self.as_const().map(i128::from) };
        let eval = |dim: &Dim| dim.eval_wide(value_of);
        polynomial.terms.iter().try_fold(0i128, |sum, (atoms, coefficient)| {
            let product = atoms.iter().try_fold(*coefficient, |product, atom| {
                product.checked_mul(match atom {
                    Atom::Symbol(symbol) => value_of(symbol)?.into(),
                    Atom::Div(a, b) => floor_div(eval(a)?, eval(b)?),
                    Atom::Min(a, b) => eval(a)?.min(eval(b)?),
                    Atom::Max(a, b) => eval(a)?.max(eval(b)?),
                    Atom::Broadcast(a, b) => eval(a).filter(|&a| a != 1).or_else(|| eval(b))?,
                })
            });
            sum.checked_add(product?)
        })
    }

    /// Replaces the symbols for which `replacement` has one.
    pub fn substitute(&self, replacement: &impl Fn(&Symbol) -> Option<Dim>) -> Dim {
        let Self::Expr(polynomial) = self else { return self.clone() };
        let new = |dim: &Dim| dim.substitute(replacement);
        let factor = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => replacement(symbol).unwrap_or_else(|| symbol.clone().into()),
            Atom::Div(a, b) => new(a).div_floor(&new(b)),
            Atom::Min(a, b) => new(a).minimum(&new(b)),
            Atom::Max(a, b) => new(a).maximum(&new(b)),
            Atom::Broadcast(a, b) => new(a).broadcast(&new(b)),
        };
        let term = |(atoms, coefficient): (&Vec<Atom>, &i128)| {
            atoms.iter().map(factor).product::<Dim>() * coefficient.into_dim()
        };
        polynomial.terms.iter().map(term).sum()
    }

    /// The symbols that it mentions.
    pub fn symbols(&self) -> BTreeSet<Symbol> {
        let Self::Expr(polynomial) = self else { return BTreeSet::new() };
        let symbols = polynomial.terms.keys().flatten().flat_map(|atom| match atom {
            Atom::Symbol(symbol) => BTreeSet::from([symbol.clone()]),
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => {
                &a.symbols() | &b.symbols()
            }
        });
        symbols.collect()
    }

    fn terms(&self) -> Option<Terms> {
        match self {
            Self::Const(0) => Some(Terms::new()),
            Self::Const(value) => Some([(Vec::new(), (*value).into())].into()),
            Self::Expr(polynomial) => Some(polynomial.terms.clone()),
            Self::Overflow => None,
        }
    }

    fn from_terms(mut terms: Terms) -> Dim {
        terms.retain(|_, coefficient| *coefficient != 0);
        if terms.keys().all(Vec::is_empty) {
            return terms.values().sum::<i128>().into_dim();
        }
        let parts = terms.keys().flatten().map(Atom::parts).fold(0, usize::saturating_add);
        if parts > LARGEST_EXPRESSION {
            return Dim::Overflow;
        }
        let bounds = terms.iter().fold((0i128, 0i128), |sum, (atoms, &coefficient)| {
            let term = atoms.iter().map(Atom::bounds).fold((coefficient, coefficient), |a, b| {
                let [p, q, r, s] = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)]
                    .map(|(x, y)| x.saturating_mul(y));
                (p.min(q).min(r).min(s), p.max(q).max(r).max(s))
            });
            (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
        });
        Dim::Expr(Arc::new(Polynomial { terms, parts, bounds }))
    }

    /// How large the expression is: its symbols, constants and operations.
    pub fn parts(&self) -> usize {
        match self {
            Self::Const(_) => 1,
            Self::Expr(polynomial) => polynomial.parts,
            Self::Overflow => LARGEST_EXPRESSION,
        }
    }

    /// `self + times * other`, where `times` may be wider than a constant.
    pub fn plus_multiple(&self, times: i128, other: &Dim) -> Option<Dim> {
        if let (&Dim::Const(a), &Dim::Const(b)) = (self, other) {
            return Some(times.checked_mul(b.into())?.checked_add(a.into())?.into_dim());
        }
        let mut terms = self.terms()?;
        for (atoms, coefficient) in other.terms()? {
            let sum = terms.entry(atoms).or_default();
            *sum = sum.checked_add(times.checked_mul(coefficient)?)?;
        }
        Some(Dim::from_terms(terms))
    }

    fn plus(&self, other: &Dim) -> Option<Dim> {
        self.plus_multiple(1, other)
    }

    fn minus(&self, other: &Dim) -> Option<Dim> {
        self.plus_multiple(-1, other)
    }

    fn times(&self, other: &Dim) -> Option<Dim> {
        let (Self::Expr(a), Self::Expr(b)) = (self, other) else {
            return self.multiplied_out(other);
        };
        if a.parts * b.terms.len() + b.parts * a.terms.len() <= LARGEST_EXPANSION {
            return self.multiplied_out(other);
        }
        // A division by 1 serves as brackets.
        let bracketed = |dim: &Dim, sum: &Polynomial| match sum.terms.len() {
            1 => dim.clone(),
            _ => Atom::Div(dim.clone(), Dim::ONE).into(),
        };
        bracketed(self, a).multiplied_out(&bracketed(other, b))
    }

    fn multiplied_out(&self, other: &Dim) -> Option<Dim> {
        match (self, other) {
            (Dim::Const(a), Dim::Const(b)) => return a.checked_mul(*b).map(Dim::Const),
            (Dim::Const(1), dim) | (dim, Dim::Const(1)) => return Some(dim.clone()),
            _ => {}
        }
        let (mut terms, others) = (Terms::new(), other.terms()?);
        for (left, a) in self.terms()? {
            for (right, b) in &others {
                let mut atoms = [left.as_slice(), right].concat();
                atoms.sort();
                let sum = terms.entry(atoms).or_default();
                *sum = sum.checked_add(a.checked_mul(*b)?)?;
            }
        }
        Some(Dim::from_terms(terms))
    }
}

impl Atom {
    fn parts(&self) -> usize {
        match self {
            Self::Symbol(_) => 1,
            Self::Div(a, b) | Self::Min(a, b) | Self::Max(a, b) | Self::Broadcast(a, b) => {
                1 + a.parts() + b.parts()
            }
        }
    }

    fn bounds(&self) -> (i128, i128) {
        let (a, b) = match self {
            Self::Symbol(Symbol { signed: true, .. }) => return (i64::MIN.into(), i64::MAX.into()),
            Self::Symbol(_) => return (0, Symbol::LARGEST_SIZE.into()),
            Self::Div(a, b) | Self::Min(a, b) | Self::Max(a, b) | Self::Broadcast(a, b) => {
                (a.bounds(), b.bounds())
            }
        };
        match self {
            Self::Min(..) => (a.0.min(b.0), a.1.min(b.1)),
            Self::Max(..) => (a.0.max(b.0), a.1.max(b.1)),
            Self::Div(..) if b.0 == b.1 && b.0 > 0 => (floor_div(a.0, b.0), floor_div(a.1, b.0)),
            Self::Div(..) if b.0 >= 0 => (a.0.min(0), a.1.max(0)),
            Self::Div(..) => {
                let magnitude = a.0.saturating_abs().max(a.1.saturating_abs());
                (-magnitude, magnitude)
            }
            _ => (a.0.min(b.0), a.1.max(b.1)),
        }
    }
}

fn floor_div(a: i128, b: i128) -> i128 {
    let Some(quotient) = a.checked_div(b) else { return 0 };
    quotient - i128::from(a % b != 0 && (a < 0) != (b < 0))
}

trait IntoDim {
    fn into_dim(self) -> Dim;
}

impl IntoDim for i128 {
    fn into_dim(self) -> Dim {
        self.try_into().map_or(Dim::Overflow, Dim::Const)
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self::Const(value)
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Self {
        Self::Const(value.into())
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Self {
        (value as i128).into_dim()
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        Self::from_terms([(vec![atom], 1)].into())
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Atom::Symbol(symbol).into()
    }
}

macro_rules! operator {
    ($($name:ident $method:ident $checked:ident),*) => {$(
        impl<T: Into<Dim>> $name<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$checked(&other.into()).unwrap_or(Dim::Overflow)
            }
        }

        impl<T: Into<Dim>> $name<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                (&self).$method(other)
            }
        }
    )*};
}

operator!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

impl Neg for Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        -&self
    }
}

impl<T: Into<Dim>> Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(Dim::ZERO, Add::add)
    }
}

impl<T: Into<Dim>> Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, Mul::mul)
    }
}

/// A name that is no identifier is quoted; a signed symbol starts with `$`.
impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = self.name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && self.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        f.write_str(if self.signed { "$" } else { "" })?;
        if plain { f.write_str(&self.name) } else { write!(f, "{:?}", self.name) }
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(symbol) => write!(f, "{symbol}"),
            Self::Div(a, b) => write!(f, "div({a}, {b})"),
            Self::Min(a, b) => write!(f, "min({a}, {b})"),
            Self::Max(a, b) => write!(f, "max({a}, {b})"),
            Self::Broadcast(a, b) => write!(f, "broadcast({a}, {b})"),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let polynomial = match self {
            Self::Const(value) => return write!(f, "{value}"),
            Self::Expr(polynomial) => polynomial,
            Self::Overflow => return f.write_str("overflow"),
        };
        let (constant, rest): (Vec<_>, Vec<_>) =
            polynomial.terms.iter().partition(|(atoms, _)| atoms.is_empty());
        for (index, (atoms, coefficient)) in rest.into_iter().chain(constant).enumerate() {
            let sign = match (*coefficient < 0, index) {
                (true, _) => "-",
                (false, 0) => "",
                (false, _) => "+",
            };
            let magnitude = coefficient.unsigned_abs();
            let number = (magnitude != 1 || atoms.is_empty()).then(|| magnitude.to_string());
            let factors: Vec<_> =
                number.into_iter().chain(atoms.iter().map(Atom::to_string)).collect();
            write!(f, "{sign}{}", factors.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}
