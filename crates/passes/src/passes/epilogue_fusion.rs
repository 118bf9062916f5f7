use super::kernels::fuse;
use crate::Pass;

pub const PASS: Pass = Pass::sweeping(
    "epilogue-fusion",
    "computes elementwise nodes on each tile of the matmul, convolution or attention before them",
    |graph| fuse(graph, |producer, consumer| producer.anchor.is_some() && consumer.is_plain()),
);
