//! Guarded memory, random data, and a runner that checks the contract of a job.

use pellucid_simd::{Isa, Job};

pub fn isas() -> impl Iterator<Item = Isa> {
    Isa::ALL.into_iter().filter(|isa| isa.is_available())
}

/// Where data lies between two guard pages.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Start,
    End,
    Unaligned,
}

/// The thread counts and places that each case is run with.
pub const RUNS: [(usize, Place); 3] = [(1, Place::End), (2, Place::Start), (7, Place::Unaligned)];

/// A multiple of every page size.
const PAGE: usize = 1 << 16;

pub struct Guarded<T> {
    mapping: *mut libc::c_void,
    mapped: usize,
    pub ptr: *mut T,
    len: usize,
}

impl<T: Copy> Guarded<T> {
    pub fn new(data: &[T], place: Place) -> Self {
        let bytes = size_of_val(data);
        let inner = (bytes + 1).next_multiple_of(PAGE);
        let offset = match place {
            Place::Start => 0,
            Place::End => inner - bytes,
            Place::Unaligned => inner - bytes - 1,
        };
        let (mapped, flags) = (inner + 2 * PAGE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: the data is copied within the accessible part of a new mapping.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(
                libc::mprotect(mapping.add(PAGE), inner, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            let ptr = mapping.add(PAGE + offset).cast::<u8>();
            ptr.copy_from(data.as_ptr().cast(), bytes);
            Guarded { mapping, mapped, ptr: ptr.cast(), len: data.len() }
        }
    }

    pub fn get(&self, index: usize) -> T {
        assert!(index < self.len);
        // SAFETY: the index is within the data.
        unsafe { self.ptr.add(index).read_unaligned() }
    }

    pub fn to_vec(&self) -> Vec<T> {
        (0..self.len).map(|index| self.get(index)).collect()
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping.
        unsafe { libc::munmap(self.mapping, self.mapped) };
    }
}

/// The output of a job, whose rows have gaps between them.
pub struct Gapped {
    data: Guarded<f32>,
    shape: [usize; 2],
    stride: usize,
}

impl Gapped {
    const UNWRITTEN: f32 = 7.0;

    pub fn new(shape: [usize; 2], stride: usize, place: Place) -> Self {
        let data = vec![Self::UNWRITTEN; span(shape, [stride as isize, 1])];
        Self { data: Guarded::new(&data, place), shape, stride }
    }

    pub fn ptr(&self) -> *mut f32 {
        self.data.ptr
    }

    /// As [`run`], and checks that the gaps are left alone.
    pub fn written_by(&self, job: &dyn Job) -> Vec<f32> {
        let seen = run(job, self.shape, |row, col| self.data.get(row * self.stride + col));
        let mut gaps = (0..self.data.len).filter(|at| at % self.stride >= self.shape[1]);
        assert!(gaps.all(|at| self.data.get(at) == Self::UNWRITTEN), "a gap is written");
        seen
    }
}

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn coin(&mut self) -> bool {
        self.below(2) == 1
    }

    /// Within -1..1, with as many significant bits as `bits`.
    pub fn floats(&mut self, len: usize, bits: u32) -> Vec<f32> {
        (0..len).map(|_| self.below(2 << bits) as f32 / (1 << bits) as f32 - 1.0).collect()
    }

    /// Now and then, puts a NaN or an infinity in `data`.
    pub fn spoil(&mut self, data: &mut [f32]) {
        if !data.is_empty() && self.below(5) == 0 {
            data[self.below(data.len())] = self.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]);
        }
    }

    /// Strides for `shape`, with its axes in some order and perhaps gaps, and the elements spanned.
    pub fn layout<const N: usize>(&mut self, shape: [usize; N]) -> ([isize; N], usize) {
        let mut order: [usize; N] = std::array::from_fn(|axis| N - 1 - axis);
        if self.coin() {
            order.swap(self.below(2), self.below(N));
        }
        let (mut strides, mut next) = ([0; N], 1);
        for axis in order {
            next += usize::from(self.below(8) == 0);
            strides[axis] = next as isize;
            next *= shape[axis];
        }
        (strides, span(shape, strides))
    }
}

pub fn span<const N: usize>(shape: [usize; N], strides: [isize; N]) -> usize {
    if shape.contains(&0) { 0 } else { offset(shape.map(|len| len - 1), strides) + 1 }
}

pub fn offset<const N: usize>(index: [usize; N], strides: [isize; N]) -> usize {
    (0..N).map(|axis| index[axis] * strides[axis] as usize).sum()
}

/// Runs the tasks out of order, and returns each output as `read` saw it when its tile was done.
pub fn run<T>(job: &dyn Job, [rows, cols]: [usize; 2], read: impl Fn(usize, usize) -> T) -> Vec<T> {
    let mut dirty = vec![0xff; job.scratch_bytes().next_multiple_of(64).max(64)];
    dirty[..64].fill(0);
    let scratches = [Guarded::new(&dirty, Place::Start), Guarded::new(&dirty, Place::End)];
    let mut seen: Vec<Option<T>> = (0..rows * cols).map(|_| None).collect();
    for task in (0..job.tasks()).rev() {
        // SAFETY: each test makes its job from live operands.
        let tile = unsafe { job.run(task, scratches[usize::from(task % 3 == 0)].ptr) };
        assert!(tile.row_end <= rows && tile.col_end <= cols, "{tile:?}");
        for row in tile.row_start..tile.row_end {
            for col in tile.col_start..tile.col_end {
                assert!(seen[row * cols + col].replace(read(row, col)).is_none(), "tiles overlap");
            }
        }
    }
    seen.into_iter().map(|value| value.expect("tiles cover the output")).collect()
}

/// Checks that all `runs` have the same bits, and are close to `expected`.
pub fn check(runs: &[Vec<f32>], expected: &[f64], tolerance: f64, case: &str) {
    for (index, (&found, &expected)) in runs[0].iter().zip(expected).enumerate() {
        let wide = f64::from(found);
        let close = wide == expected
            || (wide - expected).abs() <= tolerance
            || (found.is_nan() && expected.is_nan());
        assert!(close, "{case}: element {index} is {found}, not {expected}");
        for run in runs {
            let same =
                run[index].to_bits() == found.to_bits() || (run[index].is_nan() && found.is_nan());
            assert!(
                same,
                "{case}: element {index} is {found} in one run and {} in another",
                run[index]
            );
        }
    }
}
