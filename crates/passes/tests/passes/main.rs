//! The passes and their driver, on graphs in text form.

mod cases;
mod driver;
mod switches;

use std::io;
use std::sync::{Arc, LazyLock, Mutex};

use pellucid_ir::Program;
use pellucid_passes::{Rewrite, Switches, optimize};
use pellucid_source::Model;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level};

fn switches(passes: &str, limit: &str) -> Switches {
    Switches { passes: passes.parse().unwrap(), limit: limit.parse().unwrap() }
}

fn optimized(text: &str, switches: &Switches) -> (Program, Vec<Rewrite>) {
    let mut program = text.parse().unwrap_or_else(|error| panic!("{error}, in\n{text}"));
    let rewrites = optimize(&mut program, &Model::default(), switches, &[]);
    (program, rewrites.unwrap())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What `action` returns, and what a host's subscriber makes of its events.
fn logged<T>(action: impl FnOnce() -> T) -> (T, String) {
    // While there is but one subscriber, tracing lets a thread without one silence an event for all.
    static SECOND: LazyLock<Dispatch> = LazyLock::new(|| NoSubscriber::new().into());
    LazyLock::force(&SECOND);
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::DEBUG).without_time();
    let subscriber = subscriber.with_writer(move || writer.clone()).finish();
    let result = tracing::subscriber::with_default(subscriber, action);
    (result, String::from_utf8(log.0.lock().unwrap().clone()).unwrap())
}
