use pellucid_simd::*;

use crate::harness::*;

pub fn random_shape(
    random: &mut Random,
    groups: usize,
    inputs: usize,
    outputs: usize,
) -> ConvShape {
    let (side, stride) = (random.pick(&[1, 3, 3, 5, 7]), random.pick(&[1, 1, 2]));
    let mut shape = ConvShape {
        in_channels: groups * inputs,
        out_channels: groups * outputs,
        groups,
        kernel: [side; 2],
        strides: [stride; 2],
        dilations: [1; 2],
    };
    if random.below(3) == 0 {
        for pair in [&mut shape.kernel, &mut shape.strides, &mut shape.dilations] {
            *pair = [1 + random.below(3), 1 + random.below(3)];
        }
    }
    shape
}

#[test]
fn direct() {
    let mut random = Random(2);
    for _ in 0..150 {
        let (inputs, outputs) =
            (random.pick(&[0, 1, 3, 3, 8, 19, 70]), random.pick(&[0, 1, 5, 16, 24, 37, 270]));
        let shape = random_shape(&mut random, 1, inputs, outputs);
        check_conv(&mut random, shape, ConvAlgorithm::Direct);
    }
}

#[test]
fn grouped() {
    let mut random = Random(3);
    for _ in 0..120 {
        let (groups, inputs) = (random.pick(&[2, 3, 8, 33]), random.pick(&[1, 2, 4, 4, 8, 9]));
        let outputs = random.pick(&[inputs, inputs, 1, 2, 17]);
        let shape = random_shape(&mut random, groups, inputs, outputs);
        check_conv(&mut random, shape, ConvAlgorithm::Direct);
    }
}

#[test]
fn depthwise() {
    let mut random = Random(4);
    for _ in 0..120 {
        let groups = random.pick(&[1, 3, 8, 21, 32, 1100]);
        let shape = random_shape(&mut random, groups, 1, 1);
        check_conv(&mut random, shape, ConvAlgorithm::Direct);
    }
}

#[test]
fn winograd() {
    let mut random = Random(5);
    for _ in 0..100 {
        let (in_channels, out_channels) =
            (random.pick(&[0, 1, 8, 19, 40]), random.pick(&[0, 1, 16, 21, 75]));
        let shape = ConvShape {
            in_channels,
            out_channels,
            groups: 1,
            kernel: [3; 2],
            strides: [1; 2],
            dilations: [1; 2],
        };
        let tile = random.pick(&[2, 4]);
        check_conv(&mut random, shape, ConvAlgorithm::Winograd { tile });
    }
}

/// One group, with a kernel of any shape.
fn long_shape(random: &mut Random, in_channels: usize, out_channels: usize) -> ConvShape {
    let length = random.pick(&[2, 3, 4, 5, 7, 11, 39]);
    ConvShape {
        in_channels,
        out_channels,
        groups: 1,
        kernel: random.pick(&[[1, length], [1, length], [length, 1], [3, length]]),
        strides: random.pick(&[[1, 1], [1, 1], [1, 1], [1, 1], [2, 1], [1, 3]]),
        dilations: [(); 2].map(|()| random.pick(&[1, 1, 2, 5, 60])),
    }
}

#[test]
fn winograd_line() {
    let mut random = Random(6);
    for _ in 0..120 {
        let (inputs, outputs) = (random.pick(&[0, 16, 29, 64]), random.pick(&[0, 32, 43, 43, 140]));
        let shape = long_shape(&mut random, inputs, outputs);
        let tile = winograd_line_tile(&shape, [None; 2]).unwrap_or(4 + random.below(4));
        check_conv(&mut random, shape, ConvAlgorithm::WinogradLine { tile });
    }
}

#[test]
fn dots() {
    let mut random = Random(7);
    for _ in 0..120 {
        let (inputs, outputs) = (random.pick(&[0, 1, 3, 8, 33]), random.pick(&[0, 1, 1, 2, 3, 8]));
        let shape = long_shape(&mut random, inputs, outputs);
        check_conv(&mut random, shape, ConvAlgorithm::Dots);
    }
}

#[test]
fn winograd_is_chosen_for_many_channels_and_pixels() {
    assert_eq!(winograd_tile(64, 64, Some(56), Some(56)), Some(4));
    assert_eq!(winograd_tile(3, 64, Some(224), Some(224)), None);
    assert_eq!(winograd_tile(512, 512, Some(1), Some(1)), None);
}

fn check_conv(random: &mut Random, shape: ConvShape, algorithm: ConvAlgorithm) {
    let ConvShape { in_channels, out_channels, groups, kernel, strides, dilations } = shape;
    let (inputs, outputs, taps) =
        (in_channels / groups, out_channels / groups, kernel[0] * kernel[1]);
    // Lines are computed directly unless they are long, which most of these must be.
    let lines = matches!(algorithm, ConvAlgorithm::WinogradLine { .. });
    let (batch, in_size, out_size, pads) = loop {
        let batch = random.pick(&[0, 1, 1, 1, 1, 1, 1, 2, 3]);
        let mut in_size =
            [random.pick(&[0, 1, 1, 4, 7, 9, 14, 30]), random.pick(&[0, 1, 2, 7, 8, 15, 33, 250])];
        if let Some(axis) = shape.line_axis().filter(|_| lines && random.below(8) > 0) {
            in_size[axis] = (kernel[axis] - 1) * dilations[axis] + 50 + random.below(350);
            in_size[1 - axis] = (kernel[1 - axis] - 1) * dilations[1 - axis] + 1 + random.below(2);
        }
        let [pads, after] = [(); 2]
            .map(|()| [0, 1].map(|axis| random.pick(&[0, kernel[axis] / 2, kernel[axis] / 2, 2])));
        let out_size = [0, 1].map(|axis| {
            let room = (in_size[axis] + pads[axis] + after[axis])
                .checked_sub((kernel[axis] - 1) * dilations[axis] + 1);
            room.map_or(0, |room| room / strides[axis] + 1)
        });
        let work = batch * out_size[0] * out_size[1] * out_channels * (inputs * taps + 8);
        if work < 2_000_000 && in_size[0] * in_size[1] * in_channels < 200_000 {
            break (batch, in_size, out_size, pads);
        }
    };
    let (weight_strides, weight_len) = random.layout([out_channels, inputs, kernel[0], kernel[1]]);
    let (width, bits) = random.pick(&[(Width::F32, 20), (Width::Bf16, 7), (Width::F16, 10)]);
    let [in_stride, out_stride] = [in_channels, out_channels].map(|n| n + random.pick(&[0, 0, 5]));
    let in_shape = [batch * in_size[0] * in_size[1], in_channels];
    let mut input = random.floats(span(in_shape, [in_stride as isize, 1]), 20);
    let weights = random.floats(weight_len, bits);
    let bias = random.coin().then(|| random.floats(out_channels, 20));
    let bounds = random.pick(&[None, None, Some([0.0, f32::INFINITY]), Some([-0.5, 1.0])]);
    random.spoil(&mut input);
    let rows = batch * out_size[0] * out_size[1];
    let expected: Vec<f64> = (0..rows * out_channels)
        .map(|index| {
            let (pixel, out) = (index / out_channels, index % out_channels);
            let (image, at) = (
                pixel / out_size[1] / out_size[0],
                [pixel / out_size[1] % out_size[0], pixel % out_size[1]],
            );
            let mut sum = bias.as_ref().map_or(0.0, |bias| f64::from(bias[out]));
            for tap in (0..taps).map(|tap| [tap / kernel[1], tap % kernel[1]]) {
                let [y, x] = [0, 1].map(|axis| {
                    (at[axis] * strides[axis] + tap[axis] * dilations[axis])
                        .wrapping_sub(pads[axis])
                });
                for channel in (0..inputs).filter(|_| y < in_size[0] && x < in_size[1]) {
                    let pixel = (image * in_size[0] + y) * in_size[1] + x;
                    let weight = weights[offset([out, channel, tap[0], tap[1]], weight_strides)];
                    sum += f64::from(input[pixel * in_stride + out / outputs * inputs + channel])
                        * f64::from(weight);
                }
            }
            bounds.map_or(sum, |[least, greatest]| sum.clamp(least.into(), greatest.into()))
        })
        .collect();
    for isa in isas() {
        let runs = RUNS.map(|(threads, place)| {
            let (input, weights) = (Guarded::new(&input, place), Guarded::new(&weights, place));
            let bias = bias.as_ref().map(|bias| Guarded::new(bias, place));
            let out = Gapped::new([rows, out_channels], out_stride, place);
            // SAFETY: the weights are live.
            let packed = unsafe {
                PackedConv::new(isa, shape, weights.ptr, weight_strides, algorithm, width)
            }
            .unwrap();
            let bias = bias.as_ref().map_or(std::ptr::null(), |bias| bias.ptr);
            let operands = ConvOperands {
                batch,
                in_size,
                out_size,
                pads,
                input: input.ptr,
                bias,
                bounds,
                out: out.ptr(),
                in_stride,
                out_stride,
            };
            out.written_by(&Conv::new(&packed, operands, threads))
        });
        let case =
            format!("{isa} {shape:?} {algorithm:?} {batch} {in_size:?} {out_size:?} {pads:?}");
        check(&runs, &expected, 3e-4, &case);
    }
}
