//! The layers of BERT and its kin, as ONNX Runtime's transformer optimizer fuses them.

use pellucid_source::Attribute;
use pellucid_tensor::{DType, Tensor};

use super::{add_input, picked, scaled_product};
use crate::call::Call;
use crate::error::{Cause, Result, ensure, invalid};
use crate::layout::{divide, size, with_len};
use crate::number::tensor;
use crate::operators::matmul::Dense;
use crate::operators::{Operator, many};

const ATTENTION: &str = "do_rotary mask_filter_value num_heads past_present_share_buffer \
    qkv_hidden_sizes rotary_embedding_dim scale unidirectional";

pub const OPERATORS: &[Operator] = &[
    many("Attention", 6, ATTENTION, attention),
    many("EmbedLayerNormalization", 9, "epsilon mask_index_type", embed),
    many("QAttention", 9, ATTENTION, quantized_attention),
    many("QEmbedLayerNormalization", 18, "epsilon", quantized_embed),
    many("SkipLayerNormalization", 5, "epsilon", |c| skip_norm(c, true)),
    many("SkipSimplifiedLayerNormalization", 4, "epsilon", |c| skip_norm(c, false)),
];

fn row_len(x: &Dense<f64>) -> Result<usize> {
    x.shape.last().copied().ok_or_else(|| invalid!("expected rows to normalize, found a scalar"))
}

/// The rows normalized, scaled and shifted; then the mean and the inverse deviation of each.
fn normalize(
    call: &Call,
    x: &Dense<f64>,
    center: bool,
    [gain, shift]: [&[f64]; 2],
) -> Result<[Vec<f64>; 3]> {
    let (len, epsilon) = (gain.len(), call.float("epsilon", 1e-12)?);
    let rows = &x.shape[..x.shape.len() - 1];
    let row = |index: usize| x.values[index * len..][..len].iter();
    let means = call.tabulate(rows, |index| match center {
        true => row(index).sum::<f64>() / len as f64,
        false => 0.0,
    })?;
    let factors = call.tabulate(rows, |index| {
        let squares = row(index).map(|x| (x - means[index]).powi(2));
        (squares.sum::<f64>() / len as f64 + epsilon).sqrt().recip()
    })?;
    let y = call.tabulate(&x.shape, |at| {
        (x.values[at] - means[at / len]) * factors[at / len] * gain[at % len] + shift[at % len]
    })?;
    Ok([y, means, factors])
}

fn skip_norm(call: &Call, center: bool) -> Result<Vec<Tensor>> {
    let x = call.float_input(0)?;
    let mut sum = Dense::read(call, x)?;
    call.input_like(1, x)?;
    add_input(call, &mut sum, 1)?;
    add_input(call, &mut sum, if center { 4 } else { 3 })?;
    let row = [row_len(&sum)?];
    let gain = call.shaped(2, &row)?;
    let shift = if center { call.shaped_or(3, &row, 0.0)? } else { call.filled(&row, 0.0)? };
    let [y, means, factors] = normalize(call, &sum, center, [&gain, &shift])?;
    let column = with_len(&sum.shape, sum.shape.len() - 1, 1);
    Ok(vec![
        tensor(x.dtype(), &sum.shape, &y)?,
        tensor(DType::F32, &column, &means)?,
        tensor(DType::F32, &column, &factors)?,
        tensor(x.dtype(), &sum.shape, &sum.values)?,
    ])
}

/// `real` gives the values of a part of the table or vector at an input.
fn embedding(
    call: &Call,
    dtype: DType,
    positions: Option<&Tensor>,
    real: &dyn Fn(usize, &Tensor) -> Result<Vec<f64>>,
) -> Result<Vec<Tensor>> {
    let (tokens @ [batch, len], [_, width]) = (call.dims(0)?, call.dims(2)?);
    let shape = vec![batch, len, width];
    let mut sum = Dense { values: call.filled(&shape, 0.0)?, shape };
    let counted = Tensor::new(&tokens, call.tabulate(&tokens, |at| (at % len) as i64)?)?;
    let positions = Some(positions.unwrap_or(&counted));
    for (table, ids) in [(2, call.optional(0)), (3, positions), (4, call.optional(1))] {
        let Some(ids) = ids else { continue };
        call.expect_shape(table, &[call.dims::<2>(table)?[0], width])?;
        let inputs = [call.input(table)?.clone(), call.broadcast(ids, &tokens)?].map(Some);
        let rows = real(table, &call.apply("Gather", &inputs, &[])?)?;
        sum.values.iter_mut().zip(rows).for_each(|(sum, x)| *sum += x);
    }
    let vector = |index| call.expect_shape(index, &[width]).and(real(index, call.input(index)?));
    let [y, ..] = normalize(call, &sum, true, [&vector(5)?, &vector(6)?])?;
    let mask = call.shaped_or::<i128>(7, &tokens, 0)?;
    let kept = |row: usize| mask[row * len..][..len].iter().filter(|&&flag| flag == 1).count();
    let lengths = Tensor::vector(call.tabulate(&[batch], |row| kept(row) as i32)?);
    Ok(vec![tensor(dtype, &sum.shape, &y)?, lengths, tensor(dtype, &sum.shape, &sum.values)?])
}

fn embed(call: &Call) -> Result<Vec<Tensor>> {
    embedding(call, call.float_input(2)?.dtype(), call.optional(8), &|_, x| call.floats(x))
}

fn quantized_embed(call: &Call) -> Result<Vec<Tensor>> {
    let mut outputs = embedding(call, DType::F32, None, &|index, levels| {
        let (scale, zero) = (call.scalar::<f64>(index + 6)?, call.scalar::<f64>(index + 11)?);
        Ok(call.floats(levels)?.into_iter().map(|level| (level - zero) * scale).collect())
    })?;
    outputs.truncate(2);
    Ok(outputs)
}

fn attention(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.float_input(0)?;
    let projected =
        Dense::read(call, x)?.product(call, &Dense::read(call, call.input_like(1, x)?)?)?;
    attend(call, projected, x.dtype(), [3, 4, 5].map(|index| call.optional(index)))
}

fn quantized_attention(call: &Call) -> Result<Vec<Tensor>> {
    let scales = [call.float_input(3)?, call.float_input(4)?];
    let projected = scaled_product(call, &picked(call, [0, 1, 6, 7]), scales)?;
    attend(
        call,
        projected,
        call.float_input(2)?.dtype(),
        [call.optional(5), call.optional(8), None],
    )
}

/// Adds the bias of input 2 to the queries, keys and values, and attends with ONNX's own operator.
fn attend(
    call: &Call,
    mut projected: Dense<f64>,
    dtype: DType,
    [mask, past, bias]: [Option<&Tensor>; 3],
) -> Result<Vec<Tensor>> {
    for name in ["do_rotary", "past_present_share_buffer"] {
        if call.flag(name, false)? {
            return Err(Cause::Unsupported(format!("the attribute {name:?}")));
        }
    }
    add_input(call, &mut projected, 2)?;
    let &[batch, queries, total] = &projected.shape[..] else {
        return Err(invalid!("expected a batch of sequences, found shape {:?}", projected.shape));
    };
    let widths = match call.ints("qkv_hidden_sizes")? {
        Some(widths) => widths.iter().map(|&width| size(width)).collect::<Result<_>>()?,
        None => vec![divide(total, 3)?; 3],
    };
    let fits = widths.len() == 3 && widths.iter().fold(0, |sum, &n| n.saturating_add(sum)) == total;
    ensure!(fits, "expected three widths that add up to {total}, found {widths:?}");
    let (heads, projected) =
        (call.positive("num_heads", None)?, Tensor::new(&projected.shape, projected.values)?);
    let mut parts = Vec::new();
    for (index, &width) in widths.iter().enumerate() {
        let start: usize = widths[..index].iter().sum();
        let part = call.along(&projected, 2, width, &|column| start + column)?;
        let part = part.reshape(&[batch, queries, heads, divide(width, heads)?])?;
        parts.push(call.move_axis(&part, 2, 1)?);
    }
    if let Some(past) = past {
        let shape = past.shape();
        ensure!(matches!(shape, [2, _, _, _, _]), "expected past keys and values, found {shape:?}");
        for (index, part) in parts[1..].iter_mut().enumerate() {
            let earlier = call.along(past, 0, 1, &|_| index)?.reshape(&shape[1..])?;
            *part = call.concat(&[&earlier.cast(DType::F64), part], 2)?;
        }
    }
    let bias = score_bias(call, [batch, heads, queries, parts[1].shape()[2]], mask, bias)?;
    let scale = Some(call.float("scale", 0.0)? as f32).filter(|&scale| scale != 0.0);
    let scale = scale.map(|scale| ("scale", Attribute::from(scale)));
    let inputs: Vec<_> = parts.iter().cloned().chain([bias]).map(Some).collect();
    let y = call.move_axis(&call.apply("Attention", &inputs, scale.as_slice())?, 1, 2)?;
    let mut outputs = vec![y.reshape(&[batch, queries, widths[2]])?.cast(dtype)];
    if call.wants(1) {
        let both = call.concat(&[&parts[1], &parts[2]], 0)?;
        outputs.push(both.reshape(&[&[2], parts[1].shape()].concat())?.cast(dtype));
    }
    Ok(outputs)
}

fn score_bias(
    call: &Call,
    shape @ [batch, heads, queries, keys]: [usize; 4],
    mask: Option<&Tensor>,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let flags =
        |mask: &Tensor, sizes: [usize; 4]| call.read_broadcast(&mask.reshape(&sizes)?, &shape);
    let visible: Vec<i128> = match mask.map(|mask| (mask, mask.shape())) {
        None => call.filled(&shape, 1)?,
        Some((mask, &[len])) if len == batch || len == 2 * batch => {
            let bounds = call.read::<i128>(mask)?;
            call.tabulate(&shape, |at| {
                let row = at / keys / queries / heads;
                let start = bounds.get(batch + row).copied().unwrap_or(0);
                (start..bounds[row]).contains(&((at % keys) as i128)).into()
            })?
        }
        Some((mask, &[rows, columns])) => flags(mask, [rows, 1, 1, columns])?,
        Some((mask, &[matrices, rows, columns])) => flags(mask, [matrices, 1, rows, columns])?,
        Some((_, found)) => return Err(invalid!("expected a mask for {shape:?}, found {found:?}")),
    };
    let (penalty, causal) =
        (call.float("mask_filter_value", -10000.0)?, call.flag("unidirectional", false)?);
    let mut values = match bias {
        Some(bias) => call.read_broadcast(bias, &shape)?,
        None => call.filled(&shape, 0.0)?,
    };
    for (at, (value, visible)) in values.iter_mut().zip(visible).enumerate() {
        if causal && at % keys + queries > at / keys % queries + keys {
            *value += f64::from(f32::MIN);
        } else if visible <= 0 {
            *value += penalty;
        }
    }
    Ok(Tensor::new(&shape, values)?)
}
