use pellucid_simd::*;

use crate::harness::*;

/// Weights in blocks, and what they stand for as `[n, k]`.
struct Weights {
    shape: BlockShape,
    levels: Vec<u8>,
    scales: Vec<f32>,
    zeros: Option<Vec<f32>>,
    floats: Vec<f32>,
}

impl Weights {
    fn new(random: &mut Random, shape: BlockShape) -> Weights {
        let BlockShape { k, n, bits, block } = shape;
        let extreme = random.below(6) == 0;
        let byte = |_| if extreme { 255 } else { random.below(256) as u8 };
        let levels: Vec<u8> = (0..n * shape.column_bytes()).map(byte).collect();
        let (count, precision) = (n * shape.blocks(), random.pick(&[6, 10, 20]));
        let scales = random.floats(count, precision);
        let parts = random.pick(&[0, 1, 1000]);
        let zero = |_| random.below(parts << bits) as f32 / parts as f32;
        let zeros: Option<Vec<f32>> = (parts > 0).then(|| (0..count).map(zero).collect());
        let float = |at: usize| {
            let (col, row) = (at / k, at % k);
            let byte = levels[col * shape.column_bytes() + row * bits / 8];
            let level = u32::from(byte >> (row * bits % 8)) % (1 << bits);
            let index = col * shape.blocks() + row / block;
            let zero = zeros.as_ref().map_or((1 << (bits - 1)) as f32, |zeros| zeros[index]);
            (level as f32 - zero) * scales[index]
        };
        let floats = (0..n * k).map(float).collect();
        Weights { shape, levels, scales, zeros, floats }
    }

    fn pack(&self, isa: Isa) -> PackedBlocks {
        let mut packed =
            PackedBlocks::new(isa, self.shape, &self.scales, self.zeros.as_deref()).unwrap();
        let slab = (PackedBlocks::COLUMNS * self.shape.column_bytes()).max(1);
        for (index, levels) in self.levels.chunks(slab).enumerate() {
            let guarded = Guarded::new(levels, RUNS[index % 3].1);
            // SAFETY: it holds as many bytes.
            let levels = unsafe { std::slice::from_raw_parts(guarded.ptr, levels.len()) };
            packed.set_levels(index * PackedBlocks::COLUMNS, levels);
        }
        packed
    }
}

fn multiply(
    (a, strides): (&[f32], [isize; 2]),
    m: usize,
    activations: Activations,
    b: &PackedBlocks,
    (threads, place): (usize, Place),
) -> Vec<f32> {
    let n = b.shape().n;
    let (data, out) = (Guarded::new(a, place), Guarded::new(&vec![7.0; m * n], place));
    let a = Matrix { ptr: data.ptr, row_stride: strides[0], col_stride: strides[1] };
    let job = BlockMatMul::new(a, m, activations, b, out.ptr, threads);
    run(&job, [m, n], |row, col| out.get(row * n + col))
}

/// What 8-bit activations stand for.
fn rounded(row: &[f32], run: usize) -> Vec<f32> {
    let round = |run: &[f32]| {
        let peak = run.iter().fold(1e-30f32, |peak, x| peak.max(x.abs()));
        let finite = run.iter().all(|x| x.is_finite());
        let level = move |x: &f32| (x * (127.0 / peak)).round_ties_even() * (peak / 127.0);
        run.iter().map(|x| if finite { level(x) } else { f32::NAN }).collect::<Vec<_>>()
    };
    row.chunks(run).flat_map(round).collect()
}

#[test]
fn matches_the_naive_product_with_the_same_bits_for_any_rows_threads_and_fused_instruction_set() {
    let mut random = Random(16);
    for _ in 0..300 {
        let (m, k) =
            (random.pick(&[0, 1, 1, 2, 3, 7, 15, 150]), random.pick(&[0, 1, 16, 37, 96, 530]));
        let (n, bits) = (random.pick(&[0, 1, 9, 32, 47, 128, 301]), random.pick(&[2, 4, 8]));
        let shape = BlockShape { k, n, bits, block: random.pick(&[16, 32, 32, 48, 128]) };
        if m * k * n > 1_000_000 {
            continue;
        }
        let (weights, (strides, len)) = (Weights::new(&mut random, shape), random.layout([m, k]));
        let mut a = if random.below(6) == 0 { vec![-1.0; len] } else { random.floats(len, 20) };
        random.spoil(&mut a);
        let activations = random.pick(&[Activations::F32, Activations::I8]);
        let row = |row: usize| (0..k).map(|col| a[offset([row, col], strides)]).collect::<Vec<_>>();
        let mut expected = Vec::new();
        for mut row in (0..m).map(row) {
            if activations == Activations::I8 {
                row = rounded(&row, if shape.block.is_multiple_of(32) { 32 } else { 16 });
            }
            let term =
                |col, at: usize| f64::from(row[at]) * f64::from(weights.floats[col * k + at]);
            expected.extend((0..n).map(|col| (0..k).map(|at| term(col, at)).sum::<f64>()));
        }
        let (tolerance, mut fused) = (2e-6 * (k << bits) as f64, Vec::new());
        for isa in isas() {
            let (b, case) = (weights.pack(isa), format!("{isa} {m} {shape:?} {activations:?}"));
            let mut runs =
                RUNS.map(|how| multiply((&a, strides), m, activations, &b, how)).to_vec();
            let alone = |index| multiply((&row(index), [0, 1]), 1, activations, &b, RUNS[0]);
            runs.push((0..m).flat_map(alone).collect());
            if isa != Isa::Portable {
                fused.extend(runs);
                runs = fused.clone();
            }
            check(&runs, &expected, tolerance, &case);
        }
    }
}

#[test]
fn levels_are_multiplied_as_they_are() {
    let (mut random, m, k, n) = (Random(18), 3, 96, 47);
    for (isa, bits) in isas().flat_map(|isa| [2, 4, 8].repeat(6).into_iter().map(move |b| (isa, b)))
    {
        let weights = Weights::new(&mut random, BlockShape { k, n, bits, block: 32 });
        // The first row is all the least level, which no rounded activation is.
        let level = |at| if at < k { -128.0 } else { random.below(200) as f32 - 128.0 };
        let a = Vec::from_iter((0..m * k).map(level));
        let dot = |row: &[f32], column: &[f32]| -> f64 {
            row.iter().zip(column).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum()
        };
        let expected = a.chunks(k).flat_map(|row| weights.floats.chunks(k).map(|w| dot(row, w)));
        let (left, b) = ((&a[..], [k as isize, 1]), weights.pack(isa));
        let runs = RUNS.map(|how| multiply(left, m, Activations::Levels, &b, how));
        check(
            &runs,
            &Vec::from_iter(expected),
            1e-5 * (k << bits) as f64,
            &format!("{isa} {bits}"),
        );
    }
}

#[test]
fn a_gather_reads_columns_as_they_were_packed() {
    let (mut random, k, n) = (Random(17), 275, 41);
    for (isa, bits) in isas().flat_map(|isa| [2, 4, 8, 4, 4].map(|bits| (isa, bits))) {
        let weights = Weights::new(&mut random, BlockShape { k, n, bits, block: 48 });
        let (packed, place) = (weights.pack(isa), random.pick(&RUNS).1);
        let columns = Guarded::new(&Vec::from_iter(-1..=n as i64), place);
        let out = Guarded::new(&vec![7.0; (n + 2) * k], place);
        let job = BlockGather::new(&packed, columns.ptr, n + 2, out.ptr);
        let found = run(&job, [n + 2, k], |row, col| out.get(row * k + col));
        assert_eq!(found, [vec![0.0; k], weights.floats, vec![0.0; k]].concat());
    }
}
