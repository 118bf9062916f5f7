use super::kernels::fuse;
use crate::Pass;

pub const PASS: Pass = Pass::sweeping(
    "elementwise-fusion",
    "computes elementwise nodes of one shape in one loop",
    |graph| fuse(graph, |producer, consumer| producer.is_plain() && consumer.reduced.is_none()),
);
