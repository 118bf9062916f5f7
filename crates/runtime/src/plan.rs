//! A model, compiled under one setting for one family of inputs.

use std::sync::{Arc, Mutex, OnceLock};

use pellucid_etdump::Manifest;
use pellucid_ir::{Program, Type};
use pellucid_passes::Rewrite;
use pellucid_source::Model;

use crate::inputs::Specialization;
use crate::schedule::{Compiler, Schedule};
use crate::taps::Selection;
use crate::{Error, Tap, lock, manifest};

/// Tapped and decoding schedules that a plan keeps.
const MOST_VARIANTS: usize = 8;

pub struct Plan {
    pub(crate) model: Arc<Model>,
    pub(crate) specialization: Specialization,
    pub(crate) optimized: bool,
    pub(crate) rewrites: Vec<Rewrite>,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) plain: Arc<Schedule>,
    program: Program,
    manifest: OnceLock<Arc<Manifest>>,
    variants: Mutex<Vec<Variant>>,
}

struct Variant {
    taps: Vec<Tap>,
    pairs: Vec<(usize, usize)>,
    schedule: Arc<Schedule>,
    selection: Arc<Selection>,
}

impl Plan {
    pub(crate) fn new(
        model: Arc<Model>,
        specialization: Specialization,
        optimized: bool,
        program: Program,
        rewrites: Vec<Rewrite>,
        options: Vec<(String, String)>,
        plain: Arc<Schedule>,
    ) -> Self {
        let (manifest, variants) = Default::default();
        Self {
            model,
            specialization,
            optimized,
            rewrites,
            options,
            plain,
            program,
            manifest,
            variants,
        }
    }

    /// The graph after all rewrites.
    pub fn program(&self) -> &Program {
        &self.program
    }

    pub fn manifest(&self) -> &Arc<Manifest> {
        self.manifest.get_or_init(|| Arc::new(manifest::describe(self)))
    }

    pub fn output_types(&self) -> Vec<Type> {
        self.program.graph.output_types().cloned().collect()
    }

    /// The schedule that shows these taps and carries these outputs to these inputs.
    pub(crate) fn variant(
        &self,
        compiler: &Mutex<Compiler>,
        taps: &[Tap],
        pairs: &[(usize, usize)],
    ) -> Result<(Arc<Schedule>, Arc<Selection>), Error> {
        let mut variants = lock(&self.variants);
        match variants.iter().position(|variant| variant.taps == taps && variant.pairs == pairs) {
            Some(found) => variants[..=found].rotate_right(1),
            None => {
                let selection = Arc::new(Selection::new(self, taps)?);
                let schedule = match selection.tapped.is_empty() && pairs.is_empty() {
                    true => self.plain.clone(),
                    false => Arc::new(lock(compiler).schedule(
                        &self.program,
                        &self.specialization,
                        &selection.tapped,
                        pairs,
                    )?),
                };
                variants.insert(
                    0,
                    Variant { taps: taps.to_vec(), pairs: pairs.to_vec(), schedule, selection },
                );
                variants.truncate(MOST_VARIANTS);
            }
        }
        Ok((variants[0].schedule.clone(), variants[0].selection.clone()))
    }
}
