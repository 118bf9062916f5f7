//! The inputs that a program was exported for. Tracing followed one path through the module, so
//! for other inputs the program would be wrong.

use std::collections::HashMap;

use crate::emit::Emitter;
use crate::error::{Result, unsupported};
use crate::python::{Names, evaluate};
use crate::schema::Program;
use crate::sympy;
use crate::value::{Int, Value};

/// PyTorch traces as if no dynamic size were 0 or 1, but then admits those.
const TRACED_LEAST: i64 = 2;

struct Inputs<'a, 'i> {
    /// Each of the user's inputs by its name, constant ones too.
    inputs: &'i [(&'a str, Value<'a>)],
    /// Each symbol's value, and what to call it.
    symbols: HashMap<String, (Int<'a>, String)>,
    emitter: &'a Emitter,
}

/// Emits an assertion for each range constraint and guard.
pub(crate) fn check<'a>(
    emitter: &'a Emitter,
    program: &Program,
    inputs: &[(&'a str, Value<'a>)],
) -> Result<()> {
    let mut known = Inputs { inputs, symbols: HashMap::new(), emitter };
    known.solve();
    for (text, range) in &program.range_constraints {
        // The other symbols come from data, and the program asserts their ranges itself.
        let found = known.symbols.get(text).cloned();
        let found =
            found.or_else(|| Some((evaluate(emitter, text, &known)?.to_int(), text.clone())));
        if let Some((value, what)) = found {
            let least = range.min_val.filter(|&least| least > TRACED_LEAST);
            emitter.assert_within(&what.escape_debug().to_string(), value, least, range.max_val);
        }
    }
    // Tensors are always row-major here, and no value depends on how PyTorch's were laid out.
    let of_layout =
        |guard: &str| [".stride()", ".storage_offset()"].iter().any(|call| guard.contains(call));
    for guard in program.guards_code.iter().filter(|guard| !of_layout(guard)) {
        let holds = evaluate(emitter, guard, &known)
            .ok_or_else(|| unsupported!("it has the guard {guard:?}"))?;
        emitter.assert(&format!("the guard {guard:?}"), holds);
        emitter.charge(0)?;
    }
    Ok(())
}

impl<'a> Inputs<'a, '_> {
    /// Gives the symbols their values, and asserts that every size is what they make it.
    fn solve(&mut self) {
        let mut sizes = Vec::new();
        for &(name, x) in self.inputs {
            for (axis, size) in x.meta.iter().flat_map(|meta| &meta.sizes).enumerate() {
                sizes.extend(
                    sympy::linear(size)
                        .map(|form| (format!("{name}.size()[{axis}]"), x, axis, size, form)),
                );
            }
        }
        // A size that is a bare symbol says most plainly what that is.
        sizes.sort_by_key(|(.., (_, factor, offset))| (*factor, *offset) != (1, 0));
        for (what, x, axis, size, (symbol, factor, offset)) in sizes {
            if (factor, offset) == (1, 0) {
                // Sizes with one name are refused as inputs if they differ.
                self.symbols.entry(symbol).or_insert_with(|| (x.size(axis), what));
                continue;
            }
            let solved = || ((x.size(axis) - offset) / factor, symbol.clone());
            let (value, _) = *self.symbols.entry(symbol.clone()).or_insert_with(solved);
            let guard = format!("{what} == {}", sympy::size(size));
            let holds = self.emitter.int(value * factor + offset).eq(x.size(axis));
            self.emitter.assert(&format!("the guard {guard:?}"), holds);
        }
    }
}

impl<'a> Names<'a> for Inputs<'a, '_> {
    fn symbol(&self, name: &str) -> Option<Value<'a>> {
        self.symbols.get(name).map(|&(value, _)| self.emitter.int(value))
    }

    /// PyTorch names an input by joining its path, without the name of any `**kwargs`.
    fn input(&self, path: &[&str]) -> Option<Value<'a>> {
        if let ["flat_args", position] = path {
            return Some(self.inputs.get(position.parse::<usize>().ok()?)?.1);
        }
        let named = |path: &[&str]| {
            let name = path
                .join("_")
                .to_lowercase()
                .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            self.inputs.iter().find(|input| input.0 == name).map(|input| input.1)
        };
        named(path).or_else(|| named(path.get(1..)?))
    }
}
