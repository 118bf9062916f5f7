//! Tensors of strings. Only a classifier's labels are such, so they are only read.

use crate::argument::{Count, Out, Room};
use crate::session::nth;
use crate::status::{Result, invalid};
use crate::value::Value;

pub struct Strings {
    pub shape: Vec<usize>,
    pub items: Vec<String>,
}

fn items(value: &Value) -> Result<&[String]> {
    match value {
        Value::Strings(strings) => Ok(&strings.items),
        _ => Err(invalid!("expected strings, found {value}")),
    }
}

pub fn GetStringTensorDataLength(value: &Value, out: Out<usize>) -> Result {
    out.set(items(value)?.iter().map(String::len).sum())
}

pub fn GetStringTensorContent(
    value: &Value,
    text: Room<u8>,
    len: Count,
    offsets: Room<usize>,
    count: Count,
) -> Result {
    let items = items(value)?;
    let starts = items.iter().scan(0, |end, item| Some(std::mem::replace(end, *end + item.len())));
    offsets.fill(count, &starts.collect::<Vec<_>>())?;
    text.fill(len, items.concat().as_bytes())
}

pub fn GetStringTensorElementLength(value: &Value, index: usize, out: Out<usize>) -> Result {
    out.set(nth(items(value)?, index)?.len())
}

pub fn GetStringTensorElement(value: &Value, len: Count, index: usize, text: Room<u8>) -> Result {
    text.fill(len, nth(items(value)?, index)?.as_bytes())
}
