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
        (random.coin(), random.coin(), random.coin(), random.pick(&[0.3, -1.0, 4.0, 12.0]));
    let (zero_masked, softcap) = (random.coin(), random.pick(&[None, None, None, Some(2.0)]));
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
            random.spoil(&mut data);
            (data, strides)
        });
    let (hidden, share) =
        (random.pick(&[f32::NEG_INFINITY, f32::MIN]), random.pick(&[0, 3, 9, 10]));
    mask.0.iter_mut().filter(|_| random.below(10) < share).for_each(|value| *value = hidden);
    let rows = outer * inner * s;
    if share == 0 && !mask.1[2..].contains(&0) {
        for at in
            (0..rows * t).map(|at| [at / t / s / inner, at / t / s % inner, at / t % s, at % t])
        {
            if at[3] > at[2] + t / 3 || at[3] + 100 < at[2] {
                mask.0[offset(at, mask.1)] = hidden;
            }
        }
    }
    let spans: Option<Vec<i32>> = (random.below(3) == 0)
        .then(|| (0..2 * s).map(|at| (random.below(t + 3) / (2 - at % 2)) as i32 - 1).collect());
    let place_of = |row: usize| (row / s / inner, row / s % inner, row % s);
    let mut expected = Vec::new();
    for (i, j, query) in (0..rows).map(place_of) {
        let at = |(data, strides): &(Vec<f32>, _), row, col| {
            f64::from(data[offset([i, j, row, col], *strides)])
        };
        let bound =
            |spans: &[i32], side: usize| spans[2 * query + side].clamp(0, t as i32) as usize;
        let keys = spans.as_ref().map_or(0..t, |spans| bound(spans, 0)..bound(spans, 1));
        let scores: Vec<f64> = keys
            .clone()
            .map(|key| {
                let dot: f64 = (0..d).map(|col| at(&q, query, col) * at(&k, key, col)).sum();
                let (score, cap) = (dot * f64::from(scale), softcap.map(f64::from));
                cap.map_or(score, |cap| cap * (score / cap).tanh())
                    + if masked { at(&mask, query, key) } else { 0.0 }
            })
            .collect();
        let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
        let weights = scores.iter().map(|score| f64::from(((score - peak).exp() / total) as f32));
        let ignored = zero_masked && scores.iter().all(|&score| score == f64::NEG_INFINITY);
        let weights: Vec<f64> =
            weights.map(|p| if ignored || zero_nan && p.is_nan() { 0.0 } else { p }).collect();
        expected.extend((0..dv).map(|col| {
            keys.clone().zip(&weights).map(|(key, p)| p * at(&v, key, col)).sum::<f64>()
        }));
    }
    // Heads side by side in each row, as the product after attention wants them.
    let out_strides = [s * inner * dv, dv, inner * dv, 1].map(|stride| stride as isize);
    let batch = [0, 1].map(|axis| AttentionAxis {
        len: [outer, inner][axis],
        q: q.1[axis],
        k: k.1[axis],
        v: v.1[axis],
        mask: mask.1[axis],
        spans: 0,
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
            let spans = spans.as_ref().map(|spans| Guarded::new(spans, place));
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
                spans: spans.as_ref().map(|spans| Matrix::dense(spans.ptr.cast(), 2)),
                softcap,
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
            5e-6 * f64::from(scale).max(4.0),
            &format!("{isa} {batch:?} {s}x{t}x{d}x{dv} {masked} {zero_nan}"),
        );
    }
}

/// One head with dense operands, whose queries and values have `d` columns.
fn head(isa: Isa, [q, k, v]: [&[f32]; 3], d: usize, mask: &[f32], spans: &[i32]) -> Vec<f32> {
    let (s, t) = (q.len() / d, k.len() / d);
    let out = Guarded::new(q, Place::End);
    let [q, k, v] = [q, k, v].map(|data| Matrix::dense(data.as_ptr(), d));
    let operands = AttentionOperands {
        batch: &[],
        s,
        t,
        d,
        dv: d,
        q,
        k,
        v,
        mask: (!mask.is_empty()).then(|| Matrix::dense(mask.as_ptr(), t)),
        spans: (!spans.is_empty()).then(|| Matrix::dense(spans.as_ptr().cast(), 2)),
        out: out.ptr,
        out_row_stride: d as isize,
        scale: 1.0,
        softcap: None,
        zero_nan: false,
        zero_masked: false,
    };
    run(&Attention::new(isa, operands, 1), [s, d], |row, col| out.get(row * d + col))
}

fn bits(floats: &[f32]) -> Vec<u32> {
    floats.iter().map(|x| x.to_bits()).collect()
}

#[test]
fn a_query_has_the_same_bits_however_the_prompt_is_split() {
    const D: usize = 12;
    let (mut random, len) = (Random(7), 1400);
    let [q, k, v] = [0; 3].map(|_| random.floats(len * D, 20));
    for window in [len, 300] {
        let span = |query: usize| (query + 1).saturating_sub(window)..query + 1;
        let attend = |isa, queries: std::ops::Range<usize>, keys: usize, hidden: Option<f32>| {
            let (mut mask, mut spans) = (Vec::new(), Vec::new());
            for span in queries.clone().map(span) {
                match hidden {
                    Some(x) => {
                        mask.extend((0..keys).map(|key| if span.contains(&key) { 0.0 } else { x }))
                    }
                    None => spans.extend([span.start as i32, span.end as i32]),
                }
            }
            let operands = [&q[queries.start * D..queries.end * D], &k[..keys * D], &v[..keys * D]];
            bits(&head(isa, operands, D, &mask, &spans))
        };
        for isa in isas() {
            let fused = if isa == Isa::Portable { isa } else { Isa::best(None) };
            let (whole, mut start) = (attend(fused, 0..len, len, None), 0);
            while start < len {
                let end = len.min(start + random.pick(&[1, 1, 2, 7, 33, 150]));
                let keys = len.min(end + random.pick(&[0, 0, 3, 500]));
                let hidden =
                    random.pick(&[None, Some(f32::MIN), Some(f32::NEG_INFINITY), Some(-1e4)]);
                let part = attend(isa, start..end, keys, hidden);
                assert!(
                    part == whole[start * D..end * D],
                    "{isa} {start}..{end} {keys} {hidden:?}"
                );
                start = end;
            }
        }
    }
}

#[test]
fn what_is_not_finite_reaches_only_the_queries_that_see_it() {
    let mut random = Random(8);
    let [q, k, v] = [0; 3].map(|_| random.floats(40 * 4, 20));
    let spans: Vec<i32> = (0..40).flat_map(|query| [0, query + 1]).collect();
    let (mut bad_k, mut bad_v) = (k.clone(), v.clone());
    (bad_k[30 * 4], bad_v[21 * 4]) = (f32::NAN, f32::INFINITY);
    for isa in isas() {
        let mut expected = head(isa, [&q, &k, &v], 4, &[], &spans);
        let found = head(isa, [&q, &bad_k, &bad_v], 4, &[], &spans);
        (21..30).for_each(|query| expected[query * 4] = f32::INFINITY);
        assert_eq!(bits(&found[..30 * 4]), bits(&expected[..30 * 4]));
        assert!(found[30 * 4..].iter().all(|x| x.is_nan()));
        // A probability of e^-95 is subnormal, not zero.
        let faint = head(isa, [&[1.0], &[0.0, -95.0], &[1.0, f32::INFINITY]], 1, &[], &[]);
        assert_eq!(faint, [f32::INFINITY]);
    }
}

#[test]
fn the_error_does_not_grow_with_the_number_of_keys() {
    let len = 1 << 21;
    let keys: Vec<f32> = (0..len).map(|key| key as f32 / len as f32).collect();
    for isa in isas() {
        for q in [0.0, 1.0] {
            let mean = head(isa, [&[q], &keys, &vec![1000.1; len]], 1, &[], &[])[0];
            assert!((mean / 1000.1 - 1.0).abs() < 5e-6, "{isa}: {mean}");
        }
    }
}
