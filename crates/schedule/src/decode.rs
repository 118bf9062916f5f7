//! Reading encoded weights where no microkernel does.

use std::sync::Arc;

use pellucid_ir::{Blocks, Encoding, Func, NodeId, Op, Type};
use pellucid_tensor::DType;

use crate::builder::Builder;
use crate::data::{Decode, Tiles, Work};
use crate::nest::NestBuilder;
use crate::values::Values;
use crate::view::{Base, View};
use crate::{microkernel, moves};

/// An `Op::Decode`. One of constants takes no work: its readers take it as it is stored.
pub fn node(builder: &mut Builder, values: &Values<'_>, id: NodeId, encoding: &Encoding) -> View {
    let ty = &values.graph[id].ty;
    if let Some(encoded) = values.graph.encoded(id) {
        return View::dense(Base::Encoded(Arc::new(encoded)), ty, None);
    }
    let result = builder.allocate(ty, None);
    let dense = |view: &View| {
        let view = moves::dense(builder, view, None);
        builder.operand(&view)
    };
    let decode = Decode {
        encoding: encoding.clone(),
        operands: values.operands(id).iter().map(dense).collect(),
        rows: None,
        to: builder.address(&result),
        handle: builder.frame.handle,
    };
    builder.add_work(Work::Decode(Box::new(decode)));
    result
}

/// If the node gathers rows of an encoded constant, decodes just those.
pub fn gathered_rows(builder: &mut Builder, values: &Values<'_>, id: NodeId) -> Option<View> {
    let node = &values.graph[id];
    let (Op::Gather(0), &[table, indices]) = (&node.op, &node.inputs[..]) else { return None };
    let encoded = values.graph.encoded(table)?;
    if let Some(rows) = packed_rows(builder, values, id) {
        return Some(rows);
    }
    let rows = builder.allocate(&node.ty, None);
    let mut decode = builder.decoding(&encoded, Some(&values[indices]), &rows);
    decode.handle = node.handle;
    builder.add_work(Work::Decode(decode));
    Some(rows)
}

/// The same from the form that a product packs, so that weights which both read are held once.
fn packed_rows(builder: &mut Builder, values: &Values<'_>, id: NodeId) -> Option<View> {
    let (node, operands) = (&values.graph[id], values.operands(id));
    let [table @ View { base: Base::Encoded(encoded), .. }, indices] = &operands[..] else {
        return None;
    };
    let ([rows, columns], Some(_)) = (&table.shape[..], Blocks::of(&encoded.encoding)) else {
        return None;
    };
    let transposed = table.apply(&Op::Transpose(vec![1, 0]), &[columns.clone(), rows.clone()])?;

    let mut nest = NestBuilder::new(&indices.shape, &[]);
    let (index, len) = (nest.load(builder, indices), nest.size(builder, rows));
    let index = nest.formula.cast(index, DType::I64);
    let index = nest.apply(Func::WrapIndex, &[index, len], node.handle);
    let wrapped = builder.allocate(&Type::new(DType::I64, indices.shape.clone()), None);
    let place = nest.place(builder, &wrapped, None);
    let leader = nest.store(place, index);
    let loops = nest.loops_along(leader);
    nest.launch(builder, &loops, Tiles::Independent);
    microkernel::alone(builder, &node.op, &[transposed, wrapped], &node.ty)
}
