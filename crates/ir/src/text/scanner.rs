//! The words, numbers, lists and sizes of the text form.

use std::str::FromStr;

use pellucid_tensor::{DType, Dim, Symbol};

use crate::Type;

/// How deep graphs and expressions may nest.
const DEEPEST: usize = 48;

/// Text that is not a graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    pub line: usize,
    pub message: String,
}

pub(super) type Parsed<T> = Result<T, ParseError>;

pub(super) struct Scanner<'a> {
    text: &'a str,
    /// What is left, which starts with neither a space nor a comment.
    rest: &'a str,
    depth: usize,
    /// How many more elements `...` may stand for.
    pub spare_elements: usize,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut scanner = Self { text, rest: text, depth: 0, spare_elements: 1 << 22 };
        scanner.advance(0);
        scanner
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n').map_or("", |(_, next)| next).trim_start();
        }
        taken
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn error(&self, message: impl ToString) -> ParseError {
        let read = self.text[..self.text.len() - self.rest.len()].trim_end();
        ParseError { line: read.lines().count().max(1), message: message.to_string() }
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found: String = self.rest.chars().take_while(|&c| c != '\n').take(20).collect();
        self.error(format!("expected {what}, found {found:?}"))
    }

    pub fn sees(&self, token: &str) -> bool {
        let whole = |rest: &str| !(token.ends_with(is_word) && rest.starts_with(is_word));
        self.rest.strip_prefix(token).is_some_and(whole)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.sees(token);
        self.advance(if found { token.len() } else { 0 });
        found
    }

    pub fn expect(&mut self, token: &str) -> Parsed<&mut Self> {
        if self.eat(token) { Ok(self) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// What follows `token`, if that comes next.
    pub fn after<T>(
        &mut self,
        token: &str,
        item: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.eat(token).then(|| item(self)).transpose()
    }

    /// The longest run of these characters, if it means something.
    fn token<T>(
        &mut self,
        what: &str,
        belongs: impl Fn(char) -> bool,
        meaning: impl FnOnce(&'a str) -> Option<T>,
    ) -> Parsed<T> {
        let len = self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len());
        let value = meaning(&self.rest[..len]).filter(|_| len > 0);
        let value = value.ok_or_else(|| self.expected(what))?;
        self.advance(len);
        Ok(value)
    }

    pub fn word<T>(&mut self, what: &str, meaning: impl FnOnce(&'a str) -> Option<T>) -> Parsed<T> {
        self.token(what, is_word, meaning)
    }

    pub fn literal<T: FromStr>(&mut self) -> Parsed<T> {
        let what = std::any::type_name::<T>();
        self.token(what, |c| is_word(c) || "+-.".contains(c), |text| text.parse().ok())
    }

    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect("[")?.items("]", item)
    }

    /// Items with commas between them, and then `end`.
    pub fn items<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == DEEPEST {
            return Err(self.error(format!("expected at most {DEEPEST} levels of nesting")));
        }
        self.depth += 1;
        let value = inner(self)?;
        self.depth -= 1;
        Ok(value)
    }

    /// A string as `{:?}` prints it.
    pub fn string(&mut self) -> Parsed<String> {
        let (string, rest) = unquote(self.rest).ok_or_else(|| self.expected("a quoted string"))?;
        self.advance(self.rest.len() - rest.len());
        Ok(string)
    }

    pub fn dtype(&mut self) -> Parsed<DType> {
        self.word("a dtype", DType::from_name)
    }

    pub fn ty(&mut self) -> Parsed<Type> {
        Ok(Type::new(self.dtype()?, self.list(Self::dim)?))
    }

    pub fn symbol(&mut self) -> Parsed<Symbol> {
        let signed = self.eat("$");
        let name = match self.sees("\"") {
            true => self.string()?.into(),
            false => self.word("a size", Some)?.into(),
        };
        Ok(Symbol { name, signed })
    }

    pub fn dim(&mut self) -> Parsed<Dim> {
        let mut sum = Dim::ZERO;
        loop {
            let (coefficient, mut term) = self.factor()?;
            while self.eat("*") {
                let (times, factor) = self.factor()?;
                term = term * Dim::ZERO.plus_multiple(times, &factor).unwrap_or(Dim::Overflow);
            }
            sum = sum.plus_multiple(coefficient, &term).unwrap_or(Dim::Overflow);
            if sum == Dim::Overflow {
                return Err(self.error("expected a size that can be represented"));
            }
            if !self.sees("-") && !self.eat("+") {
                return Ok(sum);
            }
        }
    }

    /// A coefficient, which may pass 64 bits, and what it multiplies.
    fn factor(&mut self) -> Parsed<(i128, Dim)> {
        let sign = if self.eat("-") { -1 } else { 1 };
        if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            let magnitude = self.word("a 128-bit integer", |digits| digits.parse::<i128>().ok())?;
            return Ok((sign * magnitude, Dim::ONE));
        }
        let symbol = self.symbol()?;
        let function = match &*symbol.name {
            "div" if self.eat("(") => Dim::div_floor,
            "min" if self.eat("(") => Dim::minimum,
            "max" if self.eat("(") => Dim::maximum,
            "broadcast" if self.eat("(") => Dim::broadcast,
            _ => return Ok((sign, symbol.into())),
        };
        let (a, b) = self.nested(Self::pair)?;
        Ok((sign, function(&a, &b)))
    }

    /// Two sizes and the closing parenthesis.
    pub fn pair(&mut self) -> Parsed<(Dim, Dim)> {
        let pair = (self.dim()?, self.expect(",")?.dim()?);
        self.expect(")")?;
        Ok(pair)
    }
}

/// The string that `text` starts with, and what follows it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut chars = text.strip_prefix('"')?.chars();
    let mut string = String::new();
    loop {
        string.push(match chars.next()? {
            '"' => return Some((string, chars.as_str())),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                '0' => '\0',
                'u' => {
                    let (digits, rest) = chars.as_str().strip_prefix('{')?.split_once('}')?;
                    chars = rest.chars();
                    char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
                }
                other => other,
            },
            other => other,
        });
    }
}
