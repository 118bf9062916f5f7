//! `PELLUCID_DUMP`: a model records its runs by itself, with their inputs, in whatever program.
//!
//! Nothing that goes wrong here reaches the host. It is told once on standard error, and the model
//! then runs on without recording.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use pellucid_etdump::{DumpError, FileSink, Writer};
use pellucid_tensor::{Tensor, TensorView};

use crate::lock::lock;
use crate::options::variable;
use crate::{Engine, Error, Recorder, Run, Tap};

const DEFAULT_RUNS: RangeInclusive<usize> = 0..=9;

/// A dump is written anew each time, so past this many runs that is given a quarter of the time.
const ALWAYS_SAVED: usize = 100;

const LONGEST_NAME: usize = 40;

pub(crate) struct Capture {
    folder: PathBuf,
    wanted: RangeInclusive<usize>,
    taps: Vec<Tap>,
    runs: AtomicUsize,
    failed: AtomicBool,
    /// Made by the first run that is recorded. Recorded runs take turns.
    dump: Mutex<Option<OpenDump>>,
}

struct OpenDump {
    path: PathBuf,
    writer: Writer<FileSink>,
    /// The process that it belongs to. A child after a fork starts one of its own.
    process: u32,
    saved_runs: usize,
    next_save: Instant,
}

fn runs(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once('-').unzip();
    let number = |part: Option<&str>| part.unwrap_or(text).trim().parse().ok();
    let range = number(first).zip(number(last)).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or(format!("expected N or N-M, found {text:?}"))
}

/// A comma that no selector follows is part of a regular expression, as in `name:a{1,3}`.
fn taps(text: &str) -> Result<Vec<Tap>, String> {
    let mut selectors = Vec::<String>::new();
    for part in text.split(',') {
        let starts_one = part.trim().parse::<Tap>().is_ok()
            || ["name:", "module:"].iter().any(|k| part.trim().starts_with(k));
        match selectors.last_mut() {
            Some(last) if !starts_one && last.parse::<Tap>().is_err() => {
                *last = format!("{last},{part}")
            }
            _ => selectors.push(part.trim().to_owned()),
        }
    }
    selectors
        .iter()
        .map(|selector| selector.parse().map_err(|error: Error| error.to_string()))
        .collect()
}

impl Capture {
    pub fn from_environment() -> Result<Option<Self>, Error> {
        let Some(folder) = std::env::var_os("PELLUCID_DUMP").filter(|folder| !folder.is_empty())
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            // The host may change its working directory before a run.
            folder: std::path::absolute(&folder).unwrap_or(folder.into()),
            wanted: variable("PELLUCID_DUMP_RUNS", runs)?.unwrap_or(DEFAULT_RUNS),
            taps: variable("PELLUCID_TAPS", taps)?.unwrap_or_default(),
            runs: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
            dump: Mutex::default(),
        }))
    }

    /// Makes a run of `engine`, and records it if it is one of those wanted. Its draws are settled.
    pub fn run(
        &self,
        engine: &Engine,
        inputs: &[Option<TensorView<'_>>],
        mut run: Run<'_>,
    ) -> Result<Vec<Tensor>, Error> {
        let number = self.runs.fetch_add(1, Ordering::Relaxed);
        if !self.wanted.contains(&number) || self.failed.load(Ordering::Relaxed) {
            return engine.run_unrecorded(inputs, run);
        }
        let pairs = run.state.as_deref().map(|state| state.pairs().to_vec()).unwrap_or_default();
        let carried: Vec<_> =
            (0..pairs.len()).map(|pair| run.state.as_deref()?.get(pair)).collect();
        let mut fed = inputs.to_vec();
        fed.resize(engine.model().graph.inputs.len(), None);
        for (&(_, input), tensor) in pairs.iter().zip(&carried) {
            fed[input] = fed[input].or(tensor.as_ref().map(Tensor::view));
        }

        // A run has room for one observer, so of one that the host watches only the ends are kept.
        if run.observer.is_some() {
            let (draws, start) = (run.draws, Instant::now());
            let outputs = engine.run_unrecorded(inputs, run);
            let end = Instant::now();
            self.record(engine, &fed, number, |writer| {
                let Ok(plan) = engine.plan_for(&fed) else { return Ok(()) };
                draws.into_iter().for_each(|draws| writer.set_next_draws(draws));
                writer.begin_run(plan.manifest());
                writer.end_run(start, end);
                let all = outputs.iter().flatten().enumerate();
                let mut given = all.filter(|(index, _)| pairs.iter().all(|pair| pair.0 != *index));
                given.try_for_each(|(index, output)| writer.output(index, output.view()))
            });
            return outputs;
        }

        let mut recorded = None;
        self.record(engine, &fed, number, |writer| {
            let observer = &mut Recorder { writer, outputs: true };
            let (taps, state) = (&self.taps[..], run.state.as_deref_mut());
            let watched = Run {
                observer: Some(observer),
                taps,
                state,
                interrupt: run.interrupt,
                draws: run.draws,
            };
            recorded = Some(engine.run_unrecorded(inputs, watched));
            Ok(())
        });
        match recorded {
            Some(result @ (Ok(_) | Err(Error::Interrupted(_)))) => result,
            // A failed run changes no state, so a second one tells whether recording was the cause.
            Some(Err(error)) => engine.run_unrecorded(inputs, run).inspect(|_| self.give_up(error)),
            None => engine.run_unrecorded(inputs, run),
        }
    }

    /// Has `write` add a run to the dump, then adds its inputs and saves it.
    fn record(
        &self,
        engine: &Engine,
        inputs: &[Option<TensorView<'_>>],
        number: usize,
        write: impl FnOnce(&mut Writer<FileSink>) -> Result<(), DumpError>,
    ) {
        let mut slot = lock(&self.dump);
        // Dropping a parent's dump would flush its bytes a second time.
        std::mem::forget(slot.take_if(|dump| dump.process != std::process::id()));
        let attempt = || -> Result<(), DumpError> {
            let dump = match &mut *slot {
                Some(dump) => dump,
                empty => empty.insert(OpenDump::create(&self.folder, &engine.model().name)?),
            };
            let before = dump.writer.runs();
            write(&mut dump.writer)?;
            if dump.writer.runs() == before {
                return Ok(());
            }
            for (port, input) in engine.model().graph.inputs.iter().zip(inputs) {
                input.map_or(Ok(()), |input| dump.writer.value(port.value.0, None, &[], input))?;
            }
            let is_due = before < ALWAYS_SAVED || Instant::now() >= dump.next_save;
            if is_due || number == *self.wanted.end() { dump.save() } else { Ok(()) }
        };
        attempt().unwrap_or_else(|error| self.give_up(error));
    }

    fn give_up(&self, why: impl Display) {
        if !self.failed.swap(true, Ordering::Relaxed) {
            let folder = &self.folder;
            _ = writeln!(
                io::stderr(),
                "pellucid: PELLUCID_DUMP={folder:?}: no more runs are recorded: {why}"
            );
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let Some(mut dump) = lock(&self.dump).take() else { return };
        if dump.process != std::process::id() {
            std::mem::forget(dump);
        } else if dump.saved_runs < dump.writer.runs() {
            dump.save().unwrap_or_else(|error| self.give_up(error));
        }
    }
}

impl OpenDump {
    fn create(folder: &Path, model: &str) -> Result<Self, DumpError> {
        let name: String = model
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || *c == '_')
            .take(LONGEST_NAME)
            .collect();
        let (name, process) = (if name.is_empty() { "model" } else { &name }, std::process::id());
        std::fs::create_dir_all(folder).map_err(DumpError::Sink)?;
        // Making the debug buffer claims the name: other models, and containers, may share the rest.
        let mut number = 0;
        let (path, buffer) = loop {
            let path = folder.join(format!("{name}-{process}-{number}.etdp"));
            let buffer = path.with_added_extension("bin");
            match File::create_new(&buffer) {
                Ok(_) if !path.exists() => break (path, buffer),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(DumpError::Sink(error));
                }
                _ => number += 1,
            }
        };
        let writer = Writer::new(FileSink::create(buffer)?);
        Ok(Self { path, writer, process, saved_runs: 0, next_save: Instant::now() })
    }

    fn save(&mut self) -> Result<(), DumpError> {
        let start = Instant::now();
        self.writer.save(&self.path)?;
        (self.saved_runs, self.next_save) = (self.writer.runs(), start + 4 * start.elapsed());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_one_number_or_two() {
        assert_eq!([runs("3"), runs("2-5")], [Ok(3..=3), Ok(2..=5)]);
        assert!(["5-2", "-1", "all", "1-"].iter().all(|text| runs(text).is_err()));
    }

    #[test]
    fn a_comma_inside_a_pattern_does_not_end_it() {
        let expected = [Tap::Name("a{1,3}".into()), Tap::Op("Relu".into()), Tap::Kernels];
        assert_eq!(taps("name:a{1,3}, op:Relu,kernels").unwrap(), expected);
        assert!(taps("op:Relu,Conv").is_err());
    }
}
