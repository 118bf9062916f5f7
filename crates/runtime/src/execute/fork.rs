//! Telling that the process has been forked, after which its other threads are gone.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static GENERATION: AtomicU64 = AtomicU64::new(1);

/// A number that is never 0, and is greater in a child than it was in the parent. Asking for the
/// id of the process would cost a system call for each kernel.
#[inline]
pub fn generation() -> u64 {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        static WATCHING: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only changes an atomic.
        WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    }
    GENERATION.load(Relaxed)
}
