//! Keeps the workspaces of earlier runs, and gives their memory back when it is no longer needed.
//!
//! A large workspace goes after a run that needed little of it, or once it has lain unused for a
//! while. If its memory is soon needed again, both take twice as long the next time. So a steady
//! workload, even of mixed sizes, soon pays nothing.

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::fork;
use super::workspace::Workspace;
use crate::lock::lock;

/// Fewer bytes than this are not worth giving back.
const LARGE: usize = 16 << 20;

/// At the least patience, how long a large workspace may lie unused.
const IDLE: Duration = Duration::from_secs(2);

/// Memory that is needed again within this time should have been kept.
const SOON: Duration = Duration::from_secs(60);

const MOST_PATIENCE: u32 = 32;

/// A run takes one for itself, so threads share a model without waiting for each other.
#[derive(Default)]
pub struct Workspaces(Arc<Mutex<Shelf>>);

struct Shelf {
    /// The latest last, each large one with the time at which it was put back.
    idle: Vec<(Box<Workspace>, Option<Instant>)>,
    /// How many small runs in a row, or how many times `IDLE`, it takes to give memory back.
    patience: u32,
    small_runs: u32,
    given_back: Option<Instant>,
    /// The generation of the process in which a thread is watching for idleness, or 0.
    watched_in: u64,
}

impl Default for Shelf {
    fn default() -> Self {
        Self { idle: Vec::new(), patience: 1, small_runs: 0, given_back: None, watched_in: 0 }
    }
}

impl Workspaces {
    #[inline]
    pub fn take(&self) -> Option<Box<Workspace>> {
        lock(&self.0).idle.pop().map(|(space, _)| space)
    }

    #[inline]
    pub fn put_back(&self, mut space: Box<Workspace>) {
        if space.memory.held() + space.staging.capacity() < LARGE {
            return lock(&self.0).idle.push((space, None));
        }
        let needed = space.memory.take_needed() + space.staging.len();
        let mut shelf = lock(&self.0);
        let unneeded = shelf.put_back_large(space, needed, Instant::now());
        let generation = fork::generation();
        if unneeded.is_empty() && shelf.watched_in != generation {
            let shelf_to_watch = Arc::downgrade(&self.0);
            let builder = thread::Builder::new().name("pellucid-idle".into());
            if builder.spawn(move || watch(&shelf_to_watch)).is_ok() {
                shelf.watched_in = generation;
            }
        }
        // Unmapping is slow, so other runs must not wait for it.
        drop(shelf);
        drop(unneeded);
    }
}

/// Ends with the last large workspace, or with the model.
fn watch(shelf: &Weak<Mutex<Shelf>>) {
    loop {
        thread::sleep(IDLE / 4);
        let Some(shelf) = shelf.upgrade() else { return };
        let mut shelf = lock(&shelf);
        let unneeded = shelf.expire(Instant::now());
        let done = shelf.idle.iter().all(|(_, since)| since.is_none());
        if done {
            shelf.watched_in = 0;
        }
        drop(shelf);
        drop(unneeded);
        if done {
            return;
        }
    }
}

impl Shelf {
    /// Returns the workspaces to give back.
    fn put_back_large(
        &mut self,
        space: Box<Workspace>,
        needed: usize,
        now: Instant,
    ) -> Vec<Workspace> {
        let held = space.memory.held() + space.staging.capacity();
        self.idle.push((space, Some(now)));
        if needed < held / 2 && held - needed >= LARGE {
            self.small_runs += 1;
            let is_time = self.small_runs >= self.patience;
            return self.give_back(now, |_| is_time);
        }
        self.small_runs = 0;
        if self.given_back.take().is_some_and(|when| now - when < SOON) {
            self.patience = MOST_PATIENCE.min(2 * self.patience);
        }
        Vec::new()
    }

    fn expire(&mut self, now: Instant) -> Vec<Workspace> {
        let longest = IDLE * self.patience;
        self.give_back(now, |since| now - since >= longest)
    }

    /// Takes out the large workspaces whose times of being put back are chosen.
    fn give_back(&mut self, now: Instant, chosen: impl Fn(Instant) -> bool) -> Vec<Workspace> {
        let large = self.idle.extract_if(.., |(_, since)| since.is_some_and(&chosen));
        let large: Vec<_> = large.map(|(space, _)| *space).collect();
        if !large.is_empty() {
            (self.small_runs, self.given_back) = (0, Some(now));
        }
        large
    }
}

#[cfg(test)]
mod tests {
    use pellucid_schedule::Schedule;

    use super::*;

    const BIG: usize = 4 * LARGE;

    /// Runs that need these bytes, a second apart. Returns how many had to get a big workspace.
    fn allocations(shelf: &mut Shelf, start: Instant, runs: impl Iterator<Item = usize>) -> usize {
        let mut count = 0;
        for (second, bytes) in (0..).zip(runs) {
            let new = || Box::new(Workspace::new(&Schedule::default(), usize::MAX, 1));
            let mut space = shelf.idle.pop().map_or_else(new, |(space, _)| space);
            count += usize::from(space.memory.held() < bytes && bytes == BIG);
            space.memory.scratch(bytes).unwrap();
            if space.memory.held() >= LARGE {
                let needed = space.memory.take_needed();
                shelf.put_back_large(space, needed, start + Duration::from_secs(second));
            }
        }
        count
    }

    #[test]
    fn a_small_run_gives_back_what_a_large_one_took() {
        let mut shelf = Shelf::default();
        allocations(&mut shelf, Instant::now(), [BIG, 100].into_iter());
        assert!(shelf.idle.is_empty());
    }

    #[test]
    fn a_steady_workload_keeps_its_memory() {
        let allocations = |pattern: &[usize]| {
            let runs = pattern.iter().copied().cycle().take(200);
            allocations(&mut Shelf::default(), Instant::now(), runs)
        };
        assert_eq!(allocations(&[BIG]), 1);
        assert_eq!(allocations(&[BIG, 100]), 2);
        assert_eq!(allocations(&[BIG, 100, 100, 100, 100, 100]), 4);
    }

    #[test]
    fn an_idle_model_gives_back_its_memory() {
        let (mut shelf, start) = (Shelf::default(), Instant::now());
        allocations(&mut shelf, start, [BIG].into_iter());
        assert!(shelf.expire(start + IDLE / 2).is_empty());
        assert_eq!(shelf.expire(start + IDLE).len(), 1);
        assert!(shelf.idle.is_empty());
    }
}
