//! Intel's Advanced Matrix Extensions, which multiply 16 rows by a block of 16 columns at once.
//!
//! Registers 0 to 3 hold sums, 4 and 5 two bands of rows, and 6 and 7 the halves of a panel.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use super::tile::Stack;
use super::{BLOCK, TILE_ROWS as ROWS};
use crate::vector::{MAX_PANEL, prefetch};

/// The bytes from one row of a panel, or of its sums, to the next.
const PANEL_BYTES: usize = 4 * MAX_PANEL;

/// Whether the CPU has tiles of integers, on a system that may grant them.
pub fn exists() -> bool {
    const TILES_AND_INT8: u32 = 0b11 << 24;
    // Under a hypervisor the instruction takes microseconds.
    static EXISTS: LazyLock<bool> =
        LazyLock::new(|| __cpuid_count(7, 0).edx & TILES_AND_INT8 == TILES_AND_INT8);
    cfg!(target_os = "linux") && *EXISTS
}

/// Asks Linux for the tiles, once. That makes the process's signal frames larger, so it waits
/// until there are integers to multiply.
pub fn is_granted() -> bool {
    #[cfg(target_os = "linux")]
    {
        const REQUEST_PERMISSION: usize = 0x1023;
        const TILE_DATA: usize = 18;
        // SAFETY: the call takes no pointer.
        static GRANTED: LazyLock<bool> = LazyLock::new(|| unsafe {
            libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0
        });
        *GRANTED
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// This thread's tile registers, set up for as long as it lives.
pub(super) struct Tiles(());

#[repr(C, align(64))]
struct Configuration {
    palette: [u8; 16],
    row_bytes: [[u16; 8]; 2],
    rows: [[u8; 8]; 2],
}

impl Tiles {
    /// # Safety
    ///
    /// The tiles [are granted](is_granted).
    pub unsafe fn take() -> Tiles {
        static FULL_SIZE: Configuration = Configuration {
            palette: 1u128.to_le_bytes(),
            row_bytes: [[BLOCK as u16; 8], [0; 8]],
            rows: [[ROWS as u8; 8], [0; 8]],
        };
        // SAFETY: the caller's promise. No compiled code keeps anything in these registers.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &FULL_SIZE, options(nostack, readonly)) };
        Tiles(())
    }
}

impl Drop for Tiles {
    fn drop(&mut self) {
        // SAFETY: the tiles were taken.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}

/// # Safety
///
/// The thread holds its [`Tiles`], and all that the stack describes is valid.
pub(super) unsafe fn multiply(stack: &Stack) {
    for first in stack.rows.clone().step_by(2 * ROWS) {
        // SAFETY: the caller's promise.
        unsafe {
            match stack.rows.end - first > ROWS {
                true => bands::<true>(stack, first),
                false => bands::<false>(stack, first),
            }
        }
    }
}

/// Multiplies the band that starts at `first`, and the next if `BOTH`.
#[inline(always)]
unsafe fn bands<const BOTH: bool>(stack: &Stack, first: usize) {
    let (b, blocks) = (stack.b, stack.b.blocks());
    let (upper, first_block) = (stack.a.row(first), stack.first_col / MAX_PANEL * blocks);
    let (mut ahead, share) = stack.share_of_next(1, first, 2 * ROWS);
    // SAFETY: the rows are padded to whole bands and blocks, and the sums to whole bands.
    unsafe {
        asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack));
        for index in 0..blocks {
            let rows = upper.add(index * ROWS);
            asm!(
                "tileloadd tmm4, [{rows} + {block} * 1]",
                "tileloadd tmm6, [{weights} + {block} * 2]",
                "tdpbusd tmm0, tmm4, tmm6",
                "tileloadd tmm7, [{weights} + {block} * 2 + 64]",
                "tdpbusd tmm1, tmm4, tmm7",
                rows = in(reg) rows,
                weights = in(reg) b.block(first_block + index, MAX_PANEL),
                block = in(reg) BLOCK,
                options(nostack, readonly),
            );
            if BOTH {
                asm!(
                    "tileloadd tmm5, [{rows} + {block} * 1]",
                    "tdpbusd tmm2, tmm5, tmm6",
                    "tdpbusd tmm3, tmm5, tmm7",
                    rows = in(reg) rows.add(blocks * ROWS),
                    block = in(reg) BLOCK,
                    options(nostack, readonly),
                );
            }
            (0..share).step_by(64).for_each(|at| prefetch(ahead.wrapping_add(at)));
            ahead = ahead.wrapping_add(share);
        }
        let sums = stack.sums.add((first - stack.rows.start) * MAX_PANEL);
        asm!(
            "tilestored [{sums} + {stride} * 1], tmm0",
            "tilestored [{sums} + {stride} * 1 + 64], tmm1",
            sums = in(reg) sums,
            stride = in(reg) PANEL_BYTES,
            options(nostack),
        );
        if BOTH {
            asm!(
                "tilestored [{sums} + {stride} * 1], tmm2",
                "tilestored [{sums} + {stride} * 1 + 64], tmm3",
                sums = in(reg) sums.add(ROWS * MAX_PANEL),
                stride = in(reg) PANEL_BYTES,
                options(nostack),
            );
        }
    }
}

const SPIN_STEPS: usize = 4000;
pub const SPIN_OPERATIONS: usize = SPIN_STEPS * 4 * 2 * ROWS * ROWS * BLOCK;

/// Multiplies registers as fast as the CPU can.
///
/// # Safety
///
/// The tiles [are granted](is_granted).
pub unsafe fn spin() {
    // SAFETY: the caller's promise.
    unsafe {
        let _tiles = Tiles::take();
        for _ in 0..SPIN_STEPS {
            asm!(
                "tdpbusd tmm0, tmm4, tmm6",
                "tdpbusd tmm1, tmm4, tmm7",
                "tdpbusd tmm2, tmm5, tmm6",
                "tdpbusd tmm3, tmm5, tmm7",
                options(nostack, nomem),
            );
        }
    }
}
