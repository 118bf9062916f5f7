//! Threads that help the caller with one kernel at a time.
//!
//! The caller always works, and waits only for helpers that have joined in, so a helper that is
//! asleep, preempted or lost to a fork delays nothing. Helpers spin between the kernels of a run,
//! and park soon after it.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::lock;

const SPINS_BEFORE_YIELDING: usize = 256;
const PATIENCE: Duration = Duration::from_micros(300);

/// In the state: the count of helpers at work, then whether more may join, then the round.
const WORKING: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const ROUND: u64 = OPEN << 1;

type Task<'a> = dyn Fn(usize) + Sync + 'a;

pub(crate) struct Pool {
    shared: Arc<Shared>,
    /// Started when they are first needed.
    helpers: OnceLock<Vec<Option<Thread>>>,
}

struct Shared {
    state: AtomicU64,
    task: UnsafeCell<Option<&'static Task<'static>>>,
    taken: AtomicBool,
    closed: AtomicBool,
    asleep: Vec<AtomicBool>,
}

// SAFETY: `task` is written only by the holder of `taken`, while no helper is or can be at work.
unsafe impl Sync for Shared {}

impl Pool {
    /// The process's pool of this many threads, the caller included.
    pub fn shared(threads: usize) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let mut pools = lock(&POOLS);
        pools.retain(|pool| pool.strong_count() > 0);
        if let Some(pool) =
            pools.iter().filter_map(Weak::upgrade).find(|pool| pool.threads() == threads)
        {
            return pool;
        }
        let (state, task, taken, closed) = Default::default();
        let shared = Shared {
            state,
            task,
            taken,
            closed,
            asleep: (1..threads).map(|_| false.into()).collect(),
        };
        let pool = Arc::new(Self { shared: Arc::new(shared), helpers: OnceLock::new() });
        pools.push(Arc::downgrade(&pool));
        pool
    }

    pub fn threads(&self) -> usize {
        self.shared.asleep.len() + 1
    }

    /// Calls `task(0)` here, and `task(n)` on each helper `n` that is free in time. It must not panic.
    pub fn run(&self, task: &Task<'_>) {
        let shared = &*self.shared;
        if shared.taken.swap(true, Acquire) {
            return task(0);
        }
        let spawn = |number| {
            let (shared, builder) =
                (self.shared.clone(), thread::Builder::new().name(format!("pellucid-{number}")));
            builder.spawn(move || shared.help(number)).ok().map(|handle| handle.thread().clone())
        };
        let helpers = self.helpers.get_or_init(|| (1..self.threads()).map(spawn).collect());
        // SAFETY: no helper is at work, and the borrow outlives the wait below.
        unsafe {
            *shared.task.get() =
                Some(std::mem::transmute::<&Task<'_>, &'static Task<'static>>(task))
        };
        shared.state.fetch_add(ROUND | OPEN, SeqCst);
        for (helper, asleep) in helpers.iter().zip(&shared.asleep) {
            helper.iter().filter(|_| asleep.load(SeqCst)).for_each(Thread::unpark);
        }
        task(0);
        shared.state.fetch_and(!OPEN, Relaxed);
        wait(Duration::MAX, || shared.state.load(Acquire) & WORKING == 0);
        // SAFETY: every helper has left, and none can join.
        unsafe { *shared.task.get() = None };
        shared.taken.store(false, Release);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        self.helpers.get().into_iter().flatten().flatten().for_each(Thread::unpark);
    }
}

impl Shared {
    fn help(&self, number: usize) {
        let mut finished = 0;
        while !self.closed.load(SeqCst) {
            let invites = |state: u64| state & OPEN != 0 && state / ROUND != finished;
            if !wait(PATIENCE, || invites(self.state.load(Relaxed))) {
                self.asleep[number - 1].store(true, SeqCst);
                if !invites(self.state.load(SeqCst)) {
                    thread::park();
                }
                self.asleep[number - 1].store(false, Relaxed);
            }
            if let Ok(state) = self
                .state
                .fetch_update(Acquire, Relaxed, |state| invites(state).then_some(state + 1))
            {
                // SAFETY: while this helper is counted, the caller neither changes nor ends the task.
                if let Some(task) = unsafe { *self.task.get() } {
                    task(number);
                }
                finished = state / ROUND;
                self.state.fetch_sub(1, Release);
            }
        }
    }
}

/// Spins, then yields to whatever else wants the core. Returns whether `done` came true in time.
fn wait(patience: Duration, done: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_BEFORE_YIELDING {
        if done() {
            return true;
        }
        std::hint::spin_loop();
    }
    let start = Instant::now();
    while !done() {
        if start.elapsed() > patience {
            return false;
        }
        thread::yield_now();
    }
    true
}

/// The tasks that are one thread's to begin with. Neighbouring tasks share data, so they stay together.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Share {
    pub fn divide(shares: &mut [Self], tasks: usize) {
        let (each, extra) = (tasks / shares.len(), tasks % shares.len());
        let start = |thread: usize| thread * each + thread.min(extra);
        for (thread, share) in shares.iter_mut().enumerate() {
            *share = Self { next: start(thread).into(), end: start(thread + 1) };
        }
    }

    pub fn claim(&self) -> Option<usize> {
        let unfinished = self.next.load(Relaxed) < self.end;
        unfinished.then(|| self.next.fetch_add(1, Relaxed)).filter(|&task| task < self.end)
    }
}
