//! A run that a dump recorded with its inputs, so that it can be made again.

use std::fmt::Display;
use std::str::FromStr;

use pellucid_runtime::{Error, Options};
use pellucid_source::Draws;
use pellucid_tensor::Tensor;

use crate::{InspectError, Inspector, Result};

/// What is needed to repeat a run that `PELLUCID_DUMP` recorded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordedRun {
    /// What the model was fed, and what a decoder carried, by the names of the inputs.
    pub inputs: Vec<(String, Tensor)>,
    /// What its random operators drew, if it has any.
    pub draws: Option<Draws>,
    /// The settings that it was compiled with.
    settings: Vec<(String, String)>,
}

impl Inspector {
    /// One of the dump's runs, which are numbered from 0.
    pub fn recorded_run(&self, number: usize) -> Result<RecordedRun, InspectError> {
        let runs = self.dump().runs();
        let run = runs
            .get(number)
            .ok_or(InspectError::NoSuchRun { wanted: number, found: runs.len() })?;
        let manifest = run.manifest.as_ref().ok_or(InspectError::NoInputs)?;
        let mut inputs = Vec::new();
        for port in &manifest.inputs {
            let mut tensors = run.events.iter().flat_map(|event| &event.tensors);
            if let Some(stored) = tensors.find(|stored| stored.value == Some(port.value)) {
                inputs.push((port.name.clone(), self.dump().read(stored)?));
            }
        }
        if inputs.is_empty() && !manifest.inputs.is_empty() {
            return Err(InspectError::NoInputs);
        }
        Ok(RecordedRun { inputs, draws: run.draws, settings: manifest.options.clone() })
    }
}

impl RecordedRun {
    /// Fills in what decides the bits of a run, where neither the options nor the environment do.
    #[doc(hidden)]
    pub fn fill(&self, options: &mut Options) -> Result<()> {
        self.fill_one(&mut options.optimize, "optimize", "PELLUCID_OPTIMIZE")?;
        self.fill_one(&mut options.passes, "passes", "PELLUCID_PASSES")?;
        self.fill_one(&mut options.limit, "opt_limit", "PELLUCID_OPT_LIMIT")?;
        self.fill_one(&mut options.isa, "isa", "PELLUCID_ISA")?;
        if options.dims.is_empty() {
            let fixed = self.settings.iter().filter_map(|(name, size)| {
                Some((name.strip_prefix("dim ")?.to_owned(), size.parse().ok()?))
            });
            options.dims.extend(fixed);
        }
        if let Some(draws) = self.draws.filter(|_| options.seed.is_none()) {
            (options.seed, options.first_run) = (Some(draws.seed), draws.run);
        }
        Ok(())
    }

    fn fill_one<T: FromStr<Err: Display>>(
        &self,
        option: &mut Option<T>,
        name: &str,
        variable: &str,
    ) -> Result<()> {
        let is_open =
            option.is_none() && std::env::var_os(variable).is_none_or(|text| text.is_empty());
        if let Some((_, text)) = self.settings.iter().find(|setting| is_open && setting.0 == name) {
            let unknown = |error: T::Err| Error::Setting {
                name: format!("the dump's {name}"),
                message: error.to_string(),
            };
            *option = Some(text.parse().map_err(unknown)?);
        }
        Ok(())
    }
}
