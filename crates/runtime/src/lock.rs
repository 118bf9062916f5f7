use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing that a lock here guards is left half-changed by a panic in an observer.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
