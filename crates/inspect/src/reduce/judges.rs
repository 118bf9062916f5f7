//! Judging the ever smaller models of a reduction.

use std::mem::discriminant;
use std::sync::Arc;

use pellucid_runtime::{Error, Tap};

use super::{Reduction, Suspect, reduce};
use crate::command::Trial;
use crate::subject::Subject;
use crate::{Against, Case, Comparison, Hunt, InspectError, Result};

impl Hunt<'_> {
    pub fn reduce(&mut self) -> Result<Reduction> {
        let Self { subject, options, progress, .. } = self;
        // A failure for which a node is blamed must stay one.
        let mut blamed = false;
        let (recorded, suspect, error) = match subject.record(&[Tap::All]) {
            Ok(recorded) => {
                let found = subject.compare(&recorded, &Against::Reference, options, progress)?;
                let Comparison { diverges, first_divergence, amplifiers, .. } = found.comparison;
                if !diverges {
                    return Err(InspectError::NothingToReduce);
                }
                blamed = first_divergence.is_some();
                let (handles, iteration) = match first_divergence {
                    Some(row) => (row.handles, row.iteration),
                    None => {
                        (amplifiers.into_iter().take(1).flat_map(|a| a.handles).collect(), vec![])
                    }
                };
                (Some(recorded), Suspect { handle: handles.last().copied(), iteration }, None)
            }
            Err(error) if error.fault().is_some() => {
                let handle = match error.fault() {
                    Some(Error::Node { node: Some(node), .. }) => Some(node.handle.0),
                    _ => None,
                };
                (None, Suspect { handle, iteration: Vec::new() }, Some(error))
            }
            Err(error) => return Err(error),
        };

        let mut engine = subject.options();
        engine.dims.clear();
        let mut fails = |case: &Case| {
            let part = Subject::new(case.clone(), engine.clone());
            match (part.and_then(|p| p.check(options)), &error) {
                (Err(why @ InspectError::Interrupted(_)), _) => Err(why),
                (Err(found), Some(error)) => {
                    Ok(found.fault().map(discriminant) == error.fault().map(discriminant))
                }
                (Ok(comparison), None) => Ok(if blamed {
                    comparison.first_divergence.is_some()
                } else {
                    comparison.diverges
                }),
                _ => Ok(false),
            }
        };
        reduce(
            &subject.with_sizes_fixed(),
            recorded.as_ref(),
            &suspect,
            options.tolerance,
            &mut fails,
            progress,
        )
    }

    pub fn reduce_command(&mut self, command: &str) -> Result<Reduction> {
        let Self { subject, options, progress, .. } = self;
        let recorded = subject.record(&[Tap::All]).ok();
        let mut fails = |case: &Case| match Trial::on(command, case, options.tolerance) {
            // A part that the reference refuses is no test.
            Err(InspectError::Reference(_)) => Ok(false),
            trial => Ok(trial?.failed),
        };
        reduce(
            &subject.with_sizes_fixed(),
            recorded.as_ref(),
            &Suspect::default(),
            options.tolerance,
            &mut fails,
            progress,
        )
    }
}

impl Subject {
    /// The case with the options' dimensions written into its inputs, since a part
    /// of it is run without them.
    fn with_sizes_fixed(&self) -> Case {
        let mut case = self.case.clone();
        let ports = &mut Arc::make_mut(&mut case.model).graph.inputs;
        for (port, declared) in ports.iter_mut().zip(self.engine.declared()) {
            port.declared = declared.clone();
        }
        case
    }
}
