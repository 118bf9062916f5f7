//! Judging the ever smaller models of a reduction.

use std::mem::discriminant;

use pellucid_inspect::{Case, Trial, diff, reduce};

use super::{Against, Hunt, InspectError, Reduction, Subject, is_fault};
use crate::{Error, Result};

impl Hunt<'_> {
    /// Cuts a model that [`diff`](Self::diff) fails, or that cannot be compiled or run although
    /// the reference runs it, down to a few nodes that fail in the same way.
    pub fn reduce(&mut self) -> Result<Reduction> {
        let Self { subject, options, progress } = self;
        let (recorded, suspect, error) = match subject.record() {
            Ok(recorded) => {
                let found = diff(&subject.case, &recorded, &Against::Reference, options, progress)?;
                let row = found.first_divergence.ok_or(InspectError::NothingToReduce)?;
                (Some(recorded), row.handles.last().copied(), None)
            }
            Err(Error::Node { node: Some(node), message }) => {
                (None, Some(node.handle.0), Some(Error::Node { node: None, message }))
            }
            Err(error) if is_fault(&error) => (None, None, Some(error)),
            Err(error) => return Err(error),
        };

        // The inputs of a part have plain sizes, which no name stands for.
        let mut engine = subject.options();
        engine.engine.dims.clear();
        let mut fails = |case: &Case| {
            let part = Subject::new(case.clone(), engine.clone());
            match (part.and_then(|p| p.diff(&Against::Reference, options, &mut |_| {})), &error) {
                (Err(why @ Error::Interrupted(_)), _) => Err(why),
                (Err(found), Some(error)) => Ok(discriminant(&found) == discriminant(error)),
                (Ok(comparison), None) => Ok(comparison.first_divergence.is_some()),
                _ => Ok(false),
            }
        };
        reduce(&subject.case, recorded.as_ref(), suspect, options.tolerance, &mut fails, progress)
    }

    /// Cuts the model down for as long as a shell command fails, which may run another engine. It
    /// is given a backend-test folder: as `$1` if it mentions that, or else as its last argument.
    pub fn reduce_command(&mut self, command: &str) -> Result<Reduction> {
        let Self { subject, options, progress } = self;
        let recorded = subject.record().ok();
        let mut fails = |case: &Case| Ok(Trial::on(command, case, options.tolerance)?.failed);
        reduce(&subject.case, recorded.as_ref(), None, options.tolerance, &mut fails, progress)
    }
}
