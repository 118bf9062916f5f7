//! Reading encoded weights where no microkernel does.

use std::sync::Arc;

use pellucid_ir::{Encoding, NodeId, Op};

use crate::builder::Builder;
use crate::data::{Decode, Work};
use crate::moves;
use crate::values::Values;
use crate::view::{Base, View};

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
    let rows = builder.allocate(&node.ty, None);
    let mut decode = builder.decoding(&encoded, Some(&values[indices]), &rows);
    decode.handle = node.handle;
    builder.add_work(Work::Decode(decode));
    Some(rows)
}
