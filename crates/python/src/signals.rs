//! Python's signal handlers, such as that of Ctrl-C, during a long call.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use pellucid::Interrupted;
use pellucid_source::Interrupt;
use pyo3::prelude::*;

/// Handlers need the GIL, for which a busy thread may keep us waiting 5 ms.
const INTERVAL: Duration = Duration::from_millis(100);

struct Watch {
    /// When to look next. Never, on any thread but Python's main one, which alone handles signals.
    due: Cell<Option<Instant>>,
    raised: RefCell<Option<PyErr>>,
}

/// Does work that has no GIL. If a handler raises meanwhile, the work is ended with that exception.
pub fn handled<T>(work: impl FnOnce() -> T) -> PyResult<T> {
    let due = Cell::new(Some(Instant::now() + INTERVAL));
    let watch = Rc::new(Watch { due, raised: RefCell::new(None) });
    let checking = watch.clone();
    let result = Interrupt::with_check(move || checking.check(), work);
    watch.raised.take().map_or(Ok(result), Err)
}

impl Watch {
    fn check(&self) -> Result<(), Interrupted> {
        if self.due.get().is_some_and(|due| Instant::now() >= due) {
            // A handler may run a model itself.
            self.due.set(None);
            match Python::try_attach(run_handlers) {
                Some(Ok(true)) => self.due.set(Some(Instant::now() + INTERVAL)),
                Some(Err(raised)) => *self.raised.borrow_mut() = Some(raised),
                Some(Ok(false)) | None => {}
            }
        }
        if self.raised.borrow().is_some() { Err(Interrupted::Cancelled) } else { Ok(()) }
    }
}

/// Also tells whether this is the thread that runs them.
fn run_handlers(py: Python<'_>) -> PyResult<bool> {
    py.check_signals()?;
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    main.eq(threading.call_method0("get_ident")?)
}
