//! Whether what follows a value depends on its sign or on its being exactly zero.
//!
//! A direct convolution of zeros is zero, and one of terms that are not negative is not negative.
//! Algorithms that subtract on the way, as Winograd's does, leave noise of either sign there.

use pellucid_ir::{Func, Graph, Math, NodeId, Op};
use rustc_hash::FxHashMap;

use crate::Declined::Because;
use crate::Outcome;
use crate::constants::{splat, stored};

const SIGN: &str = "what follows is not defined for a result that rounding makes negative";
const ZERO: &str = "what follows tells an exact zero from a rounding error";
const UNSEEN: &str = "a branch or a loop reads the result, and may depend on its sign or zeros";

/// What rounding may have left in place of an exact zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Noise {
    EitherSign,
    /// As after a Relu or a square.
    Positive,
}

/// For the nodes of a graph, why noise in them would matter.
pub struct Sensitivity(FxHashMap<(NodeId, Noise), &'static str>);

impl Sensitivity {
    pub fn of(graph: &Graph) -> Self {
        let mut this = Self(FxHashMap::default());
        for id in graph.order().into_iter().rev() {
            for noise in [Noise::EitherSign, Noise::Positive] {
                let mut readers = graph.consumers(id);
                let reason = readers.find_map(|reader| this.through(graph, id, noise, reader));
                this.0.extend(reason.map(|reason| ((id, noise), reason)));
            }
        }
        this
    }

    /// Declines, with the reason, if the node must keep its zeros exact.
    pub fn tolerates_noise(&self, id: NodeId) -> Outcome<()> {
        self.0.get(&(id, Noise::EitherSign)).map_or(Ok(()), |reason| Err(Because(reason)))
    }

    /// Why noise in `x` matters to one of its readers, or to what follows that.
    fn through(&self, graph: &Graph, x: NodeId, noise: Noise, id: NodeId) -> Option<&'static str> {
        let becomes = |noise| self.0.get(&(id, noise)).copied();
        let (op, inputs) = (&graph[id].op, &graph[id].inputs);
        let other = inputs.iter().copied().find(|&input| input != x);
        let number = other.and_then(|other| splat(graph, other).ok());
        let undefined = Some(if noise == Noise::EitherSign { SIGN } else { ZERO });
        let Op::Map(func) = *op else {
            return match op {
                Op::If(_) | Op::Loop(_) => Some(UNSEEN),
                Op::Host(host) if matches!(&*host.node.op, "NonZero" | "Unique") => Some(ZERO),
                Op::Softmax(_) | Op::Normalize { center: true, .. } | Op::Attention { .. } => None,
                Op::Conv(_) | Op::MatMul { .. } => {
                    becomes(noise).filter(|_| keeps_zeros_or_signs(graph, id))
                }
                _ => becomes(noise),
            };
        };
        match func {
            Func::Sqrt | Func::Math(Math::Log | Math::Acosh) => undefined,
            Func::Pow if inputs[0] == x => match number {
                Some(2.0) => becomes(Noise::Positive),
                Some(exponent @ 0.0..) if exponent.fract() == 0.0 => becomes(noise),
                _ => undefined,
            },
            Func::Div if inputs[1] == x => Some(ZERO),
            Func::Less if is_activation(graph, x, id) => None,
            Func::Less | Func::LessEqual | Func::Equal => Some(ZERO),
            Func::Floor | Func::Ceil | Func::Rem => Some(ZERO),
            Func::Cast(to) if !to.is_float() => Some(ZERO),
            Func::Round | Func::IsNan | Func::Math(Math::Exp | Math::Sigmoid | Math::Cos) => None,
            Func::Abs => becomes(Noise::Positive),
            Func::Mul if other.is_none() => becomes(Noise::Positive),
            Func::Max if number == Some(0.0) => becomes(Noise::Positive),
            Func::Max if number > Some(0.0) => None,
            // An epsilon hides positive noise, but may be too small to make up for negative.
            Func::Add if noise == Noise::Positive && number > Some(0.0) => None,
            Func::Sub | Func::Neg => becomes(Noise::EitherSign),
            _ => becomes(noise),
        }
    }
}

/// Whether a comparison of `x` with zero only chooses between `x` and what meets it there, as in
/// LeakyRelu and Elu.
fn is_activation(graph: &Graph, x: NodeId, comparison: NodeId) -> bool {
    let is_zero = |id: NodeId| splat(graph, id) == Ok(0.0);
    let meets = |id: NodeId| is_zero(id) || stored(graph, id).is_err();
    let chooses = |reader: NodeId| match (&graph[reader].op, &graph[reader].inputs[..]) {
        (Op::Map(Func::Select), &[_, a, b]) => (a == x && meets(b)) || (b == x && meets(a)),
        _ => false,
    };
    graph[comparison].inputs.iter().copied().any(is_zero)
        && graph.consumers(comparison).all(chooses)
        && !graph.is_output(comparison)
}

/// Whether a product is more like a filter than a trained layer, after which neither signs nor
/// zeros mean anything: one whose constant weights have both signs, and that adds a bias.
fn keeps_zeros_or_signs(graph: &Graph, id: NodeId) -> bool {
    let adds_constant = |reader: NodeId| {
        matches!(graph[reader].op, Op::Map(Func::Add))
            && graph[reader].inputs.iter().any(|&input| stored(graph, input).is_ok())
    };
    let has_bias = match graph[id].inputs.get(2) {
        Some(&bias) => splat(graph, bias) != Ok(0.0),
        None => graph.consumers(id).all(adds_constant),
    };
    let has_negative_weight = || {
        let weights = stored(graph, graph[id].inputs[1]).ok().and_then(|x| x.load().ok());
        let weights = weights.as_ref().and_then(|weights| weights.elements::<f32>().ok());
        weights.is_none_or(|weights| weights.iter().any(|&weight| weight < 0.0))
    };
    !(has_bias && has_negative_weight())
}
