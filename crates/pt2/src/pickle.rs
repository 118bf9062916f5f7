//! Finds the plain tensors inside a pickled subclass of `Tensor`, as torchao's weights are.
//!
//! The pickle is only parsed: a call is recorded as its function and its arguments, never made.

use std::collections::HashMap;

use crate::archive::Layout;

/// Parts refer to each other by their positions in [`Pickle::objects`].
enum Object<'a> {
    Int(i64),
    Text(&'a str),
    /// A function or a class, without its module.
    Global(&'a str),
    /// A tuple, a list, or the keys and values of a dictionary in turn.
    Items(Vec<usize>),
    Call {
        function: usize,
        arguments: usize,
    },
    Other,
}

#[derive(Default)]
struct Pickle<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<usize, usize>,
}

/// Follows attributes from the pickled object. If they lead to a plain tensor, it gives the key of
/// its storage and its layout there. It fails on any pickle that it does not understand.
pub(crate) fn find<'a>(bytes: &'a [u8], attributes: &[&str]) -> Option<Option<(&'a str, Layout)>> {
    let mut pickle = Pickle { rest: bytes, ..Pickle::default() };
    let root = pickle.parse()?;
    let object = attributes.iter().try_fold(root, |object, name| pickle.attribute(object, name))?;
    match pickle.call(object)? {
        ("_rebuild_tensor_v2" | "_rebuild_tensor_v3", &[storage, offset, shape, strides, ..]) => {
            let Object::Text(key) = pickle.objects[*pickle.items(storage)?.get(2)?] else {
                return None;
            };
            let (shape, strides) = (pickle.ints(shape)?, pickle.ints(strides)?);
            Some(Some((key, Layout { shape, strides, offset: pickle.int(offset)? })))
        }
        _ => Some(None),
    }
}

impl<'a> Pickle<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }

    /// A little-endian number of this many bytes.
    fn number(&mut self, width: usize) -> Option<usize> {
        Some(
            self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)),
        )
    }

    fn line(&mut self) -> Option<&'a str> {
        let line = self.take(self.rest.iter().position(|&byte| byte == b'\n')? + 1)?;
        Some(str::from_utf8(line).ok()?.trim_end())
    }

    fn pop(&mut self, count: usize) -> Option<Vec<usize>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<usize>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    /// Reads protocol 2, which `torch.save` writes, and gives the whole object.
    fn parse(&mut self) -> Option<usize> {
        loop {
            let code = self.take(1)?[0];
            match code {
                b'.' => return self.stack.pop(),
                0x80 => _ = self.take(1)?,
                b'(' => self.marks.push(self.stack.len()),
                b'q' | b'r' => {
                    let key = self.number(if code == b'q' { 1 } else { 4 })?;
                    self.memo.insert(key, *self.stack.last()?);
                }
                b'h' | b'j' => {
                    let key = self.number(if code == b'h' { 1 } else { 4 })?;
                    self.stack.push(*self.memo.get(&key)?);
                }
                // A storage is described by the tuple that is its persistent id.
                b'Q' => {}
                // The state of some other object.
                b'b' => _ = self.stack.pop()?,
                b'a' | b's' | b'e' | b'u' => {
                    let added = match code {
                        b'a' => self.pop(1)?,
                        b's' => self.pop(2)?,
                        _ => self.pop_to_mark()?,
                    };
                    if let Object::Items(items) = &mut self.objects[*self.stack.last()?] {
                        items.extend(added);
                    }
                }
                _ => {
                    let object = self.object(code)?;
                    self.stack.push(self.objects.len());
                    self.objects.push(object);
                }
            }
        }
    }

    fn object(&mut self, code: u8) -> Option<Object<'a>> {
        Some(match code {
            b'K' => Object::Int(self.number(1)? as i64),
            b'M' => Object::Int(self.number(2)? as i64),
            b'J' => Object::Int((self.number(4)? as i32).into()),
            0x8a => self
                .number(1)
                .and_then(|width| self.number(width))
                .map(|n| Object::Int(n as i64))?,
            b'X' => {
                let length = self.number(4)?;
                Object::Text(str::from_utf8(self.take(length)?).ok()?)
            }
            b'c' => Object::Global(self.line().and_then(|_| self.line())?),
            b')' | b']' | b'}' => Object::Items(Vec::new()),
            0x85..=0x87 => Object::Items(self.pop(usize::from(code - 0x84))?),
            b't' => Object::Items(self.pop_to_mark()?),
            b'R' | 0x81 => {
                let [function, arguments] = self.pop(2)?.try_into().ok()?;
                Object::Call { function, arguments }
            }
            b'G' => self.take(8).map(|_| Object::Other)?,
            b'N' | 0x88 | 0x89 => Object::Other,
            _ => return None,
        })
    }

    fn items(&self, object: usize) -> Option<&[usize]> {
        if let Object::Items(items) = &self.objects[object] { Some(items) } else { None }
    }

    fn int<T: TryFrom<i64>>(&self, object: usize) -> Option<T> {
        if let Object::Int(int) = self.objects[object] { int.try_into().ok() } else { None }
    }

    fn ints<T: TryFrom<i64>>(&self, object: usize) -> Option<Vec<T>> {
        self.items(object)?.iter().map(|&item| self.int(item)).collect()
    }

    /// The function and the arguments that make a tensor, or the tensor of a parameter.
    fn call(&self, object: usize) -> Option<(&'a str, &[usize])> {
        let call = |object: usize| {
            let Object::Call { function, arguments } = self.objects[object] else { return None };
            let Object::Global(name) = self.objects[function] else { return None };
            Some((name, self.items(arguments)?))
        };
        match call(object)? {
            ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[tensor, ..]) => call(tensor),
            other => Some(other),
        }
    }

    fn attribute(&self, object: usize, name: &str) -> Option<usize> {
        let ("_rebuild_from_type_v2", &[_, _, _, state]) = self.call(object)? else { return None };
        let named =
            |pair: &&[usize]| matches!(self.objects[pair[0]], Object::Text(key) if key == name);
        Some(self.items(state)?.chunks_exact(2).find(named)?[1])
    }
}
