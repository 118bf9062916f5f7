//! ONNX's `int4` and `uint4`, which are both read as `i8`.
//!
//! That changes the meaning of no operator that takes numbers out of them. So only those may read
//! them, and `QuantizeLinear`, which is told where to saturate.

use std::collections::HashMap;

use pellucid_source::{Node, ValueId};
use pellucid_tensor::{ReadError, Tensor};

use crate::Error;
use crate::error::unsupported;

const UINT4: i32 = 21;
const INT4: i32 = 22;

pub(crate) fn is_four_bit(code: i32) -> bool {
    matches!(code, UINT4 | INT4)
}

/// The first `count` numbers in some bytes, the low half of each first. A large tensor stays in its
/// file, and is unpacked whenever it is read.
pub(crate) fn unpack(bytes: Tensor, code: i32, count: usize) -> Result<Tensor, ReadError> {
    Tensor::derive(vec![bytes], move |loaded| {
        let number = |high: u8| if code == INT4 { high as i8 >> 4 } else { (high >> 4) as i8 };
        let pairs = loaded[0].bytes().iter().map(|&byte| [number(byte << 4), number(byte)]);
        let mut numbers = pairs.collect::<Vec<_>>().into_flattened();
        numbers.truncate(count);
        Ok(Tensor::vector(numbers))
    })
}

/// The values that the file gives a 4-bit type, with its code.
#[derive(Default)]
pub(crate) struct FourBitValues(HashMap<ValueId, i32>);

impl FourBitValues {
    pub fn note(&mut self, value: ValueId, code: i32) {
        self.0.extend(is_four_bit(code).then_some((value, code)));
    }

    /// Refuses a node that would treat them as `i8`.
    pub fn admit(&self, node: &mut Node) -> Result<(), Error> {
        let to = node.attributes.int("to").ok().flatten().filter(|_| node.op == "Cast");
        if to.is_some_and(|code| code.try_into().is_ok_and(is_four_bit)) {
            return Err(unsupported!("it casts to 4-bit integers"));
        }
        for (index, input) in node.inputs.iter().enumerate() {
            let Some(&code) = input.and_then(|input| self.0.get(&input)) else { continue };
            match (node.op.as_str(), index) {
                ("Cast" | "DequantizeLinear" | "GatherBlockQuantized", _) => {}
                ("QuantizeLinear", 2) => {
                    drop(node.attributes.0.insert("output_dtype".into(), code.into()))
                }
                _ => return Err(unsupported!("input {index} has 4-bit integers")),
            }
        }
        Ok(())
    }
}
