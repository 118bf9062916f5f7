use pellucid_simd::*;

use crate::harness::*;

#[test]
fn matches_naive_attention() {
    let mut random = Random(6);
    for _ in 0..400 {
        let batch = [random.pick(&[1, 2]), random.pick(&[0, 1, 1, 1, 3, 3, 3])];
        let (s, t) = (
            random.pick(&[0, 1, 1, 1, 2, 7, 16, 37, 270]),
            random.pick(&[0, 1, 5, 16, 43, 129, 530]),
        );
        let (d, dv) = (random.pick(&[0, 1, 8, 19, 64]), random.pick(&[0, 1, 7, 16, 41, 64]));
        if batch[0] * batch[1] * s * t * (d + dv + 8) < 3_000_000 {
            check_attention(&mut random, batch, [s, t, d, dv]);
        }
    }
}

fn check_attention(random: &mut Random, [outer, inner]: [usize; 2], [s, t, d, dv]: [usize; 4]) {
    let (grouped, masked, zero_nan, scale) =
        (random.coin(), random.coin(), random.coin(), random.pick(&[0.3, -1.0, 4.0]));
    let zero_masked = random.coin();
    let broadcast = [
        &[][..],
        if grouped { &[1] } else { &[] },
        random.pick(&[&[][..], &[0, 1], &[1, 2], &[3]]),
    ];
    let [q, k, v, mut mask] =
        [(s, d, 0), (t, d, 1), (t, dv, 1), (s, t, 2)].map(|(rows, cols, kind)| {
            let shape = [outer, inner, rows, cols];
            let (mut strides, _) = random.layout(shape);
            broadcast[kind].iter().for_each(|&axis| strides[axis] = 0);
            let mut data = random.floats(span(shape, strides), 20);
            if scale != 4.0 {
                random.spoil(&mut data);
            }
            (data, strides)
        });
    let (hidden, share) =
        (random.pick(&[f32::NEG_INFINITY, f32::MIN]), random.pick(&[0, 3, 9, 10]));
    mask.0.iter_mut().filter(|_| random.below(10) < share).for_each(|value| *value = hidden);
    let rows = outer * inner * s;
    let place_of = |row: usize| (row / s / inner, row / s % inner, row % s);
    let mut expected = Vec::new();
    for (i, j, query) in (0..rows).map(place_of) {
        let at = |(data, strides): &(Vec<f32>, _), row, col| {
            f64::from(data[offset([i, j, row, col], *strides)])
        };
        let scores: Vec<f64> = (0..t)
            .map(|key| {
                let dot: f64 = (0..d).map(|col| at(&q, query, col) * at(&k, key, col)).sum();
                dot * f64::from(scale) + if masked { at(&mask, query, key) } else { 0.0 }
            })
            .collect();
        let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
        let weights = scores.iter().map(|score| (score - peak).exp() / total);
        let ignored = zero_masked && scores.iter().all(|&score| score == f64::NEG_INFINITY);
        let weights: Vec<f64> =
            weights.map(|p| if ignored || zero_nan && p.is_nan() { 0.0 } else { p }).collect();
        expected.extend(
            (0..dv).map(|col| (0..t).map(|key| weights[key] * at(&v, key, col)).sum::<f64>()),
        );
    }
    // Heads side by side in each row, as the product after attention wants them.
    let out_strides = [s * inner * dv, dv, inner * dv, 1].map(|stride| stride as isize);
    let batch = [0, 1].map(|axis| AttentionAxis {
        len: [outer, inner][axis],
        q: q.1[axis],
        k: k.1[axis],
        v: v.1[axis],
        mask: mask.1[axis],
        out: out_strides[axis],
    });
    for isa in isas() {
        let runs = RUNS.map(|(threads, place)| {
            let guarded =
                [&q, &k, &v, &mask].map(|(data, strides)| (Guarded::new(data, place), strides));
            let [q, k, v, mask] = guarded.each_ref().map(|(data, strides)| Matrix {
                ptr: data.ptr,
                row_stride: strides[2],
                col_stride: strides[3],
            });
            let out = Guarded::new(&vec![7.0; rows * dv], place);
            let (mask, out_row_stride) = (masked.then_some(mask), out_strides[2]);
            let operands = AttentionOperands {
                batch: &batch,
                s,
                t,
                d,
                dv,
                q,
                k,
                v,
                mask,
                out: out.ptr,
                out_row_stride,
                scale,
                zero_nan,
                zero_masked,
            };
            run(&Attention::new(isa, operands, threads), [rows, dv], |row, col| {
                let (i, j, query) = place_of(row);
                out.get(offset([i, j, query, col], out_strides))
            })
        });
        check(
            &runs,
            &expected,
            2e-5,
            &format!("{isa} {batch:?} {s}x{t}x{d}x{dv} {masked} {zero_nan}"),
        );
    }
}
