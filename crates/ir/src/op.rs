//! The closed set of operations that every source operator is lowered to.

use std::sync::Arc;

use pellucid_tensor::{DType, Dim, Symbol, Tensor};

use crate::{Encoding, Func, Graph, Shape, Type};

/// Axes are never negative. Sizes that must agree are equal as expressions: a `Reshape` or an
/// `Expand` makes them so, and is checked at run time.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// One of [`Graph::inputs`]. A size that is a bare symbol with no value yet takes the
    /// tensor's; so it is with the results of `Host`, `If` and `Loop`.
    Input(Type),
    Constant(Tensor),
    /// The f32 tensor that its operands encode.
    Decode(Box<Encoding>),
    /// An i64 tensor of this shape whose elements are expressions.
    Dims(Vec<usize>, Vec<Dim>),
    /// The i64 vector `0..n`.
    Iota(Dim),

    /// Operands broadcast from the right; a size is the result's or the constant 1.
    Map(Func),

    /// This and the next four are views: they move no data unless strides cannot express them.
    Reshape(Shape),
    /// Axis `i` of the result is axis `permutation[i]` of the operand.
    Transpose(Vec<usize>),
    /// One span for each axis.
    Slice(Vec<Span>),
    /// Broadcasts from the right. A symbolic size may turn out to be 1.
    Expand(Shape),
    /// Turns `axis` into `count` positions of a window, whose elements are a new last axis.
    Windows {
        axis: usize,
        window: Window,
        count: Dim,
    },

    Concat(usize),
    /// `(data, fill: scalar)`, with the amounts before and after each axis, none negative.
    Pad(Vec<(Dim, Dim)>),
    /// `(data, indices: i32 or i64)`: the indices' axes replace this one. They wrap and are
    /// checked as by [`Func::WrapIndex`].
    Gather(usize),
    /// `(data [n, m], indices: i64 [k], updates [k, m])`: a copy of the data in which, in order,
    /// row `indices[i]` becomes `updates[i]`, or `func(row, updates[i])`. Indices are as Gather's.
    Scatter(Option<Reduction>),
    /// The value of its [`copying`](Update::copying) twin, in the memory of its first operand
    /// wherever the graph owns that memory and no later node needs what is overwritten.
    Update(Update),
    /// `(data, indices: i64, updates)`: the data, lengthened with zeros along the axis, in which
    /// each update in turn takes the position there that its index names. Indices are as Gather's,
    /// and broadcast to the updates along the other axes. It is in place as [`Update::Append`] is.
    Splice {
        axis: usize,
        length: Dim,
    },

    /// Keeps the axes, which ascend, as size 1. Not on f16 or bf16, like the rest below.
    Reduce(Reduction, Vec<usize>),
    /// The mean of floats, with axes as for `Reduce`. That of equal elements is exactly their value,
    /// which a sum that is rounded and then divided is not.
    Mean(Vec<usize>),
    Softmax(usize),
    /// `x / sqrt(mean(x^2) + epsilon)` over the axes, after `x -= mean(x)` if `center`.
    Normalize {
        axes: Vec<usize>,
        center: bool,
        epsilon: f32,
    },

    /// `[.., m, k] x [.., k, n]`; leading axes broadcast as in `Map`. With `narrow`, constant
    /// weights are kept in 16 bits where that is exact.
    MatMul {
        narrow: bool,
        activations: Activations,
    },
    /// `(x, scale: scalar, zero: u8 or i8 scalar)`: `round(x / scale) + zero` in f32, cast to the
    /// zero point's dtype.
    Quantize,
    /// `(x, table [256])`, each u8 or i8: the entry at the byte of each element. An `image` has
    /// four axes, and is best read and written with its channels last.
    Lookup {
        image: bool,
    },
    /// `(a [.., m, k], a_zero: scalar, b [k, n], b_zero: scalar or [n])`, each u8 or i8, to i32.
    IntMatMul,
    /// `(x [n, c, h, w], weights [o, c / groups, kh, kw], optional bias [o])`, in f32.
    Conv(Box<Conv>),
    /// `(x, x_zero: scalar, weights, weights_zero: [o])`, each u8 or i8, to exact i32 sums. With
    /// levels it also takes `(factors, offsets)`, each f32 `[o]`, and gives the levels of
    /// `sum * factor + offset`.
    IntConv(Box<Conv>, Option<Levels>),
    /// `(a, a_zero: scalar, b, b_zero: scalar)`, u8 or i8 images of one shape: the levels of
    /// `(a - a_zero) * factors[0] + (b - b_zero) * factors[1]`.
    IntAdd {
        factors: [f32; 2],
        levels: Levels,
    },
    /// The maximum or the sum of each window over `x [n, c, h, w]` in f32, or the maximum in 8 bits.
    Pool(Box<Pool>),
    /// `(q [.., s, d], k [.., t, d], v [.., t, e], optional additive mask [.., s, t])`, in f32:
    /// `softmax(scale * q k^T + mask) v`. K, V and the mask broadcast to q's leading axes, and the
    /// mask to `[s, t]`, as in `Map`. With `zero_nan`, NaN probabilities count as 0; with
    /// `zero_masked`, only those of a row whose scores are all `-inf` do.
    ///
    /// `softcap` makes each scaled score `cap * tanh(score / cap)`. A last operand of i32,
    /// `[.., s, 2]`, has the first key that each query sees and the one after its last. Other keys
    /// have no effect on it, and with none it gives zeros.
    Attention {
        scale: f32,
        softcap: Option<f32>,
        zero_nan: bool,
        zero_masked: bool,
    },

    /// `(keys [n, width], thresholds, columns, next, roots [trees])`: the i32 `[n, trees]` of the
    /// places that each row reaches from each root. A step goes from `at` to `next[at]`, or one
    /// further if `keys[columns[at]] > thresholds[at]`. Keys and thresholds are i32 or i64, and the
    /// rest u32.
    Descend {
        depth: usize,
    },

    /// Gives a symbol the value of an i64 scalar, and is that scalar.
    Measure(Symbol),
    Host(Box<Host>),
    If(Box<If>),
    Loop(Box<Loop>),
    /// One of the [`results`](Op::results) of its operand.
    Result(usize),
}

/// Whether the left side of a product with [`Blocks`](crate::Blocks) of weights is rounded to 8 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activations {
    Exact,
    /// It is exact, but the model allows a pass to round it.
    MayQuantize,
    Quantized,
    /// It holds only integers that an i8 does, so nothing is rounded.
    Levels,
}

/// A change to part of a tensor, which costs only as much as that part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Update {
    /// Adds to the end of an axis. It is in place where a loop or a decoder carries the result
    /// back to the first operand, which then has spare room.
    Append(usize),
    Rows(Option<Reduction>),
}

impl Update {
    /// The operation that gives the same value in new memory.
    pub fn copying(self) -> Op {
        match self {
            Self::Append(axis) => Op::Concat(axis),
            Self::Rows(reduction) => Op::Scatter(reduction),
        }
    }
}

/// The elements `start + i * step` for `i` in `0..len`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: Dim,
    pub step: Dim,
    pub len: Dim,
}

impl Span {
    pub fn new(start: impl Into<Dim>, len: impl Into<Dim>) -> Self {
        Self { start: start.into(), step: Dim::ONE, len: len.into() }
    }
}

/// A window sliding along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
}

impl Window {
    /// The distance from its first element to just past its last.
    pub fn extent(self) -> Dim {
        (Dim::from(self.size) - 1) * self.dilation + 1
    }

    /// How many whole windows fit in `len` elements.
    pub fn count(self, len: &Dim) -> Dim {
        (len - self.extent()).div_floor(&self.stride.into()) + 1
    }
}

/// Over no elements: 0, 1, and the least and the greatest value of the dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
}

impl Reduction {
    pub fn func(self) -> Func {
        match self {
            Self::Sum => Func::Add,
            Self::Product => Func::Mul,
            Self::Max => Func::Max,
            Self::Min => Func::Min,
        }
    }
}

/// A two-dimensional convolution; each pair is for height, then width.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub windows: [Window; 2],
    /// Zeros before and after, none negative.
    pub pads: [(Dim, Dim); 2],
    pub groups: usize,
    pub algorithm: Algorithm,
    /// As for `MatMul`.
    pub narrow: bool,
}

impl Conv {
    /// Whether integer kernels would fill their vectors, given the weights' first two sizes.
    pub fn suits_integers(&self, filters: usize, depth: usize) -> bool {
        let taps = self.windows[0].size.saturating_mul(self.windows[1].size);
        let is_depthwise = (filters, depth) == (self.groups, 1) && taps <= 64;
        self.groups == 1 || is_depthwise || filters / self.groups.max(1) >= 8
    }
}

/// How a float becomes a u8 or an i8: it is rounded to even, added to `zero` and clamped to `range`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Levels {
    pub dtype: DType,
    pub zero: i16,
    pub range: [i16; 2],
}

impl Levels {
    /// The whole range of a dtype, unless it is not u8 or i8, or `zero` is none of its values.
    pub fn new(dtype: DType, zero: i16) -> Option<Self> {
        let range = match dtype {
            DType::U8 => [0, 255],
            DType::I8 => [-128, 127],
            _ => return None,
        };
        (range[0]..=range[1]).contains(&zero).then_some(Self { dtype, zero, range })
    }
}

/// How a convolution is computed. One that does not apply to it counts as `Direct`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    Direct,
    /// Winograd's for a plain 3x3 kernel, with output tiles of this side.
    Winograd(usize),
    /// Winograd's along one axis, with output tiles of this length.
    WinogradLine(usize),
    /// A dot product for each output.
    Dots,
}

/// Each pair is for height, then width. What lies outside the image does not count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub reduction: Reduction,
    pub windows: [Window; 2],
    /// How far before the image the first window starts.
    pub pads: [Dim; 2],
    /// The numbers of windows.
    pub counts: [Dim; 2],
}

/// A source node that the reference interpreter's operator computes. The operands are the
/// inputs that the node has, without those left out; the results are its first outputs.
#[derive(Clone, Debug)]
pub struct Host {
    pub node: Arc<pellucid_source::Node>,
    pub results: Vec<Type>,
}

/// `(condition: bool scalar, arguments..)`. Both branches take all the arguments.
#[derive(Clone, Debug)]
pub struct If {
    /// For true, then for false.
    pub branches: [Graph; 2],
    pub results: Vec<Type>,
}

/// `(trips: i64 scalar, condition: bool scalar, carried.., arguments..)`.
///
/// The body takes `(iteration: i64 scalar, carried.., arguments..)`, binding its inputs' new
/// symbols afresh each time, and gives `(condition, carried.., scanned..)`. The results are the
/// last carried values, then the scanned ones stacked along a new first axis.
#[derive(Clone, Debug)]
pub struct Loop {
    pub body: Graph,
    pub carried: usize,
    pub results: Vec<Type>,
}

/// An operation that holds a source node or a graph is equal only to itself.
macro_rules! equal_by_identity {
    ($($ty:ty),*) => {$(
        impl PartialEq for $ty {
            fn eq(&self, other: &Self) -> bool {
                std::ptr::eq(self, other)
            }
        }
    )*};
}

equal_by_identity!(Host, If, Loop);

impl Op {
    pub fn is_view(&self) -> bool {
        use Op::*;
        matches!(self, Reshape(_) | Transpose(_) | Slice(_) | Expand(_) | Windows { .. })
    }

    /// The types of an operation with several results. Its own value is a placeholder that only
    /// [`Op::Result`] reads.
    pub fn results(&self) -> Option<&[Type]> {
        match self {
            Self::Host(host) => Some(&host.results),
            Self::If(branch) => Some(&branch.results),
            Self::Loop(repeat) => Some(&repeat.results),
            _ => None,
        }
    }

    pub fn subgraphs(&self) -> &[Graph] {
        match self {
            Self::If(branch) => &branch.branches,
            Self::Loop(repeat) => std::slice::from_ref(&repeat.body),
            _ => &[],
        }
    }

    pub fn subgraphs_mut(&mut self) -> &mut [Graph] {
        match self {
            Self::If(branch) => &mut branch.branches,
            Self::Loop(repeat) => std::slice::from_mut(&mut repeat.body),
            _ => &mut [],
        }
    }
}
