//! The passes, in the order in which they run.

mod algebra;
mod attention;
mod batch_axes;
mod casts;
mod channels_last;
mod common_subexpressions;
mod concat_in_place;
mod constant_folding;
mod dead_code;
mod dynamic_products;
mod elementwise_fusion;
mod encoded_weights;
mod epilogue_fusion;
mod few_channels;
mod flush_subnormals;
mod fold_padding;
mod fold_scales;
mod gelu;
mod grouped_heads;
mod hard_swish;
mod in_place;
mod integer_products;
mod kernels;
mod layer_norm;
mod lookups;
mod loop_invariants;
mod narrow_weights;
mod plain_mean;
mod pools;
mod quantize_activations;
mod quantizers;
mod reduce_first;
mod reduction_fusion;
mod requantize;
mod rms_norm;
mod shape_arithmetic;
mod silu;
mod sink_views;
mod views;
mod wide_halves;
mod winograd;
mod write_transposed;

use std::sync::LazyLock;

use crate::Pass;

/// These replace nodes with fewer or cheaper ones, and run repeatedly.
pub(crate) const SIMPLIFY: &[Pass] = &[
    dead_code::PASS,
    wide_halves::PASS,
    shape_arithmetic::PASS,
    common_subexpressions::PASS,
    loop_invariants::PASS,
    encoded_weights::PASS,
    constant_folding::PASS,
    batch_axes::PASS,
    views::PASS,
    casts::PASS,
    rms_norm::PASS,
    layer_norm::PASS,
    plain_mean::PASS,
    gelu::PASS,
    silu::PASS,
    hard_swish::PASS,
    attention::PASS,
    grouped_heads::PASS,
    algebra::PASS,
    reduce_first::PASS,
    sink_views::PASS,
    fold_scales::PASS,
    fold_padding::PASS,
];

/// These choose algorithms and layouts for the nodes that are left.
pub(crate) const CHOOSE: &[Pass] = &[
    pools::PASS,
    integer_products::PASS,
    dynamic_products::PASS,
    lookups::PASS,
    requantize::PASS,
    quantizers::PASS,
    few_channels::PASS,
    winograd::PASS,
    narrow_weights::PASS,
    quantize_activations::PASS,
    channels_last::PASS,
    write_transposed::PASS,
    in_place::PASS,
    concat_in_place::PASS,
    flush_subnormals::PASS,
];

/// These group the nodes into kernels.
pub(crate) const FUSE: &[Pass] =
    &[epilogue_fusion::PASS, elementwise_fusion::PASS, reduction_fusion::PASS];

/// Every pass.
pub static PASSES: LazyLock<Vec<Pass>> = LazyLock::new(|| [SIMPLIFY, CHOOSE, FUSE].concat());
