use super::kernels::fuse;
use crate::Pass;

pub const PASS: Pass = Pass::sweeping(
    "reduction-fusion",
    "computes reductions, softmax and normalization row by row with the nodes around them",
    |graph| {
        fuse(graph, |producer, consumer| producer.reduced.is_some() || consumer.reduced.is_some())
    },
);
