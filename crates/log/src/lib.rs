//! The log of what the compiler does.
//!
//! Each message is a `tracing` event at the level DEBUG, with the target `pellucid::dump`,
//! `pellucid::update` or `pellucid::debug`, and the field `name`. The host's subscriber gets it if
//! it wants it. If `PELLUCID_LOG` asks for it, it is also printed, by a subscriber that is current
//! for that event alone.

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, PoisonError, RwLock};

use tracing::dispatcher::{self, DefaultGuard, Dispatch};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

#[doc(hidden)]
pub use tracing;

/// Logs a graph or some code, under the name of a pass, `"executor"` or `"codegen"`.
#[macro_export]
macro_rules! graph_dump {
    ($name:expr, $($format:tt)+) => { $crate::graph_log!("pellucid::dump", 0, $name, $($format)+) };
}

/// Logs a change, as [`graph_dump!`] logs a graph.
#[macro_export]
macro_rules! graph_update {
    ($name:expr, $($format:tt)+) => { $crate::graph_log!("pellucid::update", 1, $name, $($format)+) };
}

/// Logs a reason, as [`graph_dump!`] logs a graph.
#[macro_export]
macro_rules! graph_debug {
    ($name:expr, $($format:tt)+) => { $crate::graph_log!("pellucid::debug", 2, $name, $($format)+) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! graph_log {
    ($target:literal, $arrows:literal, $name:expr, $($format:tt)+) => {{
        use $crate::tracing::{Level, event};
        let name: &str = $name;
        // Two call sites, because tracing remembers for each whether anyone listens.
        event!(target: $target, Level::DEBUG, name, $($format)+);
        if let Some(_current) = $crate::printer(name, $arrows) {
            event!(target: $target, Level::DEBUG, name, $($format)+);
        }
    }};
}

/// An item of `PELLUCID_LOG` that names nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected `name`, `>name` or `>>name`, joined by `:`, with one of these names ({}), \
     found {found:?}",
    .names.join(", ")
)]
pub struct UnknownName {
    names: Vec<&'static str>,
    found: String,
}

/// Each name that is logged, with the number of `>` before it.
type Filter = Vec<(String, usize)>;

static FILTER: RwLock<Filter> = RwLock::new(Vec::new());
/// Whether the filter has any name. It spares a run the lock.
static FILTERS_ANY: AtomicBool = AtomicBool::new(false);

static PRINTER: LazyLock<Dispatch> = LazyLock::new(|| {
    let subscriber = tracing_subscriber::fmt().with_max_level(LevelFilter::DEBUG);
    // It would report a closed standard error on standard error, and panic.
    let subscriber = subscriber.log_internal_errors(false);
    subscriber.with_writer(std::io::stderr).event_format(Lines).finish().into()
});

/// Has the whole process follow `PELLUCID_LOG` as it is now, if it names only these passes and the
/// engine's own logs.
pub fn read_environment(passes: impl Iterator<Item = &'static str>) -> Result<(), UnknownName> {
    let filter = parse(&std::env::var_os("PELLUCID_LOG").unwrap_or_default().to_string_lossy());
    check(&filter, passes)?;
    let mut current = FILTER.write().unwrap_or_else(PoisonError::into_inner);
    FILTERS_ANY.store(!filter.is_empty(), Ordering::Relaxed);
    *current = filter;
    Ok(())
}

fn check(filter: &Filter, passes: impl Iterator<Item = &'static str>) -> Result<(), UnknownName> {
    let names: Vec<_> = passes.chain(["executor", "codegen", "*"]).collect();
    match filter.iter().find(|(name, _)| !names.contains(&name.as_str())) {
        Some((found, _)) => Err(UnknownName { names, found: found.clone() }),
        None => Ok(()),
    }
}

fn parse(text: &str) -> Filter {
    let item = |item: &str| {
        let name = [">>", ">"].iter().find_map(|arrows| item.strip_prefix(arrows)).unwrap_or(item);
        (name.trim().to_ascii_lowercase(), item.len() - name.len())
    };
    let items = text.split(':').map(|item| item.trim().trim_end_matches(','));
    items.filter(|item| !item.is_empty()).map(item).collect()
}

/// Makes the printing subscriber current, if `PELLUCID_LOG` asks for this message.
#[doc(hidden)]
#[inline]
pub fn printer(name: &str, arrows: usize) -> Option<DefaultGuard> {
    let asks = |(item, most): &(String, usize)| arrows <= *most && (item == name || item == "*");
    let filter = || FILTER.read().unwrap_or_else(PoisonError::into_inner);
    let wanted = FILTERS_ANY.load(Ordering::Relaxed) && filter().iter().any(asks);
    wanted.then(|| dispatcher::set_default(&PRINTER))
}

/// Starts each line of a message with `[LEVEL name file.rs:LINE] `.
struct Lines;

impl<S, N> FormatEvent<S, N> for Lines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let place = event.metadata();
        let level = place.target().trim_start_matches("pellucid::").to_uppercase();
        let file = place.file().and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or("");
        let prefix = format!("[{level} {} {file}:{}]", fields.name, place.line().unwrap_or(0));
        fields.message.lines().try_for_each(|line| writeln!(out, "{prefix} {line}"))
    }
}

#[derive(Default)]
struct Fields {
    name: String,
    message: String,
}

impl Visit for Fields {
    fn record_str(&mut self, _: &Field, name: &str) {
        self.name = name.to_owned();
    }

    fn record_debug(&mut self, _: &Field, message: &dyn fmt::Debug) {
        self.message = format!("{message:?}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrows_raise_the_level() {
        let expected = [("executor", 0), ("dead-code", 1), ("*", 2)];
        let expected = expected.map(|(name, arrows)| (name.to_owned(), arrows));
        assert_eq!(parse("executor:>Dead-Code:>>*,"), expected);
    }

    #[test]
    fn a_malformed_item_lists_the_names() {
        for text in [">>>executor", "dead_code", "executor,codegen", ">"] {
            let error = check(&parse(text), ["dead-code"].into_iter()).unwrap_err();
            assert!(error.to_string().contains("dead-code, "), "{text}");
        }
    }
}
