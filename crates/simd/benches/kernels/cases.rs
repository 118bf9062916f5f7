//! Kernels at the shapes of common models.

use std::rc::Rc;

use pellucid_simd::*;

/// Runs a kernel once, and returns its multiply-adds (or elements).
pub type Runner = Box<dyn FnMut() -> usize>;
pub type Case = (String, Box<dyn Fn(Isa) -> Runner>);

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([f32; 16]);

/// Aligned data, exact in every width.
struct Data(Vec<Line>);

impl Data {
    fn new(len: usize) -> Data {
        let line = |i: usize| Line(std::array::from_fn(|j| ((i * 7 + j) % 31) as f32 / 32.0 - 0.5));
        Data((0..len.div_ceil(16)).map(line).collect())
    }

    fn ptr<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}

fn run(job: &impl Job, scratch: &mut Data) -> usize {
    if scratch.0.len() <= job.scratch_bytes() / 64 {
        *scratch = Data::new(job.scratch_bytes() / 4 + 16);
    }
    scratch.0[0].0.fill(0.0);
    for task in 0..job.tasks() {
        // SAFETY: each case makes its job from live operands.
        unsafe { job.run(task, scratch.ptr()) };
    }
    job.work()
}

/// Yields copies of large weights in turn, so that they come from memory as in a whole model.
fn cold<T>(bytes: usize, pack: &dyn Fn() -> T) -> impl FnMut() -> Rc<T> + use<T> {
    let count = if bytes < 100_000 { 1 } else { (64usize << 20).div_ceil(bytes) };
    let copies: Vec<_> = std::iter::repeat_with(pack).map(Rc::new).take(count).collect();
    let mut turns = copies.into_iter().cycle();
    move || turns.next().unwrap()
}

fn matmul(isa: Isa, [m, k, n]: [usize; 3], width: Width) -> Runner {
    let [mut a, mut b, mut out, mut scratch] = [m * k, k * n, m * n, 0].map(Data::new);
    let b = Matrix::dense(b.ptr(), n);
    // SAFETY: `b` is live.
    let mut packed =
        cold(k * n * width.bytes(), &|| unsafe { PackedMatrix::new(isa, b, k, n, width) }.unwrap());
    Box::new(move || {
        let (a, b) = (Matrix::dense(a.ptr(), k), packed());
        let operands =
            MatMulOperands { batch: &[], m, k, n, a, b: Rhs::Packed(&b), out: out.ptr() };
        run(&MatMul::new(isa, operands, 1), &mut scratch)
    })
}

/// Weights are bell-shaped within `range`, as quantizing each column gives.
fn integer(isa: Isa, [m, k, n]: [usize; 3], range: i32) -> Runner {
    let [mut a, mut out, mut scratch] = [m * k, m * n, 0].map(Data::new);
    let mut state = 1u64;
    let weight = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state.to_le_bytes()[4..].iter().map(|&byte| i32::from(byte as i8)).sum::<i32>() * range
            / 490)
            .clamp(-range, range) as u8
    };
    let b: Vec<u8> = std::iter::repeat_with(weight).take(k * n).collect();
    let b = IntMatrix { ptr: b.as_ptr(), row_stride: n as isize, col_stride: 1, signed: true };
    // SAFETY: `b` is live.
    let mut packed = cold(k * n, &|| unsafe { PackedIntMatrix::new(isa, b, k, n, &[]) }.unwrap());
    Box::new(move || {
        let a = IntInput { ptr: a.ptr(), signed: false, zero: 9 };
        run(&IntMatMul::new(a, m, &packed(), out.ptr(), 1), &mut scratch)
    })
}

/// As [`conv`], on bytes, with its sums quantized again.
fn int_conv(
    isa: Isa,
    [size, in_channels, out_channels, side, stride, groups]: [usize; 6],
) -> Runner {
    let (kernel, strides, dilations) = ([side; 2], [stride; 2], [1; 2]);
    let shape = ConvShape { in_channels, out_channels, groups, kernel, strides, dilations };
    let len = out_channels * in_channels / groups * side * side;
    let weights: Vec<u8> = (0..len).map(|at| ((at * 7 % 61) as u8).wrapping_sub(30)).collect();
    let zeros = vec![0; out_channels];
    let mut packed = cold(len, &|| PackedIntConv::new(isa, shape, &weights, true, &zeros).unwrap());
    let lens = [size * size * in_channels, size * size * out_channels, out_channels, 0];
    let [mut input, mut out, mut numbers, mut scratch] = lens.map(Data::new);
    Box::new(move || {
        let (factors, levels) = (numbers.ptr(), Levels { zero: 9, range: [0, 255] });
        let scaling = Some(Scaling { factors, offsets: factors, levels });
        let operands = IntConvOperands {
            batch: 1,
            in_size: [size; 2],
            out_size: [size.div_ceil(stride); 2],
            pads: [side / 2; 2],
            input: IntInput { ptr: input.ptr(), signed: false, zero: 9 },
            out: IntOutput { ptr: out.ptr(), row_stride: out_channels, scaling },
        };
        run(&IntConv::new(&packed(), operands, 1), &mut scratch)
    })
}

fn int_add(isa: Isa, shape: [usize; 2]) -> Runner {
    let [mut a, mut b, mut out, mut scratch] = [shape[0] * shape[1]; 4].map(Data::new);
    Box::new(move || {
        let terms = [a.ptr(), b.ptr()].map(|ptr| (IntInput { ptr, signed: false, zero: 9 }, 0.7));
        let levels = Levels { zero: 9, range: [0, 255] };
        run(&IntAdd::new(isa, terms, levels, out.ptr(), shape, 1), &mut scratch)
    })
}

fn quantize(isa: Isa, shape: [usize; 2]) -> Runner {
    let [mut x, mut out, mut scratch] = [shape[0] * shape[1]; 3].map(Data::new);
    Box::new(move || {
        let levels = Levels { zero: 9, range: [0, 255] };
        run(&Quantize::new(isa, (x.ptr(), 0.01), levels, out.ptr(), shape, 1), &mut scratch)
    })
}

fn lookup(isa: Isa, shape: [usize; 2]) -> Runner {
    let [mut x, mut out, mut scratch] = [shape[0] * shape[1]; 3].map(Data::new);
    let table = std::array::from_fn(|byte| (byte * 7) as u8);
    Box::new(move || {
        let matrices = [(x.ptr(), shape[1]), (out.ptr(), shape[1])];
        run(&Lookup::new(isa, &table, matrices, shape, 1), &mut scratch)
    })
}

/// Full trees of depth 6 over 32 columns.
fn trees(_: Isa, samples: usize, trees: usize) -> Runner {
    let fork = |at: usize| {
        let (tree, place) = (at / 128 * 128, at % 128);
        let (next, threshold) = if place < 64 { (tree + 2 * place, 0) } else { (at, i32::MAX) };
        Fork { column: (at * 7 % 32) as u32, next: next as u32, threshold }
    };
    let roots: Vec<_> = (0..trees as u32).map(|tree| 128 * tree + 1).collect();
    let forest = Forest::new((0..128 * trees).map(fork).collect(), &roots, 6).unwrap();
    let [mut keys, mut out, mut scratch] = [samples * 32, samples * trees, 0].map(Data::new);
    Box::new(move || {
        run(&Descent::new(&forest, keys.ptr(), [samples, 32], out.ptr(), 1).unwrap(), &mut scratch)
    })
}

fn blocks(isa: Isa, [m, k, n]: [usize; 3], bits: usize, activations: Activations) -> Runner {
    let [mut a, mut out, mut scratch] = [m * k, m * n, 0].map(Data::new);
    let shape = BlockShape { k, n, bits, block: 32 };
    let levels: Vec<u8> = (0..n * shape.column_bytes()).map(|at| (at % 251) as u8).collect();
    let mut packed = cold(levels.len(), &|| {
        let mut packed =
            PackedBlocks::new(isa, shape, &vec![0.5; n * shape.blocks()], None).unwrap();
        packed.set_levels(0, &levels);
        packed
    });
    Box::new(move || {
        let a = Matrix::dense(a.ptr(), k);
        run(&BlockMatMul::new(a, m, activations, &packed(), out.ptr(), 1), &mut scratch)
    })
}

fn conv(
    isa: Isa,
    [size, in_channels, out_channels, side, stride, groups]: [usize; 6],
    algorithm: ConvAlgorithm,
) -> Runner {
    let shape = ConvShape {
        in_channels,
        out_channels,
        groups,
        kernel: [side; 2],
        strides: [stride; 2],
        dilations: [1; 2],
    };
    any_conv(isa, shape, [size; 2], algorithm)
}

/// One group, with a kernel of `rows` by `taps`, whose taps are `dilation` apart.
fn long_conv(
    isa: Isa,
    [height, width, in_channels, out_channels, rows, taps, dilation]: [usize; 7],
    direct: bool,
) -> Runner {
    let (kernel, strides, dilations) = ([rows, taps], [1; 2], [1, dilation]);
    let shape = ConvShape { in_channels, out_channels, groups: 1, kernel, strides, dilations };
    let algorithm = match winograd_line_tile(&shape, [height, width].map(Some)) {
        _ if direct => ConvAlgorithm::Direct,
        Some(tile) if !shape.suits_dots() => ConvAlgorithm::WinogradLine { tile },
        _ => ConvAlgorithm::Dots,
    };
    any_conv(isa, shape, [height, width], algorithm)
}

fn any_conv(isa: Isa, shape: ConvShape, in_size: [usize; 2], algorithm: ConvAlgorithm) -> Runner {
    let ConvShape { in_channels, out_channels, groups, kernel: [rows, taps], .. } = shape;
    let out_size = [0, 1].map(|axis| in_size[axis].div_ceil(shape.strides[axis]));
    let depth = in_channels / groups * rows * taps;
    let lens = [
        in_size[0] * in_size[1] * in_channels,
        depth * out_channels,
        out_channels,
        out_size[0] * out_size[1] * out_channels,
        0,
    ];
    let [mut input, mut weights, mut bias, mut out, mut scratch] = lens.map(Data::new);
    let (weights, strides) =
        (weights.ptr(), [depth, rows * taps, taps, 1].map(|stride| stride as isize));
    let pack = move || {
        // SAFETY: the weights are live.
        unsafe { PackedConv::new(isa, shape, weights, strides, algorithm, Width::F32) }.unwrap()
    };
    let mut packed = cold(pack().bytes(), &pack);
    Box::new(move || {
        let operands = ConvOperands {
            batch: 1,
            in_size,
            out_size,
            pads: [0, 1].map(|axis| shape.kernel[axis] / 2 * shape.dilations[axis]),
            input: input.ptr(),
            in_stride: in_channels,
            bias: bias.ptr(),
            bounds: None,
            out: out.ptr(),
            out_stride: out_channels,
        };
        run(&Conv::new(&packed(), operands, 1), &mut scratch)
    })
}

fn pool(isa: Isa, [size, channels, side, stride]: [usize; 4], kind: PoolKind) -> Runner {
    let out_size = size.div_ceil(stride);
    let [mut input, mut out, mut scratch] =
        [size * size * channels, out_size * out_size * channels, 0].map(Data::new);
    Box::new(move || {
        let operands = PoolOperands {
            kind,
            kernel: [side; 2],
            strides: [stride; 2],
            dilations: [1; 2],
            pads: [side / 2; 2],
            batch: 1,
            channels,
            in_size: [size; 2],
            out_size: [out_size; 2],
            input: input.ptr(),
            in_stride: channels,
            out: out.ptr(),
            out_stride: channels,
        };
        run(&Pool::new(isa, operands, 1), &mut scratch)
    })
}

/// Queries, keys and values lie side by side, as one product leaves them.
fn attention(isa: Isa, [heads, group, s, t, d]: [usize; 5], mask: &str) -> Runner {
    let (masked, causal) = (mask != "none", mask == "causal");
    let row = heads * (group + 2) * d;
    let [mut qkv, mut mask, mut out, mut scratch] = [t * row, s * t, s * row, 0].map(Data::new);
    for at in (0..s * t).filter(|at| causal && at % t > at / t + t - s) {
        mask.0[at / 16].0[at % 16] = f32::MIN;
    }
    let (head, shared) = (d as isize, (group * d) as isize);
    let batch = [
        AttentionAxis { len: heads, q: shared, k: head, v: head, mask: 0, spans: 0, out: shared },
        AttentionAxis { len: group, q: head, k: 0, v: 0, mask: 0, spans: 0, out: head },
    ];
    Box::new(move || {
        let [q, k, v] = [0, group, group + 1]
            .map(|at| Matrix::dense(qkv.ptr::<f32>().wrapping_add(at * heads * d), row));
        let mask = masked.then(|| Matrix::dense(mask.ptr(), t));
        let (out, out_row_stride) = (out.ptr(), (heads * group * d) as isize);
        let operands = AttentionOperands {
            batch: &batch,
            s,
            t,
            d,
            dv: d,
            q,
            k,
            v,
            mask,
            spans: None,
            softcap: None,
            out,
            out_row_stride,
            scale: 0.125,
            zero_nan: true,
            zero_masked: false,
        };
        run(&Attention::new(isa, operands, 1), &mut scratch);
        heads * group * s * t * 2 * d
    })
}

fn packing(isa: Isa, transposed: bool, width: Width) -> Runner {
    let (k, n) = (1536, 1536);
    let mut weights = cold(4 * k * n, &|| Data::new(k * n));
    Box::new(move || {
        let b = Matrix::dense(weights().0.as_ptr().cast(), n);
        // SAFETY: `b` is live.
        unsafe { PackedMatrix::new(isa, if transposed { b.transposed() } else { b }, k, n, width) }
            .unwrap();
        k * n
    })
}

fn function(isa: Isa, function: Function, len: usize) -> Runner {
    let ([mut src, mut dst], strip) = ([len; 2].map(Data::new), strip(isa, function));
    Box::new(move || {
        // SAFETY: both have `len` elements.
        unsafe { strip(src.ptr(), dst.ptr(), len) };
        len
    })
}

pub fn all() -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    macro_rules! case {
        ($name:literal, $make:ident($($arg:ident),*)) => {
            cases.push((format!($name).replace(", ", "x").replace(['[', ']'], ""), Box::new(move |isa| $make(isa, $($arg),*))))
        };
    }
    let encoder =
        [16, 128, 512].into_iter().flat_map(|m| [[m, 384, 384], [m, 384, 1536], [m, 1536, 384]]);
    for size in encoder.clone() {
        for range in [64, 127] {
            case!("integer/{size:?}/{range}", integer(size, range));
        }
    }
    for size in [[1, 576, 1536], [1, 1536, 576], [128, 576, 1536], [128, 1536, 576]] {
        for bits in [2, 4, 8] {
            for activations in [Activations::I8, Activations::F32] {
                case!("blocks/{size:?}/{bits}/{activations:?}", blocks(size, bits, activations));
            }
        }
    }
    let wide = encoder
        .chain([[1, 32, 64], [1, 576, 1536], [197, 768, 3072], [197, 3072, 768]])
        .map(|size| (size, Width::F32));
    let bf16 = [[1, 576, 1536], [1, 576, 49152], [64, 576, 1536]].map(|size| (size, Width::Bf16));
    for (size, width) in wide.chain(bf16).chain([([1500, 384, 1536], Width::F16)]) {
        case!("matmul/{size:?}/{width:?}", matmul(size, width));
    }
    // The image's side, input and output channels, the kernel's side, its stride, and groups.
    let squares = [
        [56, 64, 64, 3, 1, 1],
        [28, 128, 128, 3, 1, 1],
        [14, 256, 256, 3, 1, 1],
        [7, 512, 512, 3, 1, 1],
        [56, 16, 16, 3, 1, 1],
        [28, 128, 32, 3, 1, 1],
    ];
    for size in squares {
        for tile in [2, 4] {
            let algorithm = ConvAlgorithm::Winograd { tile };
            case!("winograd/{size:?}/{tile}", conv(size, algorithm));
        }
    }
    let others = [
        [224, 3, 64, 7, 2, 1],
        [224, 3, 32, 3, 2, 1],
        [56, 64, 128, 3, 2, 1],
        [14, 256, 512, 3, 2, 1],
        [56, 64, 256, 1, 1, 1],
        [56, 256, 64, 1, 1, 1],
        [14, 1024, 256, 1, 1, 1],
        [7, 512, 2048, 1, 1, 1],
        [56, 256, 512, 1, 2, 1],
        [112, 16, 96, 1, 1, 1],
        [112, 32, 16, 1, 1, 1],
        [56, 24, 144, 1, 1, 1],
        [56, 144, 24, 1, 1, 1],
        [14, 64, 384, 1, 1, 1],
        [112, 32, 32, 3, 1, 32],
        [112, 96, 96, 3, 2, 96],
        [56, 144, 144, 3, 1, 144],
        [14, 384, 384, 3, 1, 384],
        [28, 240, 240, 5, 1, 240],
        [56, 96, 96, 7, 1, 96],
        [56, 128, 128, 3, 1, 32],
        [28, 256, 256, 3, 1, 32],
        [14, 512, 512, 3, 1, 32],
    ];
    for size in [[3136, 256], [49, 2048]] {
        case!("int_add/{size:?}", int_add(size));
        case!("quantize/{size:?}", quantize(size));
        case!("lookup/{size:?}", lookup(size));
    }
    for [samples, count] in [[1, 200], [1000, 200]] {
        case!("trees/{samples}x{count}", trees(samples, count));
    }
    for size in squares.into_iter().chain(others) {
        case!("int_conv/{size:?}", int_conv(size));
        let algorithm = ConvAlgorithm::Direct;
        case!("conv/{size:?}", conv(size, algorithm));
    }
    // Vocoders' layers, then those of few outputs; each also by the direct algorithm.
    let long = [
        [1, 8000, 128, 128, 1, 11, 5],
        [1, 1300, 256, 256, 1, 3, 1],
        [1, 40_000, 32, 32, 1, 7, 12],
        [1, 40_000, 32, 1, 1, 7, 1],
        [172, 264, 8, 8, 3, 39, 1],
        [172, 264, 8, 1, 5, 5, 1],
    ];
    for size in long {
        for (direct, how) in [(false, "chosen"), (true, "direct")] {
            case!("long-conv/{size:?}/{how}", long_conv(size, direct));
        }
    }
    // The image's side, its channels, the window's side and its stride.
    for size in [[112, 64, 3, 2], [20, 256, 5, 1]] {
        for kind in [PoolKind::Max, PoolKind::Sum] {
            case!("pool/{size:?}/{kind:?}", pool(size, kind));
        }
    }
    // Heads of keys, heads of queries for each, queries, keys, and the size of a head.
    let masked = [
        [12, 1, 16, 16, 32],
        [12, 1, 128, 128, 32],
        [3, 3, 1, 129, 64],
        [8, 1, 1, 512, 64],
        [3, 3, 64, 64, 64],
    ]
    .map(|size| (size, "bias"));
    let bare = [[12, 1, 197, 197, 64], [6, 1, 1500, 1500, 64]].map(|size| (size, "none"));
    let causal = [[3, 3, 64, 64, 64], [3, 3, 1024, 1024, 64]].map(|size| (size, "causal"));
    for (size, mask) in masked.into_iter().chain(bare).chain(causal) {
        case!("attention/{size:?}/{mask}", attention(size, mask));
    }
    for (transposed, order) in [(false, "rows"), (true, "columns")] {
        for width in [Width::F32, Width::Bf16, Width::F16] {
            case!("pack/{order}/{width:?}", packing(transposed, width));
        }
    }
    for &kind in Function::ALL {
        for len in [4, 1024] {
            case!("strip/{kind:?}/{len}", function(kind, len));
        }
    }
    cases
}
