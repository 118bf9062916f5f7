//! Products, convolutions, normalizations and attention.

use super::pool::{batched, per_axis};
use super::prelude::*;

pub(super) const RULES: Table = &[
    ("matmul", |c| product(c, "self", "other")),
    ("mm bmm", |c| product(c, "self", "mat2")),
    ("mv", |c| product(c, "self", "vec")),
    ("dot", |c| product(c, "self", "tensor")),
    ("outer", |c| Ok(c.op("Mul", [c.unsqueeze(c.x()?, &[1]), c.get("vec2")?]))),
    ("linear", linear),
    ("addmm", |c| match (c.float("alpha", 1.0)?, c.float("beta", 1.0)?) {
        (1.0, 1.0) => Ok(c.op("Gemm", [c.get("mat1")?, c.get("mat2")?, c.x()?])),
        _ => add_product(c, "mat1", "mat2"),
    }),
    ("baddbmm", |c| add_product(c, "batch1", "batch2")),
    ("einsum", |c| {
        let operands = c.tensors("tensors")?.into_iter().map(|x| c.cast(x.id, x.dtype, c.dtype));
        let equation = c.text("equation", "")?.replace(' ', "");
        Ok(c.op_with("Einsum", Vec::from_iter(operands), &[("equation", equation.into())]))
    }),
    ("conv1d conv2d conv3d", |c| convolution(c, false)),
    ("conv_transpose1d conv_transpose2d conv_transpose3d", |c| convolution(c, true)),
    ("convolution", |c| convolution(c, c.flag("transposed", false)?)),
    ("batch_norm native_batch_norm _native_batch_norm_legit", batch_norm),
    ("_native_batch_norm_legit_no_training", batch_norm),
    ("instance_norm", |c| match c.flag("use_input_stats", true)? {
        true => per_channel_norm(c, "InstanceNormalization", &[]),
        false => batch_norm(c),
    }),
    ("group_norm native_group_norm", |c| {
        c.ignore(&["N", "C", "HxW"]);
        let groups = c.fixed(c.either("group", "num_groups"), 1)?;
        let with = [epsilon(c, 1e-5)?, ("num_groups", groups.into())];
        Ok(c.op_with("GroupNormalization", affine(c)?, &with))
    }),
    ("layer_norm native_layer_norm", |c| {
        let (weight, with) = trailing_norm(c, 1e-5)?;
        Ok(c.op_with("LayerNormalization", [c.x()?, weight, c.optional("bias")?], &with))
    }),
    ("rms_norm", |c| {
        let default = if c.dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let (weight, with) = trailing_norm(c, default)?;
        Ok(c.op_with("RMSNormalization", [c.x()?, weight], &with))
    }),
    ("_weight_norm", |c| {
        let (direction, kept) = (c.x()?, c.fixed("dim", 0)?);
        let axes = Vec::from_iter((0..c.input()?.rank()).filter(|&axis| axis as i64 != kept));
        let squares = c.reduce("ReduceSum", c.op("Mul", [direction; 2]), &axes, true);
        Ok(c.op("Mul", [direction, c.op("Div", [c.get("g")?, c.op("Sqrt", [squares])])]))
    }),
    ("scaled_dot_product_attention", attention),
];

type Attribute = (&'static str, pellucid_source::Attribute);

fn product(c: &Call, a: &str, b: &str) -> Result<ValueId> {
    Ok(c.op("MatMul", [c.get(a)?, c.get(b)?]))
}

fn add_product(c: &Call, a: &str, b: &str) -> Result<ValueId> {
    let (x, product) = (c.x()?, c.scaled(product(c, a, b)?, "alpha")?);
    // With a beta of 0, even NaN in the addend is ignored.
    match c.float("beta", 1.0)? {
        0.0 => Ok(product),
        _ => Ok(c.op("Add", [product, c.scaled(x, "beta")?])),
    }
}

fn linear(c: &Call) -> Result<ValueId> {
    let (x, weight, bias) = (c.x()?, c.get("weight")?, c.optional("bias")?);
    if (c.input()?.rank(), c.tensor("weight")?.rank()) == (2, 2) {
        return Ok(c.op_with("Gemm", [x, weight, bias], &[("transB", 1.into())]));
    }
    let product = c.op("MatMul", [x, c.op("Transpose", [weight])]);
    Ok(if bias == OMITTED { product } else { c.op("Add", [product, bias]) })
}

fn convolution(c: &Call, transposed: bool) -> Result<ValueId> {
    let spatial = c.tensor("weight")?.rank().saturating_sub(2);
    let mut with = vec![
        ("strides", per_axis(c, "stride", spatial, 1)?.into()),
        ("dilations", per_axis(c, "dilation", spatial, 1)?.into()),
        ("group", c.fixed("groups", 1)?.into()),
        match c.arg("padding") {
            Some(Arg::Text("same")) => ("auto_pad", "SAME_UPPER".into()),
            Some(Arg::Text("valid")) => ("auto_pad", "VALID".into()),
            _ => ("pads", per_axis(c, "padding", spatial, 0)?.repeat(2).into()),
        },
    ];
    let output_padding = per_axis(c, "output_padding", spatial, 0)?;
    with.extend(transposed.then(|| ("output_padding", output_padding.into())));
    let op = if transposed { "ConvTranspose" } else { "Conv" };
    batched(c, spatial, |x| Ok(c.op_with(op, [x, c.get("weight")?, c.optional("bias")?], &with)))
}

fn epsilon(c: &Call, default: f64) -> Result<Attribute> {
    Ok(("epsilon", (c.float("eps", default)? as f32).into()))
}

/// The input, with a weight and a bias for each channel.
fn affine(c: &Call) -> Result<[ValueId; 3]> {
    let get = |name, default| match c.has(name) {
        true => Ok(c.tensor(name)?.id),
        false => c.input().map(|x| c.expand(c.real(default), &[c.size(x, 1)])),
    };
    Ok([c.x()?, get("weight", 1.0)?, get("bias", 0.0)?])
}

fn per_channel_norm(c: &Call, op: &str, statistics: &[ValueId]) -> Result<ValueId> {
    Ok(c.op_with(op, [&affine(c)?, statistics].concat(), &[epsilon(c, 1e-5)?]))
}

fn batch_norm(c: &Call) -> Result<ValueId> {
    let statistics = match (c.flag("training", false)?, c.has("running_mean")) {
        (false, _) => [c.tensor("running_mean")?.id, c.tensor("running_var")?.id],
        (true, true) => {
            return Err(unsupported!("it is in training mode (call eval() before exporting)"));
        }
        // A layer that tracks no statistics always uses those of its input.
        (true, false) => {
            let (x, axes) = (c.x()?, Vec::from_iter((0..c.input()?.rank()).filter(|&a| a != 1)));
            let mean = c.reduce("ReduceMean", x, &axes, true);
            let squares = c.op("Mul", [c.op("Sub", [x, mean]); 2]);
            [c.flatten(mean), c.reduce("ReduceMean", squares, &axes, false)]
        }
    };
    per_channel_norm(c, "BatchNormalization", &statistics)
}

/// The weight and the attributes of a normalization over the last axes.
fn trailing_norm(c: &Call, default_epsilon: f64) -> Result<(ValueId, [Attribute; 3])> {
    let shape = c.shape("normalized_shape")?;
    let weight = if c.has("weight") { c.get("weight")? } else { c.expand(c.real(1.0), &shape) };
    let stash = ("stash_type", c.dtype.max(DType::F32).onnx_code().into());
    Ok((weight, [("axis", (-(shape.len() as i64)).into()), epsilon(c, default_epsilon)?, stash]))
}

fn attention(c: &Call) -> Result<ValueId> {
    c.ignore(&["enable_gqa"]);
    if c.float("dropout_p", 0.0)? != 0.0 {
        return Err(unsupported!("it has dropout (call eval() before exporting)"));
    }
    let added = |rank: usize| match 4usize.checked_sub(rank) {
        Some(missing) => Ok(Vec::from_iter(0..missing)),
        None => Err(unsupported!("it has an operand of rank {rank}")),
    };
    let operand = |name| c.tensor(name).and_then(|x| Ok(c.unsqueeze(x.id, &added(x.rank())?)));
    let mut inputs = vec![operand("query")?, operand("key")?, operand("value")?];
    if c.has("attn_mask") {
        let (mask, key) = (c.tensor("attn_mask")?, c.tensor("key")?);
        let mut id =
            c.get_as("attn_mask", if mask.dtype.is_float() { c.dtype } else { mask.dtype })?;
        // ONNX pads a mask that is shorter than the keys, where PyTorch broadcasts it.
        if mask.rank() < 2 || mask.fixed_size(mask.rank() - 1) == Some(1) {
            id = c.expand(id, &[1.into(), c.size(key, axis(-2, key.rank())?)]);
        }
        inputs.push(id);
    }
    let mut with = vec![("is_causal", c.flag("is_causal", false)?.into())];
    if c.has("scale") {
        with.push(("scale", (c.float("scale", 1.0)? as f32).into()));
    }
    Ok(c.squeeze(c.op_with("Attention", inputs, &with), &added(c.result_rank())?))
}
