//! A search for what makes a model's numbers wrong on some inputs.

use std::sync::Arc;

use pellucid_runtime::Engine;
use pellucid_source::Interrupt;
use pellucid_tensor::TensorView;

use crate::subject::Subject;
use crate::{Against, Case, Comparison, DiffOptions, Progress, Result};

/// `pellucid::inspect::Hunt` documents it. Bisection and reduction are in modules of their own.
pub struct Hunt<'a> {
    pub(crate) subject: Subject,
    pub options: DiffOptions,
    pub progress: Box<dyn FnMut(Progress) + 'a>,
}

impl Hunt<'_> {
    pub fn new(engine: &Arc<Engine>, inputs: &[Option<TensorView<'_>>]) -> Result<Self> {
        engine.check_inputs(inputs)?;
        let case = Case {
            model: engine.model().clone(),
            inputs: inputs.iter().map(|view| view.map(TensorView::to_tensor)).collect(),
            limits: engine.options().limits,
            interrupt: Interrupt::default(),
        };
        let subject = Subject { engine: engine.clone(), case };
        Ok(Self { subject, options: DiffOptions::default(), progress: Box::new(|_| {}) })
    }

    pub fn interrupt(&mut self) -> &mut Interrupt {
        &mut self.subject.case.interrupt
    }

    pub fn diff(&mut self, against: &Against) -> Result<Comparison> {
        self.subject.diff(against, &self.options, &mut self.progress)
    }
}
