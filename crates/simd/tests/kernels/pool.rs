use pellucid_simd::*;

use crate::harness::*;

#[test]
fn pools() {
    let mut random = Random(9);
    for _ in 0..150 {
        let kind = random.pick(&[PoolKind::Max, PoolKind::Sum]);
        let (batch, channels) = (random.pick(&[0, 1, 1, 1, 2]), random.pick(&[0, 3, 8, 21, 75]));
        let mut pair = |choices: &[usize]| [random.pick(choices), random.pick(choices)];
        let (kernel, strides, dilations) =
            (pair(&[1, 2, 3, 5]), pair(&[1, 2, 3]), pair(&[1, 1, 3]));
        // Some windows lie wholly in the padding, on either side.
        let (pads, in_size, out_size) = (pair(&[0, 1, 4]), pair(&[0, 1, 7, 12]), pair(&[1, 4, 13]));
        let [in_stride, out_stride] = pair(&[0, 0, 5]).map(|gap| channels + gap);
        let (pixels, rows) = (batch * in_size[0] * in_size[1], batch * out_size[0] * out_size[1]);
        let mut input = random.floats(span([pixels, channels], [in_stride as isize, 1]), 20);
        random.spoil(&mut input);

        let pooled = |index: usize| {
            let (row, channel) = (index / channels, index % channels);
            let at = [row / out_size[1] % out_size[0], row % out_size[1]];
            let taps = (0..kernel[0] * kernel[1]).filter_map(|tap| {
                let tap = [tap / kernel[1], tap % kernel[1]];
                let [y, x] = [0, 1].map(|axis| {
                    (at[axis] * strides[axis] + tap[axis] * dilations[axis])
                        .checked_sub(pads[axis])
                        .filter(|&place| place < in_size[axis])
                });
                let pixel = (row / out_size[1] / out_size[0] * in_size[0] + y?) * in_size[1] + x?;
                Some(f64::from(input[pixel * in_stride + channel]))
            });
            match kind {
                PoolKind::Sum => taps.sum(),
                _ => taps.fold(f64::NEG_INFINITY, |a, b| if b > a || b.is_nan() { b } else { a }),
            }
        };
        let expected: Vec<f64> = (0..rows * channels).map(pooled).collect();
        for isa in isas() {
            let runs = RUNS.map(|(threads, place)| {
                let input = Guarded::new(&input, place);
                let out = Gapped::new([rows, channels], out_stride, place);
                let operands = PoolOperands {
                    kind,
                    kernel,
                    strides,
                    dilations,
                    pads,
                    batch,
                    channels,
                    in_size,
                    out_size,
                    input: input.ptr,
                    in_stride,
                    out: out.ptr(),
                    out_stride,
                };
                out.written_by(&Pool::new(isa, operands, threads))
            });
            let case = format!("{isa} {kind:?} {kernel:?} {strides:?} {dilations:?} {pads:?}");
            check(&runs, &expected, if kind == PoolKind::Max { 0.0 } else { 1e-5 }, &case);
        }
    }
}
