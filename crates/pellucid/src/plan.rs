//! What the compiler made of a model.

use std::fmt;
use std::sync::Arc;

use pellucid_etdump::manifest;
use pellucid_source::Declared;
use serde::Serialize;

use crate::{Backend, Handle, Model, Port, Result};

/// One compilation of a model, from [`Model::compile`] or [`Model::plan_for`].
///
/// It displays as the text of the graph after all rewrites. That text, like the listings, is for
/// people, and may change between versions.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
/// let model = pellucid::Options::new().optimize(true).load("examples/digits/model.onnx")?;
/// let plan = model.compile()?.unwrap();
/// assert!(plan.kernels().iter().any(|kernel| kernel.handles.len() > 1));
/// # Ok::<(), pellucid::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan {
    model: Model,
    pub(crate) plan: Arc<pellucid_runtime::Plan>,
}

/// One change that a pass made to the graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rewrite {
    /// Its position among the rewrites, from 1; the same in every process.
    pub number: usize,
    /// The pass that made it.
    pub pass: String,
    /// The nodes that it touched.
    pub handles: Vec<Handle>,
}

/// One step of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// Its name in dumps.
    pub name: String,
    /// The nodes whose work it does.
    pub handles: Vec<Handle>,
    /// The operators of those nodes.
    pub ops: Vec<String>,
    /// What runs it.
    pub backend: Backend,
}

/// One generated function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Listing {
    /// The number and name of its kernel.
    pub kernel: String,
    /// Its Cranelift IR.
    pub clif: String,
    /// Its machine code.
    pub assembly: String,
}

impl Plan {
    pub(crate) fn new(model: &Model, plan: Arc<pellucid_runtime::Plan>) -> Self {
        Self { model: model.clone(), plan }
    }

    /// The outputs, with the types that were inferred for them.
    pub fn outputs(&self) -> Vec<Port> {
        let ports = self.model.graph().source().graph.outputs.iter();
        let declare =
            |ty: pellucid_ir::Type| Declared { dtype: Some(ty.dtype), shape: Some(ty.shape) };
        ports
            .zip(self.plan.output_types())
            .map(|(port, ty)| Port::new(self.model.graph().source(), port, &declare(ty)))
            .collect()
    }

    /// The rewrites, in the order in which they were made.
    pub fn rewrites(&self) -> Vec<Rewrite> {
        let describe = |rewrite: &manifest::Rewrite| Rewrite {
            number: rewrite.number,
            pass: rewrite.pass.clone(),
            handles: rewrite.handles.iter().copied().map(Handle).collect(),
        };
        self.plan.manifest().rewrites.iter().map(describe).collect()
    }

    /// The kernels, in the order in which they run.
    pub fn kernels(&self) -> Vec<Kernel> {
        let describe = |kernel: &manifest::Kernel| Kernel {
            name: kernel.name.clone(),
            handles: kernel.handles.iter().copied().map(Handle).collect(),
            ops: kernel.ops.clone(),
            backend: kernel.backend,
        };
        self.plan.manifest().kernels.iter().map(describe).collect()
    }

    /// The steps of a run, with their buffers and checks, as text for people.
    pub fn schedule(&self) -> String {
        self.plan.schedule().to_string()
    }

    /// The generated code.
    pub fn listings(&self) -> Result<Vec<Listing>> {
        let listings = self.model.engine().listings(&self.plan)?.into_iter();
        let describe = |(kernel, code): (String, pellucid_runtime::Listing)| Listing {
            kernel,
            clif: code.clif,
            assembly: code.assembly,
        };
        Ok(listings.map(describe).collect())
    }

    /// The graph in Graphviz's DOT language, with its kernels as clusters.
    pub fn to_dot(&self) -> String {
        pellucid_ir::dot(self.plan.program(), self.model.graph().source())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.program().fmt(f)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("kernels", &self.kernels()).finish_non_exhaustive()
    }
}
