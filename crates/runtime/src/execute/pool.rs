//! Threads that help the caller with one kernel at a time.
//!
//! The caller always works, and waits only for helpers that have joined in, so a helper that is
//! asleep or preempted delays nothing. Helpers spin between the kernels of a run, and park soon
//! after it.

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::fork;
use crate::lock::lock;

const SPINS_BEFORE_YIELDING: usize = 256;
const PATIENCE: Duration = Duration::from_micros(300);

/// In the state: the count of helpers at work, then whether more may join, then the round.
const WORKING: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const ROUND: u64 = OPEN << 1;

type Task<'a> = dyn Fn(usize) + Sync + 'a;

pub type Panic = Box<dyn Any + Send>;

pub(crate) struct Pool {
    threads: usize,
    /// The [generation](fork::generation) of the thread that has the crew, or 0. A thread of an
    /// earlier generation is gone, so the crew can be taken from it.
    holder: AtomicU64,
    /// Started when it is first needed.
    crew: UnsafeCell<Option<Crew>>,
}

// SAFETY: only the holder touches the crew.
unsafe impl Sync for Pool {}

struct Crew {
    generation: u64,
    board: Arc<Board>,
    /// `None` for one that could not be started.
    helpers: Vec<Option<Thread>>,
}

/// Where the caller posts its task.
#[derive(Default)]
struct Board {
    state: AtomicU64,
    task: UnsafeCell<Option<&'static Task<'static>>>,
    panic: Mutex<Option<Panic>>,
    closed: AtomicBool,
    asleep: Vec<AtomicBool>,
}

// SAFETY: `task` is written only by the crew's holder, while no helper is or can be at work.
unsafe impl Sync for Board {}

impl Pool {
    fn new(threads: usize) -> Self {
        Self { threads, holder: AtomicU64::new(0), crew: UnsafeCell::new(None) }
    }

    /// The process's pool of this many threads, the caller included.
    pub fn shared(threads: usize) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let mut pools = lock(&POOLS);
        pools.retain(|pool| pool.strong_count() > 0);
        let existing = pools.iter().filter_map(Weak::upgrade).find(|pool| pool.threads == threads);
        existing.unwrap_or_else(|| {
            let pool = Arc::new(Self::new(threads));
            pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `task(0)` here, and `task(n)` on each helper `n` that is free in time. All the calls
    /// have ended when it returns, also if one of them panicked.
    pub fn run(&self, task: &Task<'_>) -> Result<(), Panic> {
        let generation = fork::generation();
        if self.holder.swap(generation, Acquire) == generation {
            return attempt(task, 0);
        }
        // SAFETY: this thread is the holder.
        let crew = unsafe { &mut *self.crew.get() };
        crew.take_if(|crew| crew.generation != generation);
        let outcome = crew.get_or_insert_with(|| Crew::start(self.threads, generation)).run(task);
        self.holder.store(0, Release);
        outcome
    }
}

fn attempt(task: &Task<'_>, thread: usize) -> Result<(), Panic> {
    catch_unwind(AssertUnwindSafe(|| task(thread)))
}

impl Crew {
    fn start(threads: usize, generation: u64) -> Self {
        let asleep = (1..threads).map(|_| AtomicBool::new(false)).collect();
        let board = Arc::new(Board { asleep, ..Board::default() });
        let spawn = |number| {
            let (board, name) = (board.clone(), format!("pellucid-{number}"));
            let helper = thread::Builder::new().name(name).spawn(move || board.help(number));
            helper.ok().map(|handle| handle.thread().clone())
        };
        Self { generation, helpers: (1..threads).map(spawn).collect(), board }
    }

    fn run(&mut self, task: &Task<'_>) -> Result<(), Panic> {
        let board = &*self.board;
        // SAFETY: no helper is at work. Nothing below unwinds, so the borrow outlives the wait.
        unsafe {
            *board.task.get() =
                Some(std::mem::transmute::<&Task<'_>, &'static Task<'static>>(task));
        }
        board.state.fetch_add(ROUND | OPEN, SeqCst);
        for (helper, asleep) in self.helpers.iter().zip(&board.asleep) {
            helper.iter().filter(|_| asleep.load(SeqCst)).for_each(Thread::unpark);
        }
        let own = attempt(task, 0);
        board.state.fetch_and(!OPEN, Relaxed);
        wait(Duration::MAX, || board.state.load(Acquire) & WORKING == 0);
        // SAFETY: every helper has left, and none can join.
        unsafe { *board.task.get() = None };
        lock(&board.panic).take().map_or(own, Err)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            self.board.closed.store(true, SeqCst);
            self.helpers.iter().flatten().for_each(Thread::unpark);
        }
    }
}

impl Board {
    fn help(&self, number: usize) {
        let mut finished_round = 0;
        while !self.closed.load(SeqCst) {
            let invites = |state: u64| state & OPEN != 0 && state / ROUND != finished_round;
            if !wait(PATIENCE, || invites(self.state.load(Relaxed))) {
                self.asleep[number - 1].store(true, SeqCst);
                if !invites(self.state.load(SeqCst)) {
                    thread::park();
                }
                self.asleep[number - 1].store(false, Relaxed);
            }
            let join = |state| invites(state).then_some(state + 1);
            if let Ok(state) = self.state.fetch_update(Acquire, Relaxed, join) {
                // SAFETY: while this helper is counted, the caller neither changes nor ends the task.
                let task = unsafe { *self.task.get() };
                if let Some(Err(panic)) = task.map(|task| attempt(task, number)) {
                    *lock(&self.panic) = Some(panic);
                }
                finished_round = state / ROUND;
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

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// Runs `then` on both threads of the pool, once both have joined.
    fn on_both(pool: &Pool, then: impl Fn(usize) + Sync) -> Result<(), Panic> {
        let both = Barrier::new(2);
        pool.run(&|thread| {
            both.wait();
            then(thread);
        })
    }

    #[test]
    fn each_task_is_claimed_once() {
        let pool = Pool::new(3);
        let mut shares: Vec<_> = (0..3).map(|_| Share::default()).collect();
        for tasks in [0, 1, 2, 1000] {
            let claims: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            Share::divide(&mut shares, tasks);
            let claim_all = |_| {
                while let Some(task) = shares.iter().find_map(Share::claim) {
                    claims[task].fetch_add(1, Relaxed);
                }
            };
            pool.run(&claim_all).unwrap();
            assert!(claims.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn a_panic_waits_for_the_other_thread_and_leaves_the_pool_whole() {
        let pool = Pool::new(2);
        for panicking in [0, 1] {
            let finished = AtomicBool::new(false);
            let outcome = on_both(&pool, |thread| {
                if thread == panicking {
                    std::panic::resume_unwind(Box::new(thread));
                }
                thread::sleep(Duration::from_millis(20));
                finished.store(true, SeqCst);
            });
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&panicking));
            assert!(finished.load(SeqCst));
        }
        on_both(&pool, |_| ()).unwrap();
    }

    #[test]
    fn a_second_caller_works_alone_rather_than_wait() {
        let (pool, calls) = (Pool::new(2), AtomicUsize::new(0));
        let inner = |thread| _ = calls.fetch_add(1 + 100 * thread, Relaxed);
        on_both(&pool, |_| pool.run(&inner).unwrap()).unwrap();
        assert_eq!(calls.load(Relaxed), 2);
    }

    #[cfg(unix)]
    #[test]
    fn a_forked_child_gets_helpers_of_its_own() {
        let pool = Pool::new(2);
        on_both(&pool, |_| ()).unwrap();
        let mut status = -1;
        // SAFETY: the child only uses the pool, and ends without returning to the test harness.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                // With no helper it would wait for ever.
                libc::alarm(60);
                libc::_exit(on_both(&pool, |_| ()).is_err().into());
            }
            libc::waitpid(child, &raw mut status, 0);
        }
        assert_eq!(status, 0);
    }
}
