//! An allocator that can put buffers against guard pages, refuse large requests, and count.
//!
//! Each program that links this crate has it. What a thread asks of it holds for that thread only.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pellucid::Tensor;

/// A multiple of every page size.
const PAGE: usize = 1 << 16;
/// Addresses for guarded buffers. None is used twice, so a use after free faults too.
const ARENA: usize = 1 << 44;

/// The end of a buffer that touches an inaccessible page.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    Front,
    Back,
}

thread_local! {
    static SIDE: Cell<Option<Side>> = const { Cell::new(None) };
    static CEILING: Cell<usize> = const { Cell::new(usize::MAX) };
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}
static LIVE: AtomicUsize = AtomicUsize::new(0);
static ARENA_START: OnceLock<usize> = OnceLock::new();
static ARENA_USED: AtomicUsize = AtomicUsize::new(PAGE);

/// Guards the buffers that `work` allocates: all that are zeroed or aligned to a cache line, which
/// takes in a run's tensors, its scratch and packed weights.
pub fn guarded<T>(side: Side, work: impl FnOnce() -> T) -> T {
    ARENA_START.get_or_init(|| {
        // SAFETY: this makes a new mapping.
        let start = unsafe { inaccessible(null_mut(), ARENA + PAGE, 0) };
        assert_ne!(start, libc::MAP_FAILED, "no addresses for guard pages");
        (start as usize).next_multiple_of(PAGE)
    });
    let exact = || pellucid_runtime::with_exact_buffers(work);
    with(&SIDE, Some(side), exact)
}

/// A copy of a tensor that is guarded if this thread's buffers are.
pub fn rehoused(tensor: &Tensor) -> Tensor {
    let mut bytes = vec![0; tensor.bytes().len()];
    bytes.copy_from_slice(tensor.bytes());
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), bytes).expect("as many bytes as before")
}

pub fn is_guarded() -> bool {
    SIDE.get().is_some()
}

/// Fails each request of `work` for more than `bytes`.
pub fn with_ceiling<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    with(&CEILING, bytes, work)
}

/// Also gives the largest request of `work`.
pub fn largest_request<T>(work: impl FnOnce() -> T) -> (T, usize) {
    with(&LARGEST, 0, || (work(), LARGEST.get()))
}

/// The bytes that all threads hold.
pub fn live_bytes() -> usize {
    LIVE.load(Relaxed)
}

type Setting<S> = &'static std::thread::LocalKey<Cell<S>>;

fn with<S: Copy, T>(setting: Setting<S>, value: S, work: impl FnOnce() -> T) -> T {
    struct Restore<S: Copy + 'static>(Setting<S>, S);
    impl<S: Copy> Drop for Restore<S> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(setting, setting.replace(value));
    work()
}

/// # Safety
/// With `MAP_FIXED`, nothing uses these pages.
unsafe fn inaccessible(start: *mut u8, len: usize, flags: i32) -> *mut libc::c_void {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
    // SAFETY: the caller's promise.
    unsafe { libc::mmap(start.cast(), len, libc::PROT_NONE, flags, -1, 0) }
}

fn in_arena(pointer: *mut u8) -> bool {
    ARENA_START.get().is_some_and(|&start| (start..start + ARENA).contains(&(pointer as usize)))
}

fn between_guards(layout: Layout, side: Side) -> Option<*mut u8> {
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

fn counted(bytes: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    LARGEST.set(LARGEST.get().max(bytes));
    let pointer = if bytes > CEILING.get() { null_mut() } else { allocate() };
    if !pointer.is_null() {
        LIVE.fetch_add(bytes, Relaxed);
    }
    pointer
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: memory is the system allocator's, or fresh zeroed pages of the arena that are aligned as
// asked; `in_arena` tells which.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(layout.size(), || match SIDE.get().filter(|_| layout.align() >= 64) {
            Some(side) => between_guards(layout, side).unwrap_or(null_mut()),
            // SAFETY: the caller's promise.
            None => unsafe { System.alloc(layout) },
        })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(layout.size(), || match SIDE.get() {
            Some(side) => between_guards(layout, side).unwrap_or(null_mut()),
            // SAFETY: the caller's promise.
            None => unsafe { System.alloc_zeroed(layout) },
        })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        let (page, len) = (pointer.map_addr(|at| at / PAGE * PAGE), layout.size());
        // SAFETY: the caller's promise, and a guarded buffer has its pages to itself.
        unsafe {
            match in_arena(pointer) {
                true => drop(inaccessible(page, len.next_multiple_of(PAGE), libc::MAP_FIXED)),
                false => System.dealloc(pointer, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise; a move copies what both blocks have room for.
        unsafe {
            if !in_arena(old) {
                let new = counted(size, || System.realloc(old, layout, size));
                LIVE.fetch_sub(if new.is_null() { 0 } else { layout.size() }, Relaxed);
                return new;
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, size.min(layout.size()));
                self.dealloc(old, layout);
            }
            new
        }
    }
}
