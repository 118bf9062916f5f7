//! A CPU inference engine that you can see through.
//!
//! A [`Model`] is an `.onnx` or `.pt2` file compiled to native code. Threads may share it.
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//! let model = pellucid::Model::load("examples/digits/model.onnx")?;
//! let image = pellucid::ndarray::Array4::<f32>::zeros((1, 1, 8, 8));
//! let outputs = model.run(&[("image", &image.view())])?;
//! let probabilities = outputs.array::<f32>("probabilities")?;
//! assert_eq!(probabilities.shape(), [1, 10]);
//! # Ok::<(), pellucid::Error>(())
//! ```
//!
//! | to | use |
//! | --- | --- |
//! | choose threads, sizes, passes or limits | [`Options`], [`set_optimize`] |
//! | make a model with no file | [`GraphBuilder`] |
//! | keep a key-value cache in place | [`Decoder`] |
//! | cancel a run, or give it a deadline | [`Run`] |
//! | record times and values in an ETDump | [`Tracer`] |
//! | watch values with no file | [`Run::watched`] |
//! | read a dump; find the node and the rewrite at fault | [`inspect`] |
//! | find where a NaN comes from | [`Model::check_nan`] |
//! | see rewrites, kernels and machine code | [`Plan`] |
//! | run without the compiler | [`Graph::interpret`] |

#![warn(missing_docs, missing_debug_implementations)]

mod backend_test;
mod builder;
mod decoder;
pub mod dump;
mod error;
mod files;
mod graph;
pub mod inspect;
mod model;
mod options;
mod plan;
mod port;
mod run;
mod tensors;
mod tracer;

pub use ndarray;

pub use pellucid_etdump::manifest::Backend;
pub use pellucid_etdump::{
    BufferSink, DataSink, DumpError, FileSink, Location, MemorySink, Overflow, SinkError,
};
pub use pellucid_inspect::{NanOrigin, Node, Statistics};
pub use pellucid_runtime::{
    Isa, OptLimit, OptimizeGuard, PassFilter, SwitchError, Tap, UnknownIsa, optimize, set_optimize,
};
pub use pellucid_source::{
    Draws, Handle, Interrupted, InvalidLimit, Kind, LimitError, Limits, NodeRef,
};
pub use pellucid_tensor::{DType, Element, Tensor, TensorError, TensorView, bf16, f16};

pub use backend_test::{BackendTest, TestFailure};
pub use builder::{Attribute, GraphBuilder, NodeBuilder, Value};
pub use decoder::Decoder;
pub use error::{Error, Result};
pub use graph::Graph;
pub use model::Model;
pub use options::{Options, Pass, passes};
pub use plan::{Kernel, Listing, Plan, Rewrite};
pub use port::{Dim, Port};
pub use run::{LocatedValue, Run, TappedValue};
pub use tensors::{AsTensor, Inputs, Tensors};
pub use tracer::{Level, Tracer};

#[doc(hidden)]
pub use files::files_read_with;
#[doc(hidden)]
pub use pellucid_runtime::{first_draws, parse_switch, set_optimize_from};
