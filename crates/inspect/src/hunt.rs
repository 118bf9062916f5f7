//! A search for what makes a model's numbers wrong on some inputs.

use std::sync::Arc;

use pellucid_runtime::{Engine, Error};
use pellucid_source::Interrupt;
use pellucid_tensor::{Tensor, TensorView};

use crate::subject::Subject;
use crate::{Against, Case, Comparison, DiffOptions, Inspector, Progress, Result, models};

/// `pellucid::inspect::Hunt` documents it. Bisection and reduction are in modules of their own.
pub struct Hunt<'a> {
    pub(crate) subject: Subject,
    /// The subject on further inputs.
    others: Vec<Subject>,
    pub options: DiffOptions,
    pub progress: Box<dyn FnMut(Progress) + 'a>,
}

fn copied(engine: &Engine, inputs: &[Option<TensorView<'_>>]) -> Result<Vec<Option<Tensor>>> {
    engine.check_inputs(inputs)?;
    Ok(inputs.iter().map(|view| view.map(TensorView::to_tensor)).collect())
}

impl Hunt<'_> {
    pub fn new(engine: &Arc<Engine>, inputs: &[Option<TensorView<'_>>]) -> Result<Self> {
        let case = Case {
            model: engine.model().clone(),
            inputs: copied(engine, inputs)?,
            limits: engine.options().limits,
            interrupt: Interrupt::default(),
            draws: engine.latest_draws(),
        };
        let subject = Subject { engine: engine.clone(), case };
        let (others, options) = Default::default();
        Ok(Self { subject, others, options, progress: Box::new(|_| {}) })
    }

    pub fn add_inputs(&mut self, inputs: &[Option<TensorView<'_>>]) -> Result<()> {
        self.others.push(self.subject.with_inputs(copied(&self.subject.engine, inputs)?));
        Ok(())
    }

    pub fn interrupt(&mut self, interrupt: &Interrupt) {
        for subject in self.others.iter_mut().chain([&mut self.subject]) {
            subject.case.interrupt = interrupt.clone();
        }
    }

    pub fn diff(&mut self, against: &Against) -> Result<Comparison> {
        let Self { subject, others, options, progress } = self;
        let refuse = |name: &str, message: &str| {
            Err(Error::Setting { name: name.into(), message: message.into() }.into())
        };
        match against {
            Against::Model(trusted) => {
                let subjects = [std::slice::from_ref(subject), others].concat();
                return models::diff(&subjects, trusted, options, progress);
            }
            _ if options.rank => {
                return refuse("rank", "expected a trusted model to compare with, found none");
            }
            Against::Values(_) | Against::Dump(_) if !others.is_empty() => {
                return refuse(
                    "input",
                    "expected the one set that the values belong to, found more",
                );
            }
            _ => {}
        }
        let first = subject.diff(against, options, progress)?;
        if first.diverges || others.is_empty() {
            return Ok(first);
        }
        for (number, other) in (2..).zip(&*others) {
            let found = other.diff(against, options, progress)?;
            if found.diverges {
                return Ok(found.with_note(format!("This is on set {number} of the inputs.")));
            }
        }
        Ok(first.with_note(format!("Nor is there any on all {} sets of inputs.", others.len() + 1)))
    }

    /// Compares a recording of a plain and a tapped run with the reference, for tests.
    pub fn diff_recorded(&mut self, recorded: Inspector) -> Result<Comparison> {
        let Self { subject, options, progress, .. } = self;
        Ok(subject.compare(&recorded.into(), &Against::Reference, options, progress)?.comparison)
    }
}
