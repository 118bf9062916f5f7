use pellucid_simd::*;

use crate::harness::*;

#[test]
fn is_exact() {
    let mut random = Random(7);
    for _ in 0..300 {
        let (m, k, n) = (
            random.pick(&[0, 1, 3, 6, 9, 23, 49, 146, 230]),
            random.pick(&[0, 1, 4, 7, 64, 67, 200]),
            random.pick(&[0, 1, 9, 16, 45, 270]),
        );
        let (a_signed, signed) = (random.coin(), random.coin());
        let value =
            |byte: u8, signed: bool| if signed { i32::from(byte as i8) } else { i32::from(byte) };
        // Extremes on both sides of the limit at which pairs of products saturate.
        let choices = random.pick(&[
            &[-64, 64, 64, 5][..],
            &[65, 64, 0],
            &[32, 32, 32, 33],
            &[-32, -32, -33],
            &[0, 1, -9, 20, 31, 70],
            &[-65, -64],
            &[32],
            &[-32],
            &[-128, 127, 3, -77],
        ]);
        let flip = if signed { 0 } else { 128 };
        let (strides, len) = random.layout([k, n]);
        // 32 products of 32 by 32 are just past 16 bits.
        let distances = random.pick(&[
            &[255, 127, 128, 0, 31][..],
            &[31],
            &[32],
            &[224],
            &[223, 224],
            &[0, 3, 250],
        ]);
        let zero_byte = random.below(256) as u8;
        let a: Vec<u8> =
            (0..m * k).map(|_| zero_byte.wrapping_add(random.pick(distances))).collect();
        let b: Vec<u8> = (0..len).map(|_| random.pick::<i8>(choices) as u8 ^ flip).collect();
        let a_zero = value(zero_byte, a_signed);
        let zeros: Vec<i32> =
            (0..random.pick(&[0, 1, n])).map(|_| value(random.below(256) as u8, signed)).collect();
        let expected: Vec<i32> = (0..m * n)
            .map(|index| {
                let (row, col) = (index / n, index % n);
                let b_zero = *zeros.get(col).or(zeros.first()).unwrap_or(&0);
                (0..k)
                    .map(|at| {
                        (value(a[row * k + at], a_signed) - a_zero)
                            * (value(b[offset([at, col], strides)], signed) - b_zero)
                    })
                    .sum()
            })
            .collect();
        for isa in isas() {
            for (threads, place) in RUNS {
                let (a, b, out) = (
                    Guarded::new(&a, place),
                    Guarded::new(&b, place),
                    Guarded::new(&vec![7; m * n], place),
                );
                let b = IntMatrix {
                    ptr: b.ptr,
                    row_stride: strides[0],
                    col_stride: strides[1],
                    signed,
                };
                // SAFETY: `b` is live.
                let packed = unsafe { PackedIntMatrix::new(isa, b, k, n, &zeros) }.unwrap();
                let a = IntInput { ptr: a.ptr, signed: a_signed, zero: a_zero };
                let job = IntMatMul::new(a, m, &packed, out.ptr, threads);
                let found = run(&job, [m, n], |row, col| out.get(row * n + col));
                assert!(found == expected, "{isa} {m}x{k}x{n} {a_signed} {signed} {choices:?}");
            }
        }
    }
}
