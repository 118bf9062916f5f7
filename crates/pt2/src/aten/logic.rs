//! Comparisons, bits, choices, and the program's assertions.

use super::binary::other;
use super::prelude::*;

pub(super) const RULES: Table = &[
    ("eq", |c| compare(c, Value::eq)),
    ("ne", |c| compare(c, Value::ne)),
    ("lt", |c| compare(c, Value::lt)),
    ("le", |c| compare(c, Value::le)),
    ("gt", |c| compare(c, Value::gt)),
    ("ge", |c| compare(c, Value::ge)),
    ("isclose", is_close),
    ("logical_not", |c| Ok(!truth(c, "self")?)),
    ("logical_and", |c| Ok(truth(c, "self")? & truth(c, "other")?)),
    ("logical_or", |c| Ok(truth(c, "self")? | truth(c, "other")?)),
    ("logical_xor", |c| Ok(truth(c, "self")? ^ truth(c, "other")?)),
    ("bitwise_not", |c| Ok(!c.x()?)),
    ("bitwise_and", |c| Ok(c.x()? & other(c)?)),
    ("bitwise_or", |c| Ok(c.x()? | other(c)?)),
    ("bitwise_xor", |c| Ok(c.x()? ^ other(c)?)),
    ("bitwise_left_shift", |c| Ok(c.x()?.shift("LEFT", other(c)?))),
    ("bitwise_right_shift", |c| Ok(c.x()?.shift("RIGHT", other(c)?))),
    ("isnan", |c| Ok(c.input()?.is_nan())),
    ("isinf", |c| Ok(c.input()?.is_inf())),
    ("isfinite", |c| Ok(c.input()?.is_finite())),
    ("isposinf", |c| c.input().map(|x| x.is_inf() & x.gt(0))),
    ("isneginf", |c| c.input().map(|x| x.is_inf() & x.lt(0))),
    ("isreal", |c| Ok(c.real(1.0).expand_like(c.input()?))),
    ("signbit", |c| Ok(c.input()?.sign_bit())),
    ("where", |c| match c.has("other") {
        true => Ok(truth(c, "condition")?.choose(c.x()?, c.get("other")?)),
        false => super::search::nonzero_axes(c),
    }),
    ("masked_fill", |c| Ok(c.x()?.unless(truth(c, "mask")?, c.get("value")?))),
    ("torch.sym_ite", |c| Ok(truth(c, "b")?.choose(c.get("t")?, c.get("f")?))),
    ("torch.sym_float torch.sym_int math.trunc _operator.pos", |c| c.x()),
    ("math.floor", |c| Ok(c.input()?.floor())),
    ("math.ceil", |c| Ok(c.input()?.ceil())),
    ("item _local_scalar_dense is_nonzero", |c| Ok(c.x()?.reshape(&[]))),
];

pub(super) const ASSERTIONS: Table = &[
    ("_assert_async _assert_scalar", |c| {
        let (condition, message) = (truth(c, "self")?, c.text("assert_msg", "")?);
        c.assert(&format!("the assertion {message:?}"), condition);
        Ok(condition)
    }),
    ("sym_constrain_range sym_constrain_range_for_size", |c| {
        let (size, least) = (c.integer("self")?, c.name.ends_with("size").then_some(0));
        c.assert_within("the number", size, c.maybe_fixed("min")?.or(least), c.maybe_fixed("max")?);
        Ok(c.int(size))
    }),
    // Types are the archive's own, and no tensor here has strides or a device.
    ("_assert_tensor_metadata", |c| {
        c.ignore(&["size", "stride"]);
        c.input()
    }),
];

fn truth<'a>(c: Call<'a>, name: &str) -> Result<Value<'a>> {
    c.get_as(name, DType::Bool)
}

fn compare<'a>(c: Call<'a>, test: fn(Value<'a>, Value<'a>) -> Value<'a>) -> Result<Value<'a>> {
    let [a, b] = c.promoted("self", c.either("b", "other"))?;
    Ok(test(a, b))
}

fn is_close(c: Call) -> Result<Value> {
    let [a, b] = c.promoted("self", "other")?;
    let [x, y] = [a, b].map(|operand| operand.cast(operand.dtype.max(DType::F32)));
    let (error, allowed) =
        ((x - y).abs(), (y * c.float("rtol", 1e-5)?).abs() + c.float("atol", 1e-8)?);
    let close = a.eq(b) | (error.is_finite() & error.le(allowed));
    Ok(if c.flag("equal_nan", false)? { close | (a.is_nan() & b.is_nan()) } else { close })
}
