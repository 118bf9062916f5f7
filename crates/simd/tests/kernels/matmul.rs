use pellucid_simd::*;

use crate::harness::*;

#[test]
fn matches_naive_products() {
    let mut random = Random(1);
    for _ in 0..400 {
        let m = random.pick(&[0, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 19, 150]);
        let k = random.pick(&[0, 1, 2, 7, 16, 33, 130, 531]);
        let n = random.pick(&[0, 1, 3, 8, 13, 16, 24, 47, 64, 129, 300]);
        let batch = [random.pick(&[1, 1, 2]), random.pick(&[0, 1, 1, 1, 1, 1, 2, 3])];
        if batch[0] * batch[1] * m * k * n < 3_000_000 {
            check_product(&mut random, batch, [m, k, n]);
        }
    }
    check_product(&mut random, [1, 1], [1, 40, 4200]);
}

fn check_product(random: &mut Random, [outer, inner]: [usize; 2], [m, k, n]: [usize; 3]) {
    let shared = random.coin();
    let (a_strides, a_len) = random.layout([outer, inner, m, k]);
    let (b_strides, b_len) = if shared {
        let ([row, col], len) = random.layout([k, n]);
        ([0, 0, row, col], len)
    } else {
        random.layout([outer, inner, k, n])
    };
    let (width, bits) = random.pick(&[(Width::F32, 20), (Width::Bf16, 7), (Width::F16, 10)]);
    let (mut a, mut b) = (random.floats(a_len, 20), random.floats(b_len, bits));
    random.spoil(&mut a);
    random.spoil(&mut b);
    let rows = outer * inner * m;
    let expected: Vec<f64> = (0..rows * n)
        .map(|index| {
            let (i, j, row, col) =
                (index / n / m / inner, index / n / m % inner, index / n % m, index % n);
            let (a, b) = (
                &a[offset([i, j, row, 0], a_strides).min(a_len)..],
                &b[offset([i, j, 0, col], b_strides).min(b_len)..],
            );
            (0..k)
                .map(|at| {
                    f64::from(a[at * a_strides[3] as usize])
                        * f64::from(b[at * b_strides[2] as usize])
                })
                .sum()
        })
        .collect();
    let batch = [0, 1].map(|axis| BatchAxis {
        len: [outer, inner][axis],
        a_stride: a_strides[axis],
        b_stride: b_strides[axis],
    });
    for isa in isas() {
        let multiply = |(threads, place), width: Option<Width>| {
            let (a, b) = (Guarded::new(&a, place), Guarded::new(&b, place));
            let out = Guarded::new(&vec![7.0; rows * n], place);
            let a = Matrix { ptr: a.ptr, row_stride: a_strides[2], col_stride: a_strides[3] };
            let b = Matrix { ptr: b.ptr, row_stride: b_strides[2], col_stride: b_strides[3] };
            // SAFETY: `b` is live.
            let packed =
                width.map(|width| unsafe { PackedMatrix::new(isa, b, k, n, width) }.unwrap());
            let b = packed.as_ref().map_or(Rhs::Strided(b), Rhs::Packed);
            let job = MatMul::new(
                isa,
                MatMulOperands { batch: &batch, m, k, n, a, b, out: out.ptr },
                threads,
            );
            run(&job, [rows, n], |row, col| out.get(row * n + col))
        };
        let case =
            format!("{isa} {outer}x{inner}x{m}x{k}x{n} {a_strides:?} {b_strides:?} {width:?}");
        check(&RUNS.map(|run| multiply(run, None)), &expected, 1e-4, &case);
        if shared {
            let mut runs = RUNS.map(|run| multiply(run, Some(width))).to_vec();
            runs.push(multiply(RUNS[0], Some(Width::F32)));
            check(&runs, &expected, 1e-4, &case);
        }
    }
}

#[test]
fn strides_may_be_negative() {
    let (a, b, mut out) = ([1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0], [0.0; 4]);
    let reversed = |data: &[f32]| Matrix {
        ptr: data.as_ptr().wrapping_add(3),
        row_stride: -2,
        col_stride: -1,
    };
    for isa in isas() {
        let (a, b) = (reversed(&a), Rhs::Strided(reversed(&b)));
        let operands = MatMulOperands { batch: &[], m: 2, k: 2, n: 2, a, b, out: out.as_mut_ptr() };
        run(&MatMul::new(isa, operands, 1), [2, 2], |_, _| ());
        assert_eq!(out, [50.0, 43.0, 22.0, 19.0]);
    }
}

#[test]
fn narrowest_sees_every_element() {
    let odd = [
        (1.0, Width::Bf16),
        (1e30, Width::F32),
        (1.0 + 1.0 / 1024.0, Width::F16),
        (0.1, Width::F32),
        (2f32.powi(100), Width::Bf16),
    ];
    for len in [1, 7, 16, 1025, 3001] {
        for (value, width) in odd {
            for at in [0, len / 2, len - 1] {
                let mut data = vec![-0.5; len];
                data[at] = value;
                let data = Guarded::new(&data, Place::End);
                // SAFETY: the data is live.
                let bytes = unsafe { std::slice::from_raw_parts(data.ptr.cast(), 4 * len) };
                assert_eq!(narrowest_of(bytes), width);
            }
        }
    }
}

#[test]
fn packing_too_much_is_an_error() {
    let b = Matrix { ptr: &0.0, row_stride: 0, col_stride: 0 };
    for size in [1 << 28, usize::MAX] {
        // SAFETY: every element is the one zero.
        assert!(unsafe { PackedMatrix::new(Isa::Portable, b, size, size, Width::F32) }.is_err());
    }
}

#[test]
fn the_best_isa_is_available() {
    for isa in Isa::ALL {
        assert!(Isa::best(Some(isa)).is_available());
        assert_eq!(isa.name().parse(), Ok(isa));
    }
    assert_eq!(Isa::best(Some(Isa::Portable)), Isa::Portable);
    assert!("sse".parse::<Isa>().is_err());
    println!("running on {:?}", isas().collect::<Vec<_>>());
}
