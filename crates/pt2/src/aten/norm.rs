//! Normalizations, and activations that look along an axis.

use super::prelude::*;
use super::unary::leaky;

pub(super) const RULES: Table = &[
    ("batch_norm native_batch_norm _native_batch_norm_legit", batch_norm),
    ("_native_batch_norm_legit_no_training _batch_norm_no_update", batch_norm),
    ("instance_norm", |c| {
        if !c.flag("use_input_stats", true)? {
            return batch_norm(c);
        }
        let x = c.x()?;
        track(c, &Vec::from_iter(2..x.rank))?;
        Ok(x.op("InstanceNormalization", &affine(c)?, &[epsilon(c, 1e-5)?]))
    }),
    ("group_norm native_group_norm", |c| {
        c.ignore(&["N", "C", "HxW"]);
        let (x, groups) = (c.x()?, c.fixed(c.either("group", "num_groups"), 1)?);
        let y = x.op(
            "GroupNormalization",
            &affine(c)?,
            &[epsilon(c, 1e-5)?, ("num_groups", groups.into())],
        );
        let grouped = || x.reshape(&[x.size(0), groups.into(), x.count(1..x.rank) / groups]);
        with_statistics(c, y, || (grouped(), vec![2]), false)
    }),
    ("layer_norm native_layer_norm", |c| {
        let (x, (axes, weight, with)) = (c.x()?, trailing(c, 1e-5)?);
        let y = x.apply("LayerNormalization", &[Some(weight), c.optional("bias")?], &with);
        with_statistics(c, y, || (x, axes), true)
    }),
    ("rms_norm _fused_rms_norm", |c| {
        let default = if c.dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let (_, weight, with) = trailing(c, default)?;
        Ok(c.x()?.op("RMSNormalization", &[weight], &with))
    }),
    ("_weight_norm _weight_norm_interface", |c| {
        let direction = c.x()?;
        // Here -1 means no axis, although -2 is the one before the last.
        let kept = if c.fixed("dim", 0)? == -1 { vec![] } else { vec![c.axis("dim", 0)?] };
        let norms = direction.square().sum(&direction.axes_but(&kept), true).sqrt();
        c.all([direction * (c.get("g")? / norms), norms])
    }),
    ("prelu", |c| {
        let x = c.x()?;
        Ok(leaky(x, c.get("weight")?.lying_along(1, x.rank)))
    }),
    ("glu", |c| {
        let with = [("axis", (c.axis("dim", -1)? as i64).into()), ("num_outputs", 2.into())];
        let [value, gate] = c.x()?.outputs("Split", &[], &with);
        Ok(value * gate.sigmoid())
    }),
];

type Setting = (&'static str, pellucid_source::Attribute);

fn epsilon(c: Call, default: f64) -> Result<Setting> {
    Ok(("epsilon", (c.float("eps", default)? as f32).into()))
}

/// A weight and a bias for each channel.
fn affine(c: Call) -> Result<[Value; 2]> {
    let channels = [c.input()?.size(1)];
    Ok([c.get_or("weight", 1.0)?.expand(&channels), c.get_or("bias", 0.0)?.expand(&channels)])
}

/// The mean and the variance.
fn moments<'a>(x: Value<'a>, axes: &[usize], keep: bool) -> [Value<'a>; 2] {
    [x.mean(axes, keep), (x - x.mean(axes, true)).square().mean(axes, keep)]
}

/// Gives `y`, and if they are read, the mean and the inverse deviation of a tensor over some axes.
fn with_statistics<'a>(
    c: Call<'a>,
    y: Value<'a>,
    over: impl FnOnce() -> (Value<'a>, Vec<usize>),
    keep: bool,
) -> Result<Value<'a>> {
    if !c.wants(1) && !c.wants(2) {
        return Ok(y);
    }
    let (x, axes) = over();
    let [mean, variance] = moments(x, &axes, keep);
    c.all([
        y,
        mean.unless(c.int(x.count(axes)).eq(0), 0),
        (variance + c.float("eps", 1e-5)?).sqrt().recip(),
    ])
}

/// Moves the running statistics, if there are any, towards those of the input over these axes.
fn track(c: Call, axes: &[usize]) -> Result<()> {
    let (x, momentum) = (c.x()?, c.float("momentum", 0.1)?);
    for (index, name) in ["running_mean", "running_var"].into_iter().enumerate() {
        let Some(old) = c.optional(name)? else { continue };
        // A module's own statistics move only if its author forgot `eval()`.
        refuse_training(c.builder.borrow().model[c.tensor(name)?.id].constant.is_some())?;
        let ([mean, variance], count) = (moments(x, axes, true), x.count(axes.to_vec()));
        let new = [mean, variance * count / (count - 1)][index].mean(&[0], false).flatten();
        c.update(name, old * (1.0 - momentum) + new * momentum);
    }
    Ok(())
}

fn batch_norm(c: Call) -> Result<Value> {
    c.ignore(&["momentum"]);
    let x = c.x()?;
    let (training, axes) = (c.flag("training", false)?, x.axes_but(&[1]));
    // ATen copies an empty input, whatever its rank, and leaves the statistics alone.
    if x.is_empty() && !c.wants(1) && !c.wants(2) {
        c.ignore(&["weight", "bias", "running_mean", "running_var", "eps"]);
        return c.input();
    }
    let statistics = match training {
        true => track(c, &axes).map(|()| moments(x, &axes, false))?,
        false => [c.get("running_mean")?, c.get("running_var")?],
    };
    let y = x.op("BatchNormalization", &[affine(c)?, statistics].concat(), &[epsilon(c, 1e-5)?]);
    match training {
        true => with_statistics(c, y, || (x, axes), false),
        false if c.wants(1) || c.wants(2) => c.all([y, c.list(&[]), c.list(&[])]),
        false => Ok(y),
    }
}

/// The axes, the weight and the attributes of a normalization over the last axes.
fn trailing(c: Call, default_epsilon: f64) -> Result<(Vec<usize>, Value, [Setting; 3])> {
    let (shape, rank) = (c.shape("normalized_shape")?, c.input()?.rank);
    let first = rank.saturating_sub(shape.len());
    let stash = ("stash_type", c.dtype.onnx_code().into());
    let with = [("axis", (first as i64).into()), epsilon(c, default_epsilon)?, stash];
    Ok((Vec::from_iter(first..rank), c.get_or("weight", 1.0)?.expand(&shape), with))
}
