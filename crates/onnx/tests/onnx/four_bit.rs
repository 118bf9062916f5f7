//! ONNX's 4-bit integers.

use pellucid_onnx::proto;

use crate::protos::*;

const UINT4: i32 = 21;
const INT4: i32 = 22;

fn packed(name: &str, data_type: i32, dims: &[i64], bytes: &[i32]) -> proto::Tensor {
    let (name, dims, int32_data) = (name.to_owned(), dims.to_vec(), bytes.to_vec());
    proto::Tensor { name, dims, data_type, int32_data, ..<_>::default() }
}

#[test]
fn the_low_half_of_a_byte_comes_first() {
    for (data_type, expected) in [(INT4, [-2.0, 14.0, -24.0]), (UINT4, [30.0, 14.0, 24.0])] {
        let model = model(|graph| {
            graph.initializer.push(packed("q", data_type, &[3], &[0x7f, 0x08]));
            graph.node =
                vec![with(node("DequantizeLinear", "q w", "y"), &[("axis", 0), ("block_size", 2)])];
            graph.output = vec![port("y", F32, None)];
        });
        assert_eq!(y(&load(&model).unwrap()), expected);
    }
}

#[test]
fn quantizing_saturates_at_the_zero_points_type() {
    for (data_type, expected) in [(INT4, [7.0, 7.0]), (UINT4, [7.0, 10.0])] {
        let model = model(|graph| {
            graph.initializer.push(packed("zero", data_type, &[2], &[0x77]));
            let quantize = with(node("QuantizeLinear", "x w zero", "q"), &[("axis", 0)]);
            graph.node = vec![quantize, with(node("Cast", "q", "y"), &[("to", F32.into())])];
        });
        assert_eq!(y(&load(&model).unwrap()), expected);
    }
}

#[test]
fn an_operator_that_would_take_them_for_bytes_is_refused() {
    let model = model(|graph| {
        graph.initializer.push(packed("q", INT4, &[2], &[0]));
        graph.node = vec![node("CastLike", "x q", "y")];
    });
    assert_says(load(&model), &["my CastLike", "4-bit"]);
}
