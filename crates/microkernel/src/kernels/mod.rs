//! The microkernels.

mod attention;
mod blocks;
mod conv;
mod int_add;
mod int_conv;
mod int_matmul;
mod lookup;
mod matmul;
mod pool;
mod quantize;
mod trees;

use crate::chosen::Chosen;
use crate::contract::{Candidate, Microkernel, Needs};

type Offer = fn(&Candidate<'_>) -> Option<(Chosen, Needs)>;

/// The first that accepts a node computes it.
const MICROKERNELS: &[Offer] = &[
    offer::<blocks::BlockQuantized>,
    offer::<matmul::MatMul>,
    offer::<int_matmul::IntMatMul>,
    offer::<conv::Conv>,
    offer::<int_conv::IntConv>,
    offer::<int_add::IntAdd>,
    offer::<quantize::Quantize>,
    offer::<lookup::Lookup>,
    offer::<pool::Pool>,
    offer::<attention::Attention>,
    offer::<trees::Trees>,
];

/// The microkernel for a node, and what it needs.
pub fn choose(node: &Candidate<'_>) -> Option<(Chosen, Needs)> {
    MICROKERNELS.iter().find_map(|offer| offer(node))
}

fn offer<M: Microkernel>(node: &Candidate<'_>) -> Option<(Chosen, Needs)> {
    M::accept(node).map(|(microkernel, needs)| (Chosen::new(microkernel), needs))
}
