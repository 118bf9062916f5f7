//! Dynamic sizes, which an archive holds as sympy's `srepr` text.

use pellucid_tensor::{Dim, Symbol};

use crate::schema::SymInt;

/// Longer text, which also bounds how deeply it nests, is not parsed.
const LONGEST_TEXT: usize = 1024;

/// A size of an input or an output. A derived one becomes a symbol with a name such as `2*s0+1`,
/// since the program asks tensors for their sizes, and only its guards need to solve it.
pub(crate) fn size(size: &SymInt) -> Dim {
    match (expression(size), size) {
        (Some(dim @ Dim::Expr(_)), _) => Symbol::size(&dim.to_string()).into(),
        (Some(dim @ Dim::Const(0..)), _) => dim,
        (_, SymInt::AsInt(size)) => (*size).into(),
        (_, SymInt::AsExpr { expr_str, .. }) => Symbol::size(expr_str).into(),
    }
}

/// The symbol, the factor and the offset of a size such as `2*s0+1`. Only those can be an input's.
pub(crate) fn linear(size: &SymInt) -> Option<(String, i64, i64)> {
    let dim = expression(size)?;
    let [symbol] = Vec::from_iter(dim.symbols()).try_into().ok()?;
    let [offset, next] = [0, 1].map(|at| dim.eval(&|_| Some(at)));
    let (offset, factor) = (offset?, next?.checked_sub(offset?)?);
    (factor > 0 && dim == Dim::from(symbol.clone()) * factor + offset)
        .then(|| (symbol.name.to_string(), factor, offset))
}

fn expression(size: &SymInt) -> Option<Dim> {
    let SymInt::AsExpr { expr_str: text, .. } = size else { return None };
    let (dim, rest) = (text.len() <= LONGEST_TEXT).then(|| polynomial(text))??;
    rest.is_empty().then_some(dim)
}

/// The expression at the start of `text`, and what follows it.
fn polynomial(text: &str) -> Option<(Dim, &str)> {
    let (function, mut rest) = text.split_once('(')?;
    let combine = match function {
        "Integer" => {
            let (number, rest) = rest.split_once(')')?;
            return Some((Dim::Const(number.parse().ok()?), rest));
        }
        "Symbol" => {
            let (name, rest) = rest.strip_prefix('\'')?.split_once('\'')?;
            return Some((Symbol::size(name).into(), rest.split_once(')')?.1));
        }
        "Add" => |a: Dim, b: Dim| a + b,
        "Mul" => |a: Dim, b: Dim| a * b,
        _ => return None,
    };
    let mut result;
    (result, rest) = polynomial(rest)?;
    while let Some(next) = rest.strip_prefix(", ") {
        let (operand, after) = polynomial(next)?;
        (result, rest) = (combine(result, operand), after);
    }
    Some((result, rest.strip_prefix(')')?))
}
