//! What a host's own subscriber is told.

use std::fmt::{Debug, Write};
use std::sync::{LazyLock, mpsc};

use pellucid::{Model, OptimizeGuard, Options, set_optimize};
use tracing::field::Field;
use tracing::{Dispatch, Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{registry, registry::LookupSpan};

use crate::fixtures::{compile, digit_images, digits};

struct Collector(mpsc::Sender<String>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let spans = context.event_scope(event).into_iter().flat_map(|scope| scope.from_root());
        let spans: Vec<_> = spans.map(|span| span.name()).collect();
        let mut line = format!("{} in [{}]", event.metadata().target(), spans.join(" "));
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap();
        });
        self.0.send(line).unwrap();
    }
}

/// The events of this thread during `work`.
pub fn events(work: impl FnOnce()) -> Vec<String> {
    // While there is just one subscriber, tracing lets a thread without it mute a call site.
    static SECOND: LazyLock<Dispatch> = LazyLock::new(|| registry().into());
    LazyLock::force(&SECOND);
    let (sender, receiver) = mpsc::channel();
    tracing::subscriber::with_default(registry().with(Collector(sender)), work);
    receiver.try_iter().collect()
}

pub fn count(events: &[String], words: &[&str]) -> usize {
    events.iter().filter(|event| words.iter().all(|word| event.contains(word))).count()
}

#[test]
fn each_rewrite_is_an_event_within_its_pass_and_compilation() {
    let model = Model::new(&digits(), &Options::new().lazy(true)).unwrap();
    let events = events(|| drop(model.compile()));
    let rewrites = model.compile().unwrap().unwrap().rewrites();
    assert_eq!(count(&events, &["pellucid::update", "=rewrite "]), rewrites.len());
    for rewrite in rewrites {
        let (name, number) =
            (format!("{:?}", rewrite.pass), format!("rewrite {}:", rewrite.number));
        let words = ["pellucid::update in [compile optimize pass]", &name, &number];
        assert_eq!(count(&events, &words), 1, "{rewrite:?}");
    }
    assert_ne!(count(&events, &["pellucid::dump", "\"fold-scales\"", "before:"]), 0);
}

#[test]
fn every_call_of_the_setter_is_logged_with_its_caller() {
    let line = line!();
    let events = events(|| {
        set_optimize(true);
        drop(OptimizeGuard::new(false));
    });
    let event = |change, below| {
        let message = format!("set_optimize: {change} at {}:{}", file!(), line + below);
        format!("pellucid::debug in [] message={message} name=\"executor\"")
    };
    let changes = [event("true -> true", 2), event("true -> false", 3), event("false -> true", 3)];
    assert_eq!(events, changes);
}

#[test]
fn the_plan_cache_and_the_origin_of_the_setting_are_logged() {
    let events = events(|| {
        let (model, images) = (compile(&digits()), digit_images());
        for setting in [true, false, false] {
            set_optimize(setting);
            model.run(&[("image", &images)]).unwrap();
        }
    });
    for words in [
        "plan cache miss: optimize=true",
        "optimize=true (from the default)",
        "plan cache hit: optimize=true",
        "plan cache miss: optimize=false",
        "optimize=false (from the thread's setting)",
        "plan cache hit: optimize=false",
    ] {
        assert_eq!(count(&events, &[words]), 1, "{words}");
    }
}
