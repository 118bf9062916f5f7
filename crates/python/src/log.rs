//! The engine's log as records of the loggers `pellucid.dump`, `pellucid.update` and
//! `pellucid.debug`.
//!
//! The engine never waits for the GIL: the loggers are asked before a call whether they listen,
//! and are given the records after it.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// `logging.DEBUG`.
const LEVEL: u8 = 10;

struct Channel {
    target: &'static str,
    logger: PyOnceLock<Py<PyAny>>,
    listens: AtomicBool,
}

impl Channel {
    const fn new(target: &'static str) -> Self {
        Self { target, logger: PyOnceLock::new(), listens: AtomicBool::new(false) }
    }

    fn of(metadata: &Metadata<'_>) -> Option<&'static Self> {
        CHANNELS.iter().find(|channel| channel.target == metadata.target())
    }

    fn logger<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        let get = || {
            let name = self.target.replace("::", ".");
            py.import("logging")?.call_method1("getLogger", (name,)).map(Bound::unbind)
        };
        Ok(self.logger.get_or_try_init(py, get)?.bind(py))
    }
}

static CHANNELS: [Channel; 3] = [
    Channel::new("pellucid::dump"),
    Channel::new("pellucid::update"),
    Channel::new("pellucid::debug"),
];

fn pending() -> MutexGuard<'static, Vec<(&'static Channel, String)>> {
    static PENDING: Mutex<Vec<(&Channel, String)>> = Mutex::new(Vec::new());
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `work`, and then logs what it has said.
pub fn forwarded<T>(py: Python<'_>, work: impl FnOnce() -> T) -> PyResult<T> {
    for channel in &CHANNELS {
        let listens = channel.logger(py)?.call_method1(intern!(py, "isEnabledFor"), (LEVEL,))?;
        channel.listens.store(listens.is_truthy()?, Ordering::Relaxed);
    }
    let result = work();
    let records = std::mem::take(&mut *pending());
    for (channel, text) in records {
        channel.logger(py)?.call_method1("log", (LEVEL, text))?;
    }
    Ok(result)
}

/// This library has a `tracing` of its own, so no other subscriber is displaced.
pub fn install() {
    // It fails only if the module is initialized again, and then the subscriber is in place.
    _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Collector));
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        Channel::of(metadata).is_some_and(|channel| channel.listens.load(Ordering::Relaxed))
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut name, mut message) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            *if field.name() == "name" { &mut name } else { &mut message } = format!("{value:?}");
        });
        let text = format!("{}: {message}", name.trim_matches('"'));
        pending().extend(Channel::of(event.metadata()).map(|channel| (channel, text)));
    }
}
