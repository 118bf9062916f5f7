//! A model, compiled under one setting for one family of inputs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use itertools::Itertools;
use pellucid_etdump::Manifest;
use pellucid_ir::{Program, Type};
use pellucid_passes::Rewrite;
use pellucid_schedule::{Request, Schedule, schedule};
use pellucid_source::{Model, ValueId};
use pellucid_tensor::check_reads;

use crate::error::Error;
use crate::execute::Executable;
use crate::inputs::Specialization;
use crate::link::Linker;
use crate::lock::lock;
use crate::manifest;
use crate::recipes::Cookbook;
use crate::selector::{Tap, select};
use crate::taps::Selection;

/// Tapped and decoding schedules that a plan keeps.
const MOST_VARIANTS: usize = 8;

pub struct Plan {
    pub(crate) model: Arc<Model>,
    pub(crate) specialization: Specialization,
    pub(crate) optimized: bool,
    pub(crate) rewrites: Vec<Rewrite>,
    pub(crate) options: Vec<(String, String)>,
    /// With no tap, and nothing carried.
    pub(crate) plain: Arc<Executable>,
    program: Program,
    manifest: OnceLock<Arc<Manifest>>,
    /// The most recently used comes first.
    variants: Mutex<Vec<Arc<Variant>>>,
}

/// The plan as it shows some taps, and carries some outputs to inputs.
pub(crate) struct Variant {
    taps: Vec<Tap>,
    pairs: Vec<(usize, usize)>,
    pub executable: Arc<Executable>,
    pub selection: Selection,
    manifest: OnceLock<Arc<Manifest>>,
}

impl Plan {
    pub(crate) fn new(
        model: Arc<Model>,
        specialization: Specialization,
        optimized: bool,
        program: Program,
        rewrites: Vec<Rewrite>,
        options: Vec<(String, String)>,
        linker: &mut Linker,
    ) -> Result<Self, Error> {
        let plain = executable(linker, &program, &specialization, &[], &[])?;
        let (manifest, variants) = Default::default();
        Ok(Self {
            model,
            specialization,
            optimized,
            rewrites,
            options,
            plain,
            program,
            manifest,
            variants,
        })
    }

    /// The graph after all rewrites.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The steps of a run with no tap.
    pub fn schedule(&self) -> &Schedule {
        self.plain.schedule()
    }

    pub fn manifest(&self) -> &Arc<Manifest> {
        self.manifest.get_or_init(|| Arc::new(manifest::describe(self, self.schedule())))
    }

    pub fn output_types(&self) -> Vec<Type> {
        self.program.graph.output_types().cloned().collect()
    }

    /// The values that any of the taps selects, those that are gone too.
    pub fn selected(&self, taps: &[Tap]) -> Result<BTreeSet<ValueId>, Error> {
        select(taps, &self.model, &self.program, &self.schedule().kernels)
    }

    pub(crate) fn cookbook(&self) -> Cookbook<'_> {
        Cookbook::new(&self.model, &self.specialization.bindings, &self.program.locations)
    }

    /// Taps leave the kernels as they are, but caches spare some copies.
    pub(crate) fn manifest_of<'a>(&'a self, variant: &'a Variant) -> &'a Arc<Manifest> {
        let describe = || Arc::new(manifest::describe(self, variant.executable.schedule()));
        if variant.pairs.is_empty() {
            self.manifest()
        } else {
            variant.manifest.get_or_init(describe)
        }
    }

    pub(crate) fn variant(
        &self,
        linker: &Mutex<Linker>,
        taps: &[Tap],
        pairs: &[(usize, usize)],
    ) -> Result<Arc<Variant>, Error> {
        let mut variants = lock(&self.variants);
        match variants.iter().position(|variant| variant.taps == taps && variant.pairs == pairs) {
            Some(found) => variants[..=found].rotate_right(1),
            None => {
                variants.insert(0, Arc::new(self.new_variant(linker, taps, pairs)?));
                variants.truncate(MOST_VARIANTS);
            }
        }
        Ok(variants[0].clone())
    }

    fn new_variant(
        &self,
        linker: &Mutex<Linker>,
        taps: &[Tap],
        pairs: &[(usize, usize)],
    ) -> Result<Variant, Error> {
        let selection =
            Selection::new(&self.cookbook(), self.selected(taps)?, &self.program.rounded);
        let executable = match (&selection.tapped[..], pairs) {
            ([], []) => self.plain.clone(),
            (tapped, _) => {
                executable(&mut lock(linker), &self.program, &self.specialization, tapped, pairs)?
            }
        };
        let (taps, pairs) = (taps.to_vec(), pairs.to_vec());
        Ok(Variant { taps, pairs, executable, selection, manifest: OnceLock::new() })
    }
}

fn executable(
    linker: &mut Linker,
    program: &Program,
    specialization: &Specialization,
    tapped: &[ValueId],
    carried: &[(usize, usize)],
) -> Result<Arc<Executable>, Error> {
    let request = Request { positions: &specialization.typed().collect_vec(), tapped, carried };
    let schedule = check_reads(|| schedule(&program.graph, request).map_err(Error::internal))?;
    Ok(Arc::new(Executable::new(linker.link(schedule)?)))
}
