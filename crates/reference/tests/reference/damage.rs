//! Copies of a case with something wrong.

use pellucid_source::Attribute;
use pellucid_tensor::{DType, Tensor};

use crate::notation::Case;

const EXTREMES: [i64; 7] = [0, 1, -1, 3, 1 << 40, i64::MAX, i64::MIN];

fn filled(dtype: DType, shape: &[usize], value: f64) -> Option<Tensor> {
    let len = pellucid_tensor::byte_size(DType::F64, shape).ok()? / 8;
    Some(Tensor::new(shape, vec![value; len]).unwrap().cast(dtype))
}

/// Shapes of other ranks and sizes, among them empty ones with a vast axis.
fn reshapings(shape: &[usize]) -> Vec<Vec<usize>> {
    let mut shapes = vec![vec![], vec![0], [shape, &[1]].concat(), [&[2], shape].concat()];
    shapes.extend(shape.get(1..).map(<[usize]>::to_vec));
    for axis in 0..shape.len() {
        let with = |len| [&shape[..axis], &[len], &shape[axis + 1..]].concat();
        shapes.extend([0, 1, shape[axis] + 1].map(with));
        for other in (0..shape.len()).filter(|&other| other != axis) {
            let mut vast = with(0);
            vast[other] = 1 << 40;
            shapes.push(vast);
        }
    }
    shapes
}

fn damaged_inputs(input: &Tensor) -> Vec<Option<Tensor>> {
    let (dtype, shape) = (input.dtype(), input.shape());
    let mut inputs = vec![None];
    inputs.extend(reshapings(shape).iter().map(|shape| filled(dtype, shape, 1.0)));
    inputs.extend([DType::Bool, DType::U64, DType::I8, DType::F16].map(|to| Some(input.cast(to))));
    let values =
        EXTREMES.map(|n| n as f64).into_iter().chain([f64::NAN, 1e-30, 1e30, f64::INFINITY]);
    for value in values {
        inputs.extend([dtype, DType::F64].map(|dtype| filled(dtype, shape, value)));
    }
    inputs
}

fn damaged_attributes(attribute: &Attribute) -> Vec<Attribute> {
    let mut attributes = vec!["?".into(), Attribute::Ints(vec![]), Attribute::Float(f32::NAN)];
    for value in EXTREMES {
        attributes.push(match attribute {
            Attribute::Ints(values) => vec![value; values.len()].into(),
            Attribute::Floats(values) => vec![value as f32; values.len()].into(),
            Attribute::Float(_) => (value as f32).into(),
            _ => value.into(),
        });
    }
    attributes
}

/// Copies of a case with one thing wrong, or with one size changed in all its inputs.
pub fn damaged(case: &Case) -> Vec<Case> {
    let mut copies = Vec::new();
    let mut change = |edit: &dyn Fn(&mut Case)| {
        let mut copy = case.clone();
        edit(&mut copy);
        copies.push(copy);
    };
    for (index, input) in case.inputs.iter().enumerate() {
        for input in input.iter().flat_map(damaged_inputs) {
            change(&|case| case.inputs[index] = input.clone());
        }
    }
    for (name, attribute) in &case.node.attributes.0 {
        change(&|case| drop(case.node.attributes.0.remove(name)));
        for attribute in damaged_attributes(attribute) {
            change(&|case| drop(case.node.attributes.0.insert(name.clone(), attribute.clone())));
        }
    }
    for (empty, vast) in (0..4).flat_map(|empty| (0..5).map(move |vast| (empty, vast))) {
        change(&|case| {
            for input in case.inputs.iter_mut().flatten().filter(|x| x.shape().len() > empty) {
                let mut shape = input.shape().to_vec();
                shape.get_mut(vast).into_iter().for_each(|len| *len = 1 << 40);
                shape[empty] = 0;
                *input = filled(input.dtype(), &shape, 0.0).unwrap_or(input.clone());
            }
        });
    }
    copies
}
