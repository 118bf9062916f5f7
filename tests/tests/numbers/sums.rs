//! The error of a reduction does not grow with its length, and a flat row normalizes to zero.

use pellucid::{DType, Dim, Graph, GraphBuilder, Model, Options, Tensor, Value};
use pellucid_tests::dice::Dice;

use crate::{both_ways, ints};

/// In units of rounding, 2^-24 for f32: the bound that docs/numbers.md states.
const BOUND: f64 = 80.0;

/// A row repeats after this many elements. So its exact sums are cheap at any length, and its
/// rounding errors pile up instead of cancelling.
const PERIOD: usize = 1009;

/// Each row's offset, and the size of its noise.
const ROWS: [(f64, f64); 8] = [
    (0.1, 0.0),
    (-777.7, 0.0),
    (1.0, 0.001),
    (1e4, 1.0),
    (-3e5, 0.1),
    (0.0, 1.0),
    (0.5, 0.5),
    (0.0, 1e-3),
];

struct Row {
    period: Vec<f64>,
    len: usize,
}

impl Row {
    /// The sum of `term` over the row, as good as exact: by Neumaier's algorithm, in f64.
    fn sum(&self, term: impl Fn(f64) -> f64) -> f64 {
        let (mut sum, mut lost) = (0.0f64, 0.0);
        for (index, &x) in self.period.iter().enumerate().take(self.len) {
            let term = term(x) * (self.len - index).div_ceil(PERIOD) as f64;
            let (large, small) = if sum.abs() < term.abs() { (term, sum) } else { (sum, term) };
            sum += term;
            lost += small - (sum - large);
        }
        sum + lost
    }

    fn mean(&self, term: impl Fn(f64) -> f64) -> f64 {
        self.sum(term) / self.len as f64
    }

    fn log_sum_exp(&self) -> (f64, f64) {
        let peak = self.period.iter().take(self.len).copied().fold(f64::MIN, f64::max);
        (peak, self.sum(|x| (x - peak).exp()).ln())
    }

    /// The first element less the mean, and the variance.
    fn centered(&self) -> (f64, f64) {
        let first = self.period[0];
        let shift = self.mean(|x| x - first);
        (-shift, self.mean(|x| (x - first - shift).powi(2)))
    }

    /// What an operator gives for the row's first element, and the size that its error is held to.
    fn expected(&self, op: &str) -> (f64, f64) {
        let (first, epsilon) = (self.period[0], f64::from(1e-5f32));
        let relative = |y: f64| (y, y.abs());
        let absolute = |y: f64| (y, y.abs().max(1.0));
        match op {
            "ReduceSum" => (self.sum(|x| x), self.sum(f64::abs)),
            "ReduceMean" | "GlobalAveragePool" | "AveragePool" => {
                (self.mean(|x| x), self.mean(f64::abs))
            }
            "ReduceL1" => relative(self.sum(f64::abs)),
            "ReduceSumSquare" => relative(self.sum(|x| x * x)),
            "ReduceL2" | "GlobalLpPool" => relative(self.sum(|x| x * x).sqrt()),
            "RMSNormalization" => relative(first / (self.mean(|x| x * x) + epsilon).sqrt()),
            "InstanceNormalization" | "GroupNormalization" | "LayerNormalization" => {
                let (centered, variance) = self.centered();
                absolute(centered / (variance + epsilon).sqrt())
            }
            _ => match (op, self.log_sum_exp()) {
                ("ReduceLogSumExp", (peak, log)) => absolute(peak + log),
                ("LogSoftmax", (peak, log)) => absolute(first - peak - log),
                (_, (peak, log)) => relative((first - peak - log).exp()),
            },
        }
    }
}

const OPERATORS: &str = "ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp
    GlobalAveragePool GlobalLpPool AveragePool Softmax LogSoftmax InstanceNormalization
    GroupNormalization LayerNormalization RMSNormalization";

/// Applies an operator along the last axis of `[1, rows, len]`.
fn along_rows(graph: &mut GraphBuilder, op: &str, x: Value, dtype: DType, len: usize) -> Value {
    let mut filled =
        |len, number: f64| graph.constant(Tensor::vector(vec![number; len]).cast(dtype));
    let (one, ones, zeros) = (filled(1, 1.0), filled(ROWS.len(), 1.0), filled(ROWS.len(), 0.0));
    let last = ints(graph, &[2]);
    match op {
        "AveragePool" => graph.node(op, [x]).attribute("kernel_shape", [len as i64]).output(),
        "InstanceNormalization" => graph.op(op, [x, ones, zeros]),
        "GroupNormalization" => {
            graph.node(op, [x, ones, zeros]).attribute("num_groups", ROWS.len() as i64).output()
        }
        "LayerNormalization" | "RMSNormalization" => graph.op(op, [x, one]),
        _ if op.starts_with("Reduce") => graph.op(op, [x, last]),
        _ => graph.op(op, [x]),
    }
}

/// Gives each operator's first result for each row.
fn reductions(dtype: DType, size: Dim, len: usize, channels_last: bool) -> Graph {
    let mut graph = GraphBuilder::with_opset(23);
    let x = if channels_last {
        let x = graph.input("x", dtype, [1.into(), size, ROWS.len().into()]);
        graph.node("Transpose", [x]).attribute("perm", [0, 2, 1]).output()
    } else {
        graph.input("x", dtype, [1.into(), ROWS.len().into(), size])
    };
    let outputs = OPERATORS.split_whitespace().map(|op| {
        let (y, first) = (along_rows(&mut graph, op, x, dtype, len), ints(&mut graph, &[0]));
        (op, graph.node("Gather", [y, first]).attribute("axis", 2).output())
    });
    let outputs: Vec<_> = outputs.collect();
    graph.finish(outputs).unwrap()
}

fn tensor_of(rows: &[Row], dtype: DType, channels_last: bool) -> Tensor {
    let len = rows[0].len;
    let repeated = |period: Vec<f64>, elements: usize| {
        let mut bytes = Tensor::vector(period).cast(dtype).bytes().repeat(len.div_ceil(PERIOD));
        bytes.truncate(elements * dtype.size());
        bytes
    };
    let (shape, bytes) = if channels_last {
        let period = (0..PERIOD).flat_map(|at| rows.iter().map(move |row| row.period[at]));
        ([1, len, rows.len()], repeated(period.collect(), len * rows.len()))
    } else {
        let each: Vec<_> = rows.iter().map(|row| repeated(row.period.clone(), len)).collect();
        ([1, rows.len(), len], each.concat())
    };
    Tensor::from_bytes(dtype, &shape, bytes).unwrap()
}

fn check(dice: &mut Dice, dtype: DType, len: usize, channels_last: bool, options: &Options) {
    let rows = ROWS.map(|(offset, noise)| {
        let period = (0..PERIOD).map(|_| offset + noise * dice.range(-1.0..=1.0));
        Row { period: Tensor::vector(period.collect()).cast(dtype).to_f64(), len }
    });
    let size = if dice.flag() { len.into() } else { Dim::from("len") };
    let model = Model::new(&reductions(dtype, size, len, channels_last), options).unwrap();
    let outputs = model.run(&[("x", &tensor_of(&rows, dtype, channels_last))]).unwrap();
    let unit = if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() } / 2.0;
    for (op, found) in outputs.iter() {
        for ((row, data), found) in rows.iter().zip(ROWS).zip(found.to_f64()) {
            let (expected, scale) = row.expected(op);
            assert!(
                (found - expected).abs() <= BOUND * unit * scale,
                "{op} of {len} {dtype} like {data:?}, channels last: {channels_last}: \
                 expected {expected}, found {found}"
            );
        }
    }
}

#[test]
fn reductions_of_any_length_stay_within_the_bound() {
    let mut dice = Dice::new(0);
    // At the edges of a block, then one of each magnitude.
    let drawn = (1..=5).map(|power| dice.range(10usize.pow(power)..=3 * 10usize.pow(power)));
    let lens: Vec<_> = [1, 63, 64, 65, 1024, 1025].into_iter().chain(drawn).collect();
    for (index, len) in lens.into_iter().enumerate() {
        for channels_last in [false, true] {
            let options = Options::new().optimize(index % 2 == 0);
            check(&mut dice, DType::F32, len, channels_last, &options);
        }
    }
}

#[test]
fn reductions_of_ten_million_terms_stay_within_the_bound() {
    for channels_last in [false, true] {
        check(&mut Dice::new(1), DType::F32, 10_000_000, channels_last, &Options::new());
    }
}

#[test]
fn reductions_of_doubles_stay_within_the_bound() {
    for channels_last in [false, true] {
        check(&mut Dice::new(2), DType::F64, 100_003, channels_last, &Options::new());
    }
}

/// Axes that are apart in memory make loops within loops, each of which is short.
#[test]
fn a_sum_over_several_axes_stays_within_the_bound() {
    let x = Tensor::new(&[300, 2, 300, 2, 9], vec![0.1f32; 300 * 2 * 300 * 2 * 9]).unwrap();
    for (axes, terms) in [(&[0, 2][..], 90_000), (&[0, 2, 4], 810_000)] {
        let mut graph = GraphBuilder::new();
        let (input, axes) =
            (graph.input("x", DType::F32, x.shape().to_vec()), ints(&mut graph, axes));
        let sum = graph.op("ReduceSum", [input, axes]);
        let model = Model::new(&graph.finish([("y", sum)]).unwrap(), &Options::new()).unwrap();
        for found in model.run(&[("x", &x)]).unwrap().tensors()[0].to_f64() {
            let error = found / (f64::from(0.1f32) * f64::from(terms)) - 1.0;
            assert!(error.abs() <= BOUND * f64::from(f32::EPSILON) / 2.0, "{terms}: {found}");
        }
    }
}

#[test]
fn a_long_sum_keeps_an_infinity() {
    for (shape, axis) in [([8, 5000], 1), ([5000, 8], 0)] {
        let mut graph = GraphBuilder::new();
        let (x, axes) = (graph.input("x", DType::F32, shape), ints(&mut graph, &[axis]));
        let sum = graph.op("ReduceSum", [x, axes]);
        let model = Model::new(&graph.finish([("y", sum)]).unwrap(), &Options::new()).unwrap();
        let mut elements = vec![1.0f32; 40_000];
        elements[0] = f32::NEG_INFINITY;
        let outputs = model.run(&[("x", &Tensor::new(&shape, elements).unwrap())]).unwrap();
        assert_eq!(outputs.tensors()[0].to_f64()[..2], [f64::NEG_INFINITY, 5000.0]);
    }
}

#[test]
fn flat_rows_normalize_to_exactly_zero() {
    let values = [0.1, -0.7, 1234.567, 1e-20, 3e7, -1e30, f32::MIN, 77777.7];
    let mut graph = GraphBuilder::with_opset(23);
    let x = graph.input("x", DType::F32, [1.into(), ROWS.len().into(), Dim::from("len")]);
    let norms = ["InstanceNormalization", "GroupNormalization", "LayerNormalization"];
    let mut outputs = norms.map(|op| (op, along_rows(&mut graph, op, x, DType::F32, 0))).to_vec();
    let standardized = graph.node("MeanVarianceNormalization", [x]).attribute("axes", [2]).output();
    outputs.push(("MeanVarianceNormalization", standardized));
    // A norm that is spelled out, in any way, starts like this.
    for op in ["ReduceMean", "GlobalAveragePool"] {
        let mean = along_rows(&mut graph, op, x, DType::F32, 0);
        outputs.push((op, graph.op("Sub", [x, mean])));
    }
    for model in both_ways(&graph.finish(outputs).unwrap()) {
        for len in [3, 7, 100, 777, 5001] {
            let rows = values.iter().flat_map(|&value| vec![value; len]);
            let x = Tensor::new(&[1, values.len(), len], rows.collect()).unwrap();
            for (op, y) in model.run(&[("x", &x)]).unwrap().iter() {
                assert!(y.to_f64().iter().all(|&y| y == 0.0), "{op} of {len}: {y:?}");
            }
        }
    }
}
