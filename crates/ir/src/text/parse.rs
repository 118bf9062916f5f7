//! Reading graphs.

use std::str::FromStr;
use std::sync::Arc;

use pellucid_source::{Handle, ValueId};
use pellucid_tensor::{Dim, Tensor, byte_size, with_element};
use rustc_hash::FxHashMap;

use super::scanner::{ParseError, Parsed, Scanner};
use crate::{
    Activations, Algorithm, Conv, Encoding, Format, Func, Graph, Host, If, KernelId, Levels,
    Location, Loop, Math, Node, NodeId, Op, Pool, Program, Reduction, Span, Type, Update, Window,
};

impl FromStr for Graph {
    type Err = ParseError;

    fn from_str(text: &str) -> Parsed<Self> {
        let mut scanner = Scanner::new(text);
        let graph = graph(&mut scanner)?;
        if scanner.is_done() { Ok(graph) } else { Err(scanner.expected("the end")) }
    }
}

/// Its locations are those of the values that its nodes list.
impl FromStr for Program {
    type Err = ParseError;

    fn from_str(text: &str) -> Parsed<Self> {
        let graph: Graph = text.parse()?;
        let locations = graph.exact_values().into_iter().map(|value| (value, Location::Exact));
        Ok(Self { locations: locations.collect(), graph, ..Self::default() })
    }
}

fn graph<'a>(s: &mut Scanner<'a>) -> Parsed<Graph> {
    let mut graph = Graph::default();
    let mut names = FxHashMap::<&'a str, NodeId>::default();
    let operand = |s: &mut Scanner<'a>, names: &FxHashMap<&str, NodeId>| {
        s.expect("%")?.word("an earlier node", |name| names.get(name).copied())
    };
    while !s.eat("return") {
        let unused = |name| (!names.contains_key(name)).then_some(name);
        let name = s.expect("%")?.word("a new name", unused)?;
        let declared = s.after(":", Scanner::ty)?;
        let kind = s.expect("=")?.word("an operation", Some)?;
        let inputs = s.after("(", |s| s.items(")", |s| operand(s, &names)))?.unwrap_or_default();
        let op = op(s, kind, declared.as_ref())?;
        let handle = s.after("@", Scanner::literal)?.map(Handle);
        let id = graph.add(op, &inputs, handle).map_err(|error| s.error(error))?;
        if let Some(declared) = declared.filter(|declared| *declared != graph[id].ty) {
            return Err(s.error(format!("expected the type {}, found {declared}", graph[id].ty)));
        }
        annotate(s, &mut graph[id])?;
        names.insert(name, id);
    }
    while s.sees("%") && graph.outputs.is_empty() || s.eat(",") {
        graph.outputs.push(operand(s, &names)?);
    }
    Ok(graph)
}

fn annotate(s: &mut Scanner, node: &mut Node) -> Parsed<()> {
    if s.eat("origins") {
        node.origins = s.list(|s| s.literal().map(Handle))?;
    }
    if s.eat("values") {
        node.values = s.list(|s| s.literal().map(ValueId))?;
    }
    node.kernel = s.after("kernel", Scanner::literal)?.map(KernelId);
    node.layout = s.after("layout", axes)?;
    node.pinned |= s.eat("pinned");
    node.flushes = s.eat("flushes");
    node.in_concat = s.eat("in_concat");
    Ok(())
}

fn op(s: &mut Scanner, kind: &str, declared: Option<&Type>) -> Parsed<Op> {
    let typed = |s: &Scanner| declared.ok_or_else(|| s.error(format!("expected a typed {kind}")));
    let fixed =
        |s: &Scanner| typed(s)?.fixed_shape().ok_or_else(|| s.error("expected fixed sizes"));
    Ok(match kind {
        "input" => Op::Input(typed(s)?.clone()),
        "constant" => {
            let (ty, shape) = (typed(s)?, fixed(s)?);
            Op::Constant(constant(s, ty, &shape)?)
        }
        "decode" => {
            let (shape, name) = (fixed(s)?, s.string()?);
            let format = Format::named(&name).ok_or_else(|| s.error("expected a known format"))?;
            Op::Decode(Box::new(Encoding { format, shape, parameters: s.list(Scanner::literal)? }))
        }
        "dims" => Op::Dims(fixed(s)?, s.list(Scanner::dim)?),
        "iota" => Op::Iota(s.dim()?),
        "cast" => Op::Map(Func::Cast(s.dtype()?)),
        "narrow" => Op::Map(Func::Narrow(s.dtype()?)),
        "bitcast" => Op::Map(Func::Bitcast(s.dtype()?)),
        "reshape" => Op::Reshape(s.list(Scanner::dim)?),
        "transpose" => Op::Transpose(axes(s)?),
        "slice" => Op::Slice(s.list(span)?),
        "expand" => Op::Expand(s.list(Scanner::dim)?),
        "windows" => {
            Op::Windows { axis: s.literal()?, window: window(s)?, count: s.expect("count")?.dim()? }
        }
        "concat" => Op::Concat(s.literal()?),
        "pad" => Op::Pad(pads(s)?),
        "gather" => Op::Gather(s.literal()?),
        "scatter" => Op::Scatter(s.after("with", reduction)?),
        "append" => Op::Update(Update::Append(s.literal()?)),
        "update_rows" => Op::Update(Update::Rows(s.after("with", reduction)?)),
        "splice" => Op::Splice { axis: s.literal()?, length: s.expect("to")?.dim()? },
        "reduce" => Op::Reduce(reduction(s)?, axes(s)?),
        "mean" => Op::Mean(axes(s)?),
        "softmax" => Op::Softmax(s.literal()?),
        "normalize" => Op::Normalize {
            axes: axes(s)?,
            epsilon: s.expect("epsilon")?.literal()?,
            center: s.eat("center"),
        },
        "matmul" => Op::MatMul {
            narrow: s.eat("narrow"),
            activations: match [s.eat("may_quantize"), s.eat("quantized"), s.eat("levels")] {
                [_, _, true] => Activations::Levels,
                [_, true, _] => Activations::Quantized,
                [true, _, _] => Activations::MayQuantize,
                _ => Activations::Exact,
            },
        },
        "quantize" => Op::Quantize,
        "lookup" => Op::Lookup { image: s.eat("image") },
        "int_matmul" => Op::IntMatMul,
        "conv" => Op::Conv(Box::new(conv(s)?)),
        "int_conv" => Op::IntConv(Box::new(conv(s)?), s.after("levels", levels)?),
        "int_add" => Op::IntAdd { factors: two(s)?, levels: levels(s.expect("levels")?)? },
        "pool" => Op::Pool(Box::new(pool(s)?)),
        "attention" => Op::Attention {
            scale: s.expect("scale")?.literal()?,
            softcap: s.after("softcap", Scanner::literal)?,
            zero_nan: s.eat("zero_nan"),
            zero_masked: s.eat("zero_masked"),
        },
        "descend" => Op::Descend { depth: s.expect("depth")?.literal()? },
        "measure" => Op::Measure(s.symbol()?),
        "host" => {
            let node = Arc::new(pellucid_source::Node::new(Handle(0), &s.string()?, 0, &[], &[]));
            Op::Host(Box::new(Host { node, results: s.list(Scanner::ty)? }))
        }
        "if" => {
            let results = s.list(Scanner::ty)?;
            Op::If(Box::new(If { results, branches: [subgraph(s)?, subgraph(s)?] }))
        }
        "loop" => Op::Loop(Box::new(Loop {
            results: s.list(Scanner::ty)?,
            carried: s.expect("carried")?.literal()?,
            body: subgraph(s)?,
        })),
        "result" => Op::Result(s.literal()?),
        _ => {
            let func = Func::from_name(kind).or(Math::from_name(kind).map(Func::Math));
            Op::Map(func.ok_or_else(|| s.error(format!("expected an operation, found {kind:?}")))?)
        }
    })
}

fn constant(s: &mut Scanner, ty: &Type, shape: &[usize]) -> Parsed<Tensor> {
    let len = byte_size(ty.dtype, shape).map_err(|error| s.error(error))? / ty.dtype.size();
    with_element!(ty.dtype, T => {
        let mut listed = s.list(|s| if s.eat("...") { Ok(None) } else { s.literal().map(Some) })?;
        let repeats = listed.pop_if(|last| last.is_none()).is_some();
        let elements: Option<Vec<T>> = listed.into_iter().collect();
        let mut elements = elements.ok_or_else(|| s.error("expected `...` to come last"))?;
        if repeats {
            let spare = s.spare_elements.checked_sub(len);
            s.spare_elements = spare.ok_or_else(|| s.error("expected fewer repeated elements"))?;
            elements = elements.into_iter().cycle().take(len).collect();
        }
        Tensor::new(shape, elements).map_err(|error| s.error(error))
    })
}

fn conv(s: &mut Scanner) -> Parsed<Conv> {
    let (windows, pads) = (s.list(window)?, pads(s.expect("pads")?)?);
    let (Ok(windows), Ok(pads)) = (windows.try_into(), pads.try_into()) else {
        return Err(s.error("expected two windows and two pairs of pads"));
    };
    let groups = s.after("groups", Scanner::literal)?.unwrap_or(1);
    let square = s.after("winograd", Scanner::literal)?.map(Algorithm::Winograd);
    let line = s.after("line", Scanner::literal)?.map(Algorithm::WinogradLine);
    let dots = s.eat("dots").then_some(Algorithm::Dots);
    let algorithm = square.or(line).or(dots).unwrap_or(Algorithm::Direct);
    Ok(Conv { windows, pads, groups, algorithm, narrow: s.eat("narrow") })
}

fn levels(s: &mut Scanner) -> Parsed<Levels> {
    let (dtype, zero) = (s.dtype()?, s.expect("zero")?.literal()?);
    Ok(Levels { dtype, zero, range: two(s.expect("range")?)? })
}

fn two<T: FromStr>(s: &mut Scanner) -> Parsed<[T; 2]> {
    s.list(Scanner::literal)?.try_into().map_err(|_| s.error("expected two numbers"))
}

fn pool(s: &mut Scanner) -> Parsed<Pool> {
    let (reduction, windows) = (reduction(s)?, s.list(window)?);
    let pads = s.expect("pads")?.list(Scanner::dim)?;
    let counts = s.expect("counts")?.list(Scanner::dim)?;
    match (windows.try_into(), pads.try_into(), counts.try_into()) {
        (Ok(windows), Ok(pads), Ok(counts)) => Ok(Pool { reduction, windows, pads, counts }),
        _ => Err(s.error("expected two windows, two pads and two counts")),
    }
}

fn subgraph(s: &mut Scanner) -> Parsed<Graph> {
    let graph = s.expect("{")?.nested(graph)?;
    s.expect("}")?;
    Ok(graph)
}

fn axes(s: &mut Scanner) -> Parsed<Vec<usize>> {
    s.list(Scanner::literal)
}

fn reduction(s: &mut Scanner) -> Parsed<Reduction> {
    s.word("sum, product, max or min", Reduction::from_name)
}

fn pads(s: &mut Scanner) -> Parsed<Vec<(Dim, Dim)>> {
    s.list(|s| s.expect("(")?.pair())
}

/// `start:len`, or `start:len:step`.
fn span(s: &mut Scanner) -> Parsed<Span> {
    let (start, len) = (s.dim()?, s.expect(":")?.dim()?);
    Ok(Span { start, len, step: s.after(":", Scanner::dim)?.unwrap_or(Dim::ONE) })
}

fn window(s: &mut Scanner) -> Parsed<Window> {
    match s.expect("(")?.items(")", Scanner::literal)?[..] {
        [size, stride, dilation] => Ok(Window { size, stride, dilation }),
        _ => Err(s.error("expected a window's size, stride and dilation")),
    }
}
