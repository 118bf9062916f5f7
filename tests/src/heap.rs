//! An allocator that can put buffers against guard pages, refuse large requests, and count.
//!
//! Each program that links this crate has it. What a thread asks of it holds for that thread only.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pellucid::Tensor;

#[cfg(unix)]
mod arena;

/// Without `mmap`, buffers have no guard pages.
#[cfg(not(unix))]
mod arena {
    use super::{GlobalAlloc, Layout, Side, System};

    pub fn reserve() {}

    pub fn contains(_: *mut u8) -> bool {
        false
    }

    pub fn allocate(layout: Layout, _: Side) -> Option<*mut u8> {
        // SAFETY: only the global allocator calls this, and never for no bytes.
        Some(unsafe { System.alloc_zeroed(layout) })
    }

    pub unsafe fn free(_: *mut u8, _: Layout) {}
}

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

/// Guards the buffers that `work` allocates: all that are zeroed or aligned to a cache line, which
/// takes in a run's tensors, its scratch and packed weights.
pub fn guarded<T>(side: Side, work: impl FnOnce() -> T) -> T {
    arena::reserve();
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
// asked; `arena::contains` tells which.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(layout.size(), || match SIDE.get().filter(|_| layout.align() >= 64) {
            Some(side) => arena::allocate(layout, side).unwrap_or(null_mut()),
            // SAFETY: the caller's promise.
            None => unsafe { System.alloc(layout) },
        })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(layout.size(), || match SIDE.get() {
            Some(side) => arena::allocate(layout, side).unwrap_or(null_mut()),
            // SAFETY: the caller's promise.
            None => unsafe { System.alloc_zeroed(layout) },
        })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe {
            match arena::contains(pointer) {
                true => arena::free(pointer, layout),
                false => System.dealloc(pointer, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise; a move copies what both blocks have room for.
        unsafe {
            if !arena::contains(old) {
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
