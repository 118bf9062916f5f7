//! Reading an ETDump event by event, whether a [`Tracer`](crate::Tracer) or ExecuTorch wrote it.
//! [`Inspector`](crate::inspect::Inspector) gives summaries instead.
//!
//! ```
//! use pellucid::{Level, Model, Run, Tracer, ndarray::Array4};
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//!
//! let model = Model::load("examples/digits/model.onnx")?;
//! let image = Array4::<f32>::zeros((1, 1, 8, 8));
//! let mut tracer = Tracer::new(Level::Intermediates);
//! model.run_with(&[("image", &image)], Run::traced(&mut tracer))?;
//!
//! let dump = tracer.into_dump()?;
//! for stored in dump.runs()[0].tensors() {
//!     println!("{} = {:?}", stored.name, dump.read(stored)?);
//! }
//! # Ok::<(), pellucid::Error>(())
//! ```

pub use pellucid_etdump::{DataSource, Dump, Event, Run, Span, StoredTensor};
