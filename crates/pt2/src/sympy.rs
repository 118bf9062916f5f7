//! Dynamic sizes, which an archive holds as sympy's `srepr` text.

use pellucid_tensor::{Dim, Symbol};

use crate::schema::SymInt;

/// Longer text, which also bounds how deeply it nests, is not parsed.
const LONGEST_TEXT: usize = 1024;

/// A size of an input or an output. A derived one becomes a symbol with a name such as `2*s0+1`,
/// since the program never needs to solve it: it asks tensors for their sizes.
pub(crate) fn size(size: &SymInt) -> Dim {
    let text = match size {
        SymInt::AsInt(size) => return (*size).into(),
        SymInt::AsExpr { expr_str, .. } => expr_str,
    };
    match (text.len() <= LONGEST_TEXT).then(|| polynomial(text)).flatten() {
        Some((dim @ Dim::Const(0..), "")) => dim,
        Some((dim @ Dim::Expr(_), "")) => Symbol::size(&dim.to_string()).into(),
        _ => Symbol::size(text).into(),
    }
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
