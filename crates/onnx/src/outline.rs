//! A file's messages without the data of large tensors, which stays where it is.
//!
//! The decoder needs its input in memory. So the wire format is walked first, and copied with a
//! [`proto::Span`] in the place of each large tensor's data.

use std::ops::Range;

use pellucid_tensor::{SMALLEST_DEFERRED, SharedBytes};
use prost::encoding::{self, WireType};

use crate::proto;

/// The decoder's own bound on messages within each other.
const DEEPEST: usize = 100;
/// The bytes of the file that are looked at together.
const WINDOW: usize = 16 << 10;
/// The bytes of a key and a length, at most.
const LONGEST_HEADER: usize = 20;

/// What is wrong with the file.
type Result<T> = std::result::Result<T, &'static str>;

/// The messages in which weights may lie.
#[derive(Clone, Copy)]
pub(crate) enum Message {
    Model,
    Function,
    Graph,
    Node,
    /// An attribute, whose tensor is a weight only in a `Constant` node. Other operators may read
    /// theirs in the middle of a run.
    Attribute {
        of_constant: bool,
    },
    Tensor,
}

struct Field {
    tag: u32,
    whole: Range<usize>,
    /// What follows the length, in a field that has one.
    body: Range<usize>,
}

pub(crate) fn of(file: &SharedBytes, message: Message) -> Result<Vec<u8>> {
    let window = SharedBytes::new(Vec::<u8>::new());
    Walker { file, window, window_start: 0 }.message(message, 0..file.len(), 0)
}

struct Walker<'a> {
    file: &'a SharedBytes,
    window: SharedBytes,
    window_start: usize,
}

impl Walker<'_> {
    fn message(&mut self, message: Message, range: Range<usize>, depth: usize) -> Result<Vec<u8>> {
        if range.len() < SMALLEST_DEFERRED {
            return Ok(self.read(range)?.to_vec());
        }
        if depth > DEEPEST {
            return Err("recursion limit reached");
        }
        let fields = self.fields(range)?;
        let tagged = |tag| fields.iter().filter(move |field| field.tag == tag);
        // Field 4 is a node's `op_type`, and a tensor's `float_data`, which may come in pieces.
        let of_constant = match (message, tagged(4).next_back()) {
            (Message::Node, Some(op)) => self.read(op.body.clone())? == b"Constant",
            _ => false,
        };
        let floats_are_whole = tagged(4).count() == 1;

        let mut outline = Vec::new();
        for Field { tag, whole, body } in fields {
            let is_large = body.len() >= SMALLEST_DEFERRED;
            let span = proto::Span { start: body.start as u64, len: body.len() as u64 };
            match (message, tag, inner(message, tag, of_constant)) {
                (Message::Tensor, 9, _) if is_large => {
                    encoding::message::encode(proto::RAW_SPAN, &span, &mut outline);
                }
                (Message::Tensor, 4, _) if is_large && floats_are_whole => {
                    encoding::message::encode(proto::FLOAT_SPAN, &span, &mut outline);
                }
                (.., Some(inner)) if is_large => {
                    let inner = self.message(inner, body, depth + 1)?;
                    encoding::bytes::encode(tag, &inner, &mut outline);
                }
                _ => outline.extend_from_slice(self.read(whole)?),
            }
        }
        Ok(outline)
    }

    fn fields(&mut self, Range { mut start, end }: Range<usize>) -> Result<Vec<Field>> {
        let mut fields = Vec::new();
        while start < end {
            let header = self.read(start..end.min(start + LONGEST_HEADER))?;
            let mut rest = header;
            let (tag, wire_type) = encoding::decode_key(&mut rest).or(Err("invalid key"))?;
            let mut varint = || encoding::decode_varint(&mut rest).or(Err("invalid varint"));
            let len = match wire_type {
                WireType::Varint => varint().map(|_| 0)?,
                WireType::LengthDelimited => usize::try_from(varint()?).unwrap_or(usize::MAX),
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                WireType::StartGroup | WireType::EndGroup => return Err("unexpected group"),
            };
            let body = start + header.len() - rest.len();
            if len > end - body {
                return Err("buffer underflow");
            }
            fields.push(Field { tag, whole: start..body + len, body: body..body + len });
            start = body + len;
        }
        Ok(fields)
    }

    fn read(&mut self, range: Range<usize>) -> Result<&[u8]> {
        if range.start < self.window_start || range.end > self.window_start + self.window.len() {
            let end = range.end.max(range.start + WINDOW).min(self.file.len());
            let window = self.file.slice(range.start..end).and_then(|part| part.load().ok());
            (self.window, self.window_start) = (window.ok_or("unreadable")?, range.start);
        }
        Ok(&self.window[range.start - self.window_start..range.end - self.window_start])
    }
}

/// The message in a field, if weights may lie in it. The tags are those of [`proto`].
fn inner(outer: Message, tag: u32, of_constant: bool) -> Option<Message> {
    match (outer, tag) {
        (Message::Model, 7) | (Message::Attribute { .. }, 6) => Some(Message::Graph),
        (Message::Model, 25) => Some(Message::Function),
        (Message::Graph, 1) | (Message::Function, 7) => Some(Message::Node),
        (Message::Node, 5) => Some(Message::Attribute { of_constant }),
        (Message::Graph, 5) | (Message::Attribute { of_constant: true }, 5) => {
            Some(Message::Tensor)
        }
        _ => None,
    }
}
