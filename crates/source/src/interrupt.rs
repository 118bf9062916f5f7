//! How a run or a compilation is ended early.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// Why a run ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Interrupted {
    /// Its flag was set.
    #[error("the run was cancelled")]
    Cancelled,
    /// Its time ran out.
    #[error("the run passed its deadline")]
    Deadline,
}

/// What a run looks at between its steps.
#[derive(Clone, Debug, Default)]
pub struct Interrupt {
    pub cancelled: Option<Arc<AtomicBool>>,
    pub deadline: Option<Instant>,
}

type Check = Rc<dyn Fn() -> Result<(), Interrupted>>;

thread_local! {
    static THREAD_CHECK: RefCell<Option<Check>> = const { RefCell::new(None) };
}

impl Interrupt {
    /// Looks at the flag, the deadline and the thread's own checks.
    #[inline]
    pub fn check(&self) -> Result<(), Interrupted> {
        self.check_own().and_then(|()| Self::check_thread())
    }

    #[inline]
    fn check_own(&self) -> Result<(), Interrupted> {
        if self.cancelled.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Interrupted::Cancelled);
        }
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => Err(Interrupted::Deadline),
            _ => Ok(()),
        }
    }

    /// Makes the checks of each [`with_check`](Self::with_check) that this thread is in.
    pub fn check_thread() -> Result<(), Interrupted> {
        THREAD_CHECK.with_borrow(Option::clone).map_or(Ok(()), |check| check())
    }

    /// What a run with no interrupt of its own has to look at, if this thread has checks.
    pub fn of_thread() -> Option<&'static Self> {
        static NONE_OF_ITS_OWN: Interrupt = Interrupt { cancelled: None, deadline: None };
        THREAD_CHECK.with_borrow(Option::is_some).then_some(&NONE_OF_ITS_OWN)
    }

    /// Does work in which this thread also calls `check`, between the steps of every run and
    /// compilation. So Python sees a signal however deep in a search the thread is.
    pub fn with_check<T>(
        check: impl Fn() -> Result<(), Interrupted> + 'static,
        work: impl FnOnce() -> T,
    ) -> T {
        struct Restore(Option<Check>);
        impl Drop for Restore {
            fn drop(&mut self) {
                THREAD_CHECK.set(self.0.take());
            }
        }
        let outer = THREAD_CHECK.take();
        let _restore = Restore(outer.clone());
        let both = move || check().and_then(|()| outer.as_ref().map_or(Ok(()), |outer| outer()));
        THREAD_CHECK.set(Some(Rc::new(both)));
        work()
    }

    /// Does work, such as compiling, that is not handed the interrupt but is to end by it.
    pub fn guard<T>(&self, work: impl FnOnce() -> T) -> T {
        let this = self.clone();
        Self::with_check(move || this.check_own(), work)
    }
}
