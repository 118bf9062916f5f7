use pellucid_simd::*;

use crate::conv::random_shape;
use crate::harness::*;

fn bytes(random: &mut Random, len: usize) -> Vec<u8> {
    // The extremes are where sums of pairs saturate.
    let extreme = random.coin();
    let byte = |_| if extreme { random.pick(&[0, 127, 128, 255]) } else { random.below(256) as u8 };
    (0..len).map(byte).collect()
}

fn value(byte: u8, signed: bool) -> i32 {
    if signed { (byte as i8).into() } else { byte.into() }
}

fn random_levels(random: &mut Random) -> Levels {
    let range = random.pick(&[[0, 255], [-128, 127], [20, 90]]);
    Levels { zero: range[0] + random.below(70) as i32, range }
}

fn level(steps: f32, Levels { zero, range }: Levels) -> i32 {
    (steps.round_ties_even() as i32).saturating_add(zero).clamp(range[0], range[1]) & 255
}

#[test]
fn convolutions_are_exact() {
    let mut random = Random(10);
    for _ in 0..240 {
        let (groups, inputs, outputs) = match random.below(4) {
            0 => (random.pick(&[1, 3, 8, 21, 40]), 1, 1),
            1 => (random.pick(&[2, 3]), random.pick(&[1, 4, 9]), random.pick(&[1, 8, 17])),
            _ => (1, random.pick(&[0, 3, 16, 24, 64, 70]), random.pick(&[0, 5, 24, 37, 270])),
        };
        let shape = random_shape(&mut random, groups, inputs, outputs);
        check_conv(&mut random, shape);
    }
}

fn check_conv(random: &mut Random, shape: ConvShape) {
    let ConvShape { in_channels, out_channels, groups, kernel, strides, dilations } = shape;
    let (inputs, outputs, taps) =
        (in_channels / groups, out_channels / groups, kernel[0] * kernel[1]);
    let (batch, in_size, out_size, pads) = loop {
        let batch = random.pick(&[0, 1, 1, 1, 1, 2]);
        let in_size = [random.pick(&[0, 1, 1, 7, 9, 19]), random.pick(&[0, 1, 7, 15, 33, 1100])];
        let [pads, after] = [(); 2].map(|()| kernel.map(|side| random.pick(&[0, 0, side / 2, 2])));
        let out_size = [0, 1].map(|axis| {
            let room = (in_size[axis] + pads[axis] + after[axis])
                .checked_sub((kernel[axis] - 1) * dilations[axis] + 1);
            room.map_or(0, |room| room / strides[axis] + 1)
        });
        if batch * out_size[0] * out_size[1] * out_channels * (inputs * taps + 8) < 1_500_000 {
            break (batch, in_size, out_size, pads);
        }
    };
    let (x_signed, signed, rows) =
        (random.coin(), random.coin(), batch * out_size[0] * out_size[1]);
    let input = bytes(random, batch * in_size[0] * in_size[1] * in_channels);
    let (weights, zero) =
        (bytes(random, out_channels * inputs * taps), value(random.below(256) as u8, x_signed));
    let centred = random.coin().then_some(if signed { 0 } else { 128 });
    let zeros: Vec<_> =
        bytes(random, out_channels).iter().map(|&z| centred.unwrap_or(value(z, signed))).collect();
    let levels = random.coin().then(|| random_levels(random));
    let factors: Vec<_> =
        (0..out_channels).map(|_| random.pick(&[0.5, 1e-3, -3e-3, 1e-4])).collect();
    let offsets: Vec<_> = random.floats(out_channels, 2).iter().map(|x| x * 30.0).collect();
    let result = |index: usize| {
        let (pixel, out) = (index / out_channels, index % out_channels);
        let (line, mut sum) = (pixel / out_size[1], 0);
        for tap in 0..taps {
            let [y, x] = [
                (0, line % out_size[0], tap / kernel[1]),
                (1, pixel % out_size[1], tap % kernel[1]),
            ]
            .map(|(axis, at, tap)| {
                (at * strides[axis] + tap * dilations[axis]).wrapping_sub(pads[axis])
            });
            for channel in (0..inputs).filter(|_| y < in_size[0] && x < in_size[1]) {
                let pixel = (line / out_size[0] * in_size[0] + y) * in_size[1] + x;
                let x =
                    value(input[pixel * in_channels + out / outputs * inputs + channel], x_signed);
                sum += (x - zero)
                    * (value(weights[(out * inputs + channel) * taps + tap], signed) - zeros[out]);
            }
        }
        levels.map_or(sum, |levels| level(sum as f32 * factors[out] + offsets[out], levels))
    };
    let expected: Vec<_> = (0..rows * out_channels).map(result).collect();

    let (row_stride, size) =
        (out_channels + random.pick(&[0, 5]), if levels.is_some() { 1 } else { 4 });
    for isa in isas() {
        let packed = PackedIntConv::new(isa, shape, &weights, signed, &zeros).unwrap();
        for (threads, place) in RUNS {
            let [factors, offsets] = [&factors, &offsets].map(|all| Guarded::new(all, place));
            let len = size * span([rows, out_channels], [row_stride as isize, 1]);
            let (input, out) = (Guarded::new(&input, place), Guarded::new(&vec![7u8; len], place));
            let scaling =
                levels.map(|levels| Scaling { factors: factors.ptr, offsets: offsets.ptr, levels });
            let operands = IntConvOperands {
                batch,
                in_size,
                out_size,
                pads,
                input: IntInput { ptr: input.ptr, signed: x_signed, zero },
                out: IntOutput { ptr: out.ptr, row_stride, scaling },
            };
            let read = |row: usize, col: usize| {
                let at = size * (row * row_stride + col);
                (0..size).fold(0, |word, byte| word | i32::from(out.get(at + byte)) << (8 * byte))
            };
            let found = run(&IntConv::new(&packed, operands, threads), [rows, out_channels], read);
            assert!(found == expected, "{isa} {shape:?} {operands:?}");
            let mut gaps = (0..len).filter(|at| at / size % row_stride >= out_channels);
            assert!(gaps.all(|at| out.get(at) == 7), "a gap is written");
        }
    }
}

#[test]
fn sums_are_quantized_again() {
    let mut random = Random(11);
    for _ in 0..60 {
        let shape @ [rows, cols] = [random.pick(&[0, 1, 7, 900]), random.pick(&[0, 3, 24, 45])];
        let levels = random_levels(&mut random);
        let terms = [(); 2].map(|()| {
            let signed = random.coin();
            let zero = value(random.below(256) as u8, signed);
            (bytes(&mut random, rows * cols), signed, zero, random.pick(&[0.5, 0.31, 2.7]))
        });
        let steps = |at: usize| {
            terms
                .iter()
                .map(|(x, signed, zero, factor)| (value(x[at], *signed) - zero) as f32 * factor)
                .sum()
        };
        let expected: Vec<_> = (0..rows * cols).map(|at| level(steps(at), levels) as u8).collect();
        for (isa, (threads, place)) in isas().flat_map(|isa| RUNS.map(|run| (isa, run))) {
            let guarded = terms.each_ref().map(|term| Guarded::new(&term.0, place));
            let out = Guarded::new(&vec![7; rows * cols], place);
            let terms = [0, 1].map(|i| {
                (IntInput { ptr: guarded[i].ptr, signed: terms[i].1, zero: terms[i].2 }, terms[i].3)
            });
            let job = IntAdd::new(isa, terms, levels, out.ptr, shape, threads);
            assert!(
                run(&job, shape, |row, col| out.get(row * cols + col)) == expected,
                "{isa} {shape:?}"
            );
        }
    }
}

#[test]
fn pools_pick_the_greatest_level() {
    let mut random = Random(13);
    for (channels, signed) in [(3, false), (37, true), (64, false), (64, true)] {
        let input = bytes(&mut random, 5 * 5 * channels);
        let greatest = |index: usize| {
            let (y, x) = (index / channels / 3 * 2, index / channels % 3 * 2);
            let near = |at: usize| at.saturating_sub(1)..(at + 2).min(5);
            let pixels = near(y).flat_map(|y| near(x).map(move |x| y * 5 + x));
            pixels
                .map(|pixel| input[pixel * channels + index % channels])
                .max_by_key(|&byte| value(byte, signed))
        };
        let expected: Vec<_> = (0..9 * channels).filter_map(greatest).collect();
        for (isa, (threads, place)) in isas().flat_map(|isa| RUNS.map(|run| (isa, run))) {
            let (input, out) =
                (Guarded::new(&input, place), Guarded::new(&vec![7u8; 9 * channels], place));
            let operands = PoolOperands {
                kind: PoolKind::MaxLevel { signed },
                kernel: [3; 2],
                strides: [2; 2],
                dilations: [1; 2],
                pads: [1; 2],
                batch: 1,
                channels,
                in_size: [5; 2],
                out_size: [3; 2],
                input: input.ptr.cast(),
                in_stride: channels,
                out: out.ptr.cast(),
                out_stride: channels,
            };
            let found = run(&Pool::new(isa, operands, threads), [9, channels], |row, col| {
                out.get(row * channels + col)
            });
            assert!(found == expected, "{isa} {channels} {signed}");
        }
    }
}

#[test]
fn floats_become_levels_as_a_cast_makes_them() {
    let mut random = Random(14);
    for _ in 0..60 {
        let shape @ [rows, cols] = [random.pick(&[0, 1, 7, 900]), random.pick(&[0, 3, 24, 45])];
        let (signed, scale) = (random.coin(), random.pick(&[0.25, 0.003, -0.01, 0.0]));
        let range = if signed { [-128, 127] } else { [0, 255] };
        let levels = Levels { zero: value(random.below(256) as u8, signed), range };
        let mut floats = random.floats(rows * cols, 3);
        random.spoil(&mut floats);
        let shifted = floats.iter().map(|x| (x / scale).round_ties_even() + levels.zero as f32);
        let expected: Vec<_> =
            shifted.map(|x| if signed { x as i8 as u8 } else { x as u8 }).collect();
        for (isa, (threads, place)) in isas().flat_map(|isa| RUNS.map(|run| (isa, run))) {
            let (x, out) =
                (Guarded::new(&floats, place), Guarded::new(&vec![7; rows * cols], place));
            let job = Quantize::new(isa, (x.ptr, scale), levels, out.ptr, shape, threads);
            assert!(
                run(&job, shape, |row, col| out.get(row * cols + col)) == expected,
                "{isa} {shape:?}"
            );
        }
    }
}

#[test]
fn bytes_are_looked_up_within_their_rows() {
    let mut random = Random(15);
    for _ in 0..60 {
        let shape @ [rows, cols] = [random.pick(&[1, 7, 900]), random.pick(&[1, 16, 64, 131])];
        let [from, to] = [(); 2].map(|()| cols + random.pick(&[0, 0, 5]));
        let table = std::array::from_fn(|_| random.below(256) as u8);
        let bytes: Vec<_> =
            (0..(rows - 1) * from + cols).map(|_| random.below(256) as u8).collect();
        let expected = bytes.chunks(from).flat_map(|row| &row[..cols]);
        let expected: Vec<_> = expected.map(|&byte| table[usize::from(byte)]).collect();
        for (isa, (threads, place)) in isas().flat_map(|isa| RUNS.map(|run| (isa, run))) {
            let len = (rows - 1) * to + cols;
            let (x, out) = (Guarded::new(&bytes, place), Guarded::new(&vec![7; len], place));
            let job = Lookup::new(isa, &table, [(x.ptr, from), (out.ptr, to)], shape, threads);
            assert!(run(&job, shape, |row, col| out.get(row * to + col)) == expected, "{isa}");
            assert!((0..len).all(|at| at % to < cols || out.get(at) == 7), "a gap is written");
        }
    }
}
