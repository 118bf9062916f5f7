//! Packing of 8-bit weights, and the proof of how far their products can be summed in 16 bits.

use crate::Isa;
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::matrix::step;
use crate::vector::{MAX_PANEL, Vector, kernel};

/// Where the elements of an 8-bit matrix lie.
#[derive(Clone, Copy, Debug)]
pub struct IntMatrix {
    pub ptr: *const u8,
    pub row_stride: isize,
    pub col_stride: isize,
    /// Whether the elements are `i8` rather than `u8`.
    pub signed: bool,
}

/// A constant right side of [`IntMatMul`](crate::IntMatMul), with its zero points.
#[derive(Debug)]
pub struct PackedIntMatrix {
    pub(super) isa: Isa,
    pub(super) k: usize,
    pub(super) n: usize,
    /// Panels of `i8`, whose rows are quads: each 32-bit lane holds four rows of one column.
    pub(super) panels: Buffer,
    /// For each panel, three counts and then the `u32` indices that make up its [`Steps`].
    steps: Buffer,
    /// For each column, as `i32`: its zero point, and its sum less the zero points. Both negated.
    pub(super) zeros: Buffer,
    pub(super) sums: Buffer,
    /// Whether every zero point is zero.
    pub(super) centred: bool,
}

/// The quads of a panel, by the cheapest way in which they multiply exactly.
#[derive(Default)]
pub(super) struct Steps<'a> {
    /// The first of two adjacent quads whose products fit 16 bits together.
    pub doubles: &'a [u32],
    /// Quads whose products fit 16 bits.
    pub singles: &'a [u32],
    pub wide: &'a [u32],
}

/// For each 16 bits of a quad, the sizes of the sums of its positive and its negative weights.
#[derive(Clone, Copy)]
struct Reach([[u16; 2 * MAX_PANEL]; 2]);

impl Reach {
    const NONE: Reach = Reach([[0; 2 * MAX_PANEL]; 2]);

    /// Whether, with `other`, any `u8` factors keep every sum within an `i16`: 128 * 255 is.
    #[inline(always)]
    fn fits_with<V: Vector>(&self, other: &Reach) -> bool {
        let mut most = 0;
        for sign in 0..2 {
            for i in 0..4 * V::LANES {
                most = most.max(self.0[sign][i].wrapping_add(other.0[sign][i]));
            }
        }
        most <= 128
    }
}

impl PackedIntMatrix {
    /// Packs the `k` by `n` matrix `b`. `zero_points` has one for each column, one for all, or
    /// none for zero.
    ///
    /// # Safety
    ///
    /// Every element of `b` is readable.
    pub unsafe fn new(
        isa: Isa,
        b: IntMatrix,
        k: usize,
        n: usize,
        zero_points: &[i32],
    ) -> Result<PackedIntMatrix, AllocError> {
        assert!(zero_points.len() <= 1 || zero_points.len() == n, "one zero point for each column");
        let isa = Isa::best(Some(isa));
        let (panel, quads) = (isa.panel(), k.div_ceil(4));
        let count = n.div_ceil(panel);
        u32::try_from(quads).or(Err(AllocError { bytes: usize::MAX }))?;
        let mut packed = PackedIntMatrix {
            isa,
            k,
            n,
            panels: Buffer::new(&[count, quads, panel, 4])?,
            steps: Buffer::zeroed(&[count, quads + 3, 4])?,
            zeros: Buffer::zeroed(&[count, panel, 4])?,
            sums: Buffer::zeroed(&[count, panel, 4])?,
            centred: true,
        };
        let kinds = Buffer::on_heap(&[quads])?;
        for index in 0..count {
            // SAFETY: this is a panel of `b`, and each buffer has room for its part of it.
            unsafe {
                let totals = dispatch!(isa, V => packed.fill::<V>(b, index, kinds.start()));
                packed.list_steps(index, std::slice::from_raw_parts(kinds.start(), quads));
                for (col, total) in (index * panel..n).zip(&totals[..panel]) {
                    let zero = zero_points.get(col).or(zero_points.first()).map_or(0, |&zero| zero);
                    let zero = zero.wrapping_sub(if b.signed { 0 } else { 128 });
                    packed.centred &= zero == 0;
                    *packed.zeros.start::<i32>().add(col) = zero.wrapping_neg();
                    *packed.sums.start::<i32>().add(col) =
                        zero.wrapping_mul(k as i32).wrapping_sub(total.to_bits() as i32);
                }
            }
        }
        Ok(packed)
    }

    /// Writes panel `index` and the kind of each quad, and returns the bits of its columns' sums.
    unsafe fn fill<V: Vector>(
        &self,
        b: IntMatrix,
        index: usize,
        kinds: *mut Kind,
    ) -> [f32; MAX_PANEL] {
        let (panel, quads, flip) =
            (2 * V::LANES, self.k.div_ceil(4), if b.signed { 0 } else { 128 });
        let (first, cols) = (index * panel, panel.min(self.n - index * panel));
        // SAFETY: these are elements of `b`, and quads of this panel.
        unsafe {
            kernel!(V, {
                let (mut totals, mut previous) = ([V::splat(0.0); 2], Reach::NONE);
                for quad in 0..quads {
                    let mut rows = [[flip; MAX_PANEL]; 4];
                    for (row, bytes) in (4 * quad..self.k).zip(&mut rows) {
                        let src = step(step(b.ptr, row, b.row_stride), first, b.col_stride);
                        if b.col_stride == 1 && cols == panel {
                            src.copy_to_nonoverlapping(bytes.as_mut_ptr(), 2 * V::LANES);
                        } else {
                            (0..cols).for_each(|col| bytes[col] = *step(src, col, b.col_stride));
                        }
                    }
                    let dst = self.panels.start::<u32>().add((index * quads + quad) * panel);
                    for col in 0..2 * V::LANES {
                        let lane = [rows[0][col], rows[1][col], rows[2][col], rows[3][col]];
                        *dst.add(col) = u32::from_ne_bytes(lane) ^ u32::from_ne_bytes([flip; 4]);
                    }
                    for v in 0..2 {
                        let ones = V::splat(f32::from_bits(0x0101_0101));
                        totals[v] =
                            totals[v].dot_bytes(ones, V::load(dst.add(v * V::LANES).cast()));
                    }
                    let mut reach = Reach::NONE;
                    for i in 0..4 * V::LANES {
                        let pair = *dst.cast::<i16>().add(i);
                        let (low, high) = (pair << 8 >> 8, pair >> 8);
                        reach.0[0][i] = (low.max(0) + high.max(0)) as u16;
                        reach.0[1][i] = (low.min(0) + high.min(0)).unsigned_abs();
                    }
                    let kind = kinds.add(quad);
                    if quad > 0 && *kind.sub(1) == Kind::Single && reach.fits_with::<V>(&previous) {
                        (*kind.sub(1), *kind) = (Kind::Double, Kind::Second);
                    } else {
                        *kind = if reach.fits_with::<V>(&Reach::NONE) {
                            Kind::Single
                        } else {
                            Kind::Wide
                        };
                    }
                    previous = reach;
                }
                let mut sums = [0.0; MAX_PANEL];
                V::store_each(totals, sums.as_mut_ptr(), V::LANES);
                sums
            })
        }
    }

    unsafe fn list_steps(&self, index: usize, kinds: &[Kind]) {
        // SAFETY: the panel has room for three counts, and an index for each of its quads.
        unsafe {
            let counts = self.steps.start::<u32>().add(index * (kinds.len() + 3));
            let mut next = counts.add(3);
            for (list, kind) in [Kind::Double, Kind::Single, Kind::Wide].into_iter().enumerate() {
                for quad in (0..kinds.len()).filter(|&quad| kinds[quad] == kind) {
                    (*next, next) = (quad as u32, next.add(1));
                    *counts.add(list) += 1;
                }
            }
        }
    }

    /// The steps of panel `index`, which must exist.
    pub(super) unsafe fn steps(&self, index: usize) -> Steps<'_> {
        let len = self.k.div_ceil(4) + 3;
        // SAFETY: `list_steps` wrote this part.
        let all =
            unsafe { std::slice::from_raw_parts(self.steps.start::<u32>().add(index * len), len) };
        let (doubles, rest) = all[3..].split_at(all[0] as usize);
        let (singles, rest) = rest.split_at(all[1] as usize);
        Steps { doubles, singles, wide: &rest[..all[2] as usize] }
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.n
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        [&self.panels, &self.steps, &self.zeros, &self.sums].map(Buffer::bytes).iter().sum()
    }
}

/// Which of the [`Steps`] a quad belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Double,
    Second,
    Single,
    Wide,
}
