//! Running a test on many seeds, and naming the seed of a failure, a crash or a hang.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

/// A test stops after this many failures.
const MOST_FAILURES: usize = 50;
/// Far more than any seed needs, even unoptimized and on a busy machine.
const HANG: Duration = Duration::from_secs(300);

/// The seed that each test is at, and since when.
static RUNNING: Mutex<BTreeMap<&str, (u64, Instant)>> = Mutex::new(BTreeMap::new());

/// The number in an environment variable, or a default.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// The seeds that failed.
#[must_use]
pub struct Failed(Vec<u64>);

impl Failed {
    pub fn assert_none(self) {
        assert!(self.0.is_empty(), "these seeds fail: {:?}", self.0);
    }
}

/// Tries `count` seeds from `SEED` on, or `COUNT` of them.
pub fn try_seeds(
    name: &'static str,
    count: u64,
    mut test: impl FnMut(u64) -> Result<(), String>,
) -> Failed {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(watch);
    let (first, count) = (setting("SEED", 0), setting("COUNT", count));
    let fails = |&seed: &u64| {
        RUNNING.lock().unwrap().insert(name, (seed, Instant::now()));
        let report = |fault| eprintln!("{name} fails with SEED={seed} COUNT=1: {fault}\n");
        caught(|| test(seed)).map_err(report).is_err()
    };
    let failed: Vec<_> = (first..first + count).filter(fails).take(MOST_FAILURES).collect();
    RUNNING.lock().unwrap().remove(name);
    let tried = failed.get(MOST_FAILURES - 1).map_or(count, |last| last + 1 - first);
    eprintln!("{name}: {} of {tried} seeds from {first} fail", failed.len());
    Failed(failed)
}

/// Turns a panic into a failure.
pub fn caught<T>(test: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(test)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(format!("panic: {}", text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("?")))
    })
}

#[allow(unsafe_code)]
fn watch() {
    #[cfg(unix)]
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
        // SAFETY: zeros are a valid action, and the handler has the signature for these flags.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = last_words as *const () as usize;
            action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    std::thread::spawn(|| {
        while RUNNING.lock().unwrap().values().all(|(_, since)| since.elapsed() < HANG) {
            std::thread::sleep(HANG / 30);
        }
        say(format_args!("a seed has taken over {HANG:?}"));
        std::process::abort();
    });
}

/// The signal comes again when this returns, and then ends the process.
#[cfg(unix)]
extern "C" fn last_words(signal: i32) {
    for (name, (seed, _)) in RUNNING.try_lock().iter().flat_map(|running| running.iter()) {
        say(format_args!("signal {signal} while {name} is at SEED={seed} COUNT=1"));
    }
}

/// Unlike `eprintln!`, this is not held back by the test runner.
fn say(line: std::fmt::Arguments<'_>) {
    let _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{line}\n"));
}
