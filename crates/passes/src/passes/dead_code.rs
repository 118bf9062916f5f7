use pellucid_ir::{Graph, NodeId};

use crate::apply::is_orphan;
use crate::pass::only_if;
use crate::patch::Edit;
use crate::{Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new("dead-code", "removes nodes that no output needs", rule);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    only_if(is_orphan(graph, id))?;
    Ok(Patch(Edit::Remove))
}
