//! The notation of `cases.txt`.

use pellucid_source::{Attribute, Handle, Node, ValueId};
use pellucid_tensor::{DType, Tensor};

/// `i64[2,1] 3 4`; without a dtype it is `f32`, and without a shape a vector. `[2,3] ~`
/// has scattered quarters from -2 to 2, or in an integer dtype the numbers from 0 to 16.
pub fn tensor(text: &str) -> Tensor {
    let mut words: Vec<_> = text.split_whitespace().collect();
    let (name, sizes) = words[0].split_once('[').map_or((words[0], None), |(n, s)| (n, Some(s)));
    let dtype = DType::from_name(name);
    if dtype.is_some() || sizes.is_some() {
        words.remove(0);
    }
    let dtype = dtype.unwrap_or(DType::F32);
    let shape = sizes.map_or(vec![words.len()], |sizes| list(sizes.trim_end_matches(']')));
    let scattered = (0..shape.iter().product()).map(|i: usize| (i * i * 5 + i * 7 + i / 17) % 17);
    let elements = match dtype.is_float() {
        true if words == ["~"] => Tensor::vector(scattered.map(|n| n as f64 / 4.0 - 2.0).collect()),
        false if words == ["~"] => Tensor::vector(scattered.map(|n| n as i64).collect()),
        true => Tensor::vector(list::<f64>(&words.join(","))),
        false => Tensor::vector(list::<i128>(&words.join(",")).iter().map(|&n| n as i64).collect()),
    };
    elements.cast(dtype).reshape(&shape).expect(text)
}

fn list<T: std::str::FromStr>(text: &str) -> Vec<T> {
    text.split_terminator(',').map(|word| word.parse().ok().expect(text)).collect()
}

/// `f64:1,2` is a tensor.
fn attribute(text: &str) -> Attribute {
    if text.split_once(':').is_some_and(|(dtype, _)| DType::from_name(dtype).is_some()) {
        return tensor(&text.replace([':', ','], " ")).into();
    }
    match text.strip_prefix('[').map(|rest| rest.trim_end_matches(']')) {
        Some(items) if items.starts_with(char::is_alphabetic) => Attribute::Strings(list(items)),
        Some(items) if items.contains('.') => Attribute::Floats(list(items)),
        Some(items) => Attribute::Ints(list(items)),
        None => {
            let number = text.parse().map(Attribute::Int).or(text.parse().map(Attribute::Float));
            number.unwrap_or(text.into())
        }
    }
}

/// `Softmax@11 axis=0` or `com.microsoft.Gelu`. The opset is 29, or 1 in another domain, unless it
/// is given.
pub fn node(text: &str, inputs: &[ValueId], outputs: &[ValueId]) -> Node {
    let mut words = text.split_whitespace();
    let op = words.next().unwrap();
    let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
    let (op, opset) =
        op.split_once('@').unwrap_or((op, if domain.is_empty() { "29" } else { "1" }));
    let mut node = Node::new(Handle(1), op, opset.parse().unwrap(), inputs, outputs);
    node.domain = domain.to_owned();
    let attributes = words.map(|word| word.split_once('=').unwrap());
    node.attributes.0.extend(attributes.map(|(name, value)| (name.to_owned(), attribute(value))));
    node
}

#[derive(Clone, Debug)]
pub struct Case {
    pub line: &'static str,
    pub node: Node,
    pub inputs: Vec<Option<Tensor>>,
    /// The outputs, or a part of the error's message.
    pub expected: Result<Vec<Tensor>, &'static str>,
}

pub fn cases() -> impl Iterator<Item = Case> {
    parse(include_str!("cases.txt")).chain(parse(include_str!("onnxruntime.txt")))
}

/// An output `?` is wanted, but not spelled out.
pub fn parse(table: &'static str) -> impl Iterator<Item = Case> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let (given, result) = line.split_once(" => ").expect(line);
        let expected = match result.strip_prefix("! ") {
            Some(message) => Err(message),
            None => Ok(result.split(" | ").filter(|&text| text != "?").map(tensor).collect()),
        };
        let outputs = vec![ValueId(0); result.split(" | ").count()];
        let mut parts = given.split(" | ");
        let node = node(parts.next().unwrap(), &[], &outputs);
        let inputs = parts.map(|text| (text != "_").then(|| tensor(text))).collect();
        Case { line, node, inputs, expected }
    })
}
