//! Spells out the Python expressions in which an archive states its guards.

use pellucid_tensor::DType;

use crate::aten::logarithm;
use crate::emit::Emitter;
use crate::value::Value;

/// Expressions that nest more deeply are not read.
const DEEPEST: usize = 64;

/// Binary operators by how tightly they bind. A longer one comes before any that it starts with.
const OPERATORS: &[(&str, u8)] = &[
    ("or ", 1),
    ("and ", 2),
    ("<<", 8),
    (">>", 8),
    ("==", 4),
    ("!=", 4),
    ("<=", 4),
    (">=", 4),
    ("<", 4),
    (">", 4),
    ("|", 5),
    ("^", 6),
    ("&", 7),
    ("+", 9),
    ("-", 9),
    ("**", POWER),
    ("//", 10),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];
const NOT: u8 = 3;
const SIGN: u8 = 11;
const POWER: u8 = 12;

/// What the names in an expression stand for.
pub(crate) trait Names<'a> {
    fn symbol(&self, name: &str) -> Option<Value<'a>>;

    /// The input at the end of such a path as `L['x'][0].key`.
    fn input(&self, path: &[&str]) -> Option<Value<'a>>;
}

/// `None` if it has a name or a syntax that is not known.
pub(crate) fn evaluate<'a>(
    emitter: &'a Emitter,
    text: &str,
    names: &dyn Names<'a>,
) -> Option<Value<'a>> {
    let mut parser = Parser { emitter, names, rest: text, depth: 0 };
    parser.expression().filter(|_| parser.rest.trim().is_empty())
}

struct Parser<'a, 't> {
    emitter: &'a Emitter,
    names: &'t dyn Names<'a>,
    rest: &'t str,
    depth: usize,
}

impl<'a, 't> Parser<'a, 't> {
    fn eat(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(())
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'t str {
        let text = self.rest.trim_start();
        let (taken, rest) =
            text.split_at(text.find(|letter| !belongs(letter)).unwrap_or(text.len()));
        self.rest = rest;
        taken
    }

    fn word(&mut self) -> &'t str {
        self.take_while(|letter| letter.is_alphanumeric() || letter == '_')
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Option<Value<'a>>) -> Option<Value<'a>> {
        self.depth += 1;
        let value = (self.depth <= DEEPEST).then(|| parse(self))?;
        self.depth -= 1;
        value
    }

    fn expression(&mut self) -> Option<Value<'a>> {
        let value = self.above(0)?;
        if self.eat("if ").is_none() {
            return Some(value);
        }
        let condition = self.above(0)?.cast(DType::Bool);
        self.eat("else ")?;
        let [yes, no] = alike(value, self.nested(Self::expression)?);
        Some(condition.choose(yes, no))
    }

    /// An expression whose operators all bind more tightly than this.
    fn above(&mut self, level: u8) -> Option<Value<'a>> {
        let mut left = self.nested(Self::operand)?;
        while let Some(&(operator, own)) =
            OPERATORS.iter().find(|(text, _)| self.rest.trim_start().starts_with(text))
            && own > level
        {
            self.eat(operator)?;
            let right = self.nested(|this| this.above(own.min(POWER - 1)))?;
            left = apply(operator, left, right)?;
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<Value<'a>> {
        if self.eat("not ").is_some() {
            return Some(!self.above(NOT)?.cast(DType::Bool));
        }
        if self.eat("-").is_some() {
            return self.above(SIGN).map(|x| -x.cast(x.dtype.max(DType::I64)));
        }
        if self.eat("(").is_some() {
            return self.expression().filter(|_| self.eat(")").is_some());
        }
        if self.eat("L[").is_some() {
            return self.input();
        }
        if self.rest.trim_start().starts_with(|letter: char| letter.is_ascii_digit()) {
            return self.number();
        }
        let mut name = self.word();
        while self.eat(".").is_some() {
            name = self.word();
        }
        match name {
            _ if self.eat("(").is_some() => self.call(name),
            "True" | "False" => Some(self.emitter.number(i64::from(name == "True"), DType::Bool)),
            "inf" | "nan" => Some(self.emitter.number(name.parse::<f64>().ok()?, DType::F64)),
            _ => self.names.symbol(name),
        }
    }

    fn number(&mut self) -> Option<Value<'a>> {
        let start = self.rest.trim_start();
        if self.take_while(|letter| letter.is_ascii_digit() || ".e".contains(letter)).ends_with('e')
        {
            self.eat("-").or_else(|| self.eat("+"));
            self.word();
        }
        let text = &start[..start.len() - self.rest.len()];
        Some(match text.parse::<i64>() {
            Ok(int) => self.emitter.int(int),
            Err(_) => self.emitter.number(text.parse::<f64>().ok()?, DType::F64),
        })
    }

    /// The rest of `L['x'][0].size()[1]`, or of an input that is a number.
    fn input(&mut self) -> Option<Value<'a>> {
        let mut path = vec![self.key()?];
        loop {
            if self.eat(".size()[").is_some() {
                let (x, axis) = (self.names.input(&path)?, self.key()?.parse().ok()?);
                return (axis < x.rank).then(|| self.emitter.int(x.size(axis)));
            } else if self.eat(".").is_some() {
                path.push(self.word());
            } else if self.eat("[").is_some() {
                path.push(self.key()?);
            } else {
                return self.names.input(&path).filter(|x| x.rank == 0);
            }
        }
    }

    /// What stands before the next closing bracket, without its quotes.
    fn key(&mut self) -> Option<&'t str> {
        let end = if self.eat("'").is_some() { "']" } else { "]" };
        let key;
        (key, self.rest) = self.rest.split_once(end)?;
        Some(key)
    }

    fn call(&mut self, function: &str) -> Option<Value<'a>> {
        let mut arguments = vec![self.expression()?];
        while self.eat(",").is_some() {
            arguments.push(self.expression()?);
        }
        self.eat(")")?;
        Some(match (function, &arguments[..]) {
            ("max" | "sym_max", _) => {
                arguments.into_iter().reduce(|a, b| with_alike(a, b, Value::max))?
            }
            ("min" | "sym_min", _) => {
                arguments.into_iter().reduce(|a, b| with_alike(a, b, Value::min))?
            }
            ("abs", [x]) => x.abs(),
            ("floor", [x]) => x.floor().long(),
            ("ceil", [x]) => x.ceil().long(),
            ("round", [x]) => x.round().long(),
            ("round", [x, digits]) => {
                let power = self.emitter.number(10, DType::F64).pow(*digits);
                (x.double() * power).round() / power
            }
            ("trunc" | "int" | "sym_int" | "cast_symbool_to_symint_guardless", [x]) => x.long(),
            ("float" | "sym_float", [x]) => x.double(),
            ("sqrt" | "_sym_sqrt", [x]) => x.double().sqrt(),
            ("log2", [x]) => logarithm(x.double(), 2.0),
            _ => return None,
        })
    }
}

/// Both as floats if either is one, and otherwise as integers.
fn alike<'a>(a: Value<'a>, b: Value<'a>) -> [Value<'a>; 2] {
    [a, b].map(|x| x.cast(a.dtype.max(b.dtype).max(DType::I64)))
}

fn with_alike<'a>(
    a: Value<'a>,
    b: Value<'a>,
    f: fn(Value<'a>, Value<'a>) -> Value<'a>,
) -> Value<'a> {
    let [a, b] = alike(a, b);
    f(a, b)
}

fn apply<'a>(operator: &str, left: Value<'a>, right: Value<'a>) -> Option<Value<'a>> {
    let [a, b] = alike(left, right);
    Some(match operator {
        "or " => left.cast(DType::Bool) | right,
        "and " => left.cast(DType::Bool) & right,
        "==" => a.eq(b),
        "!=" => a.ne(b),
        "<=" => a.le(b),
        ">=" => a.ge(b),
        "<" => a.lt(b),
        ">" => a.gt(b),
        "|" => a | b,
        "^" => a ^ b,
        "&" => a & b,
        "<<" => a.shift("LEFT", b),
        ">>" => a.shift("RIGHT", b),
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a.double() / b,
        "//" => a.floor_div(b),
        "%" => a.remainder(b),
        "**" => a.pow(b),
        _ => return None,
    })
}
