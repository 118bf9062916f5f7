//! Buffers between guard pages.

use std::alloc::Layout;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Side;

/// A multiple of every page size.
const PAGE: usize = 1 << 16;
/// Addresses for guarded buffers. None is used twice, so a use after free faults too.
const ARENA: usize = 1 << 44;

static ARENA_START: OnceLock<usize> = OnceLock::new();
static ARENA_USED: AtomicUsize = AtomicUsize::new(PAGE);

pub fn reserve() {
    ARENA_START.get_or_init(|| {
        // SAFETY: this makes a new mapping.
        let start = unsafe { inaccessible(null_mut(), ARENA + PAGE, 0) };
        assert_ne!(start, libc::MAP_FAILED, "no addresses for guard pages");
        (start as usize).next_multiple_of(PAGE)
    });
}

/// # Safety
/// With `MAP_FIXED`, nothing uses these pages.
unsafe fn inaccessible(start: *mut u8, len: usize, flags: i32) -> *mut libc::c_void {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
    // SAFETY: the caller's promise.
    unsafe { libc::mmap(start.cast(), len, libc::PROT_NONE, flags, -1, 0) }
}

pub fn contains(pointer: *mut u8) -> bool {
    ARENA_START.get().is_some_and(|&start| (start..start + ARENA).contains(&(pointer as usize)))
}

pub fn allocate(layout: Layout, side: Side) -> Option<*mut u8> {
    let len = layout.size().next_multiple_of(PAGE);
    let offset = ARENA_USED.fetch_add(len.min(ARENA) + PAGE, Relaxed);
    let start = (offset + len < ARENA).then_some(ARENA_START.get()? + offset)?;
    // SAFETY: these pages of the arena were just claimed.
    let failed =
        unsafe { libc::mprotect(start as _, len, libc::PROT_READ | libc::PROT_WRITE) } != 0;
    let spare = match side {
        Side::Front => 0,
        Side::Back => (len - layout.size()) / layout.align() * layout.align(),
    };
    (!failed).then_some((start + spare) as *mut u8)
}

/// # Safety
/// It came from [`allocate`], and is no longer used.
pub unsafe fn free(pointer: *mut u8, layout: Layout) {
    let page = pointer.map_addr(|at| at / PAGE * PAGE);
    // SAFETY: a guarded buffer has its pages to itself.
    unsafe { inaccessible(page, layout.size().next_multiple_of(PAGE), libc::MAP_FIXED) };
}
