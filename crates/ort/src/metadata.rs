//! What a model's file says about itself.

use std::ffi::c_char;
use std::ptr;

use ort_sys::OrtModelMetadata;

use crate::allocator::{Allocator, Block};
use crate::argument::{New, Object, Out};
use crate::session::Session;
use crate::status::Result;

/// A copy, so that it keeps no weights alive after its session.
pub struct Metadata {
    graph_name: String,
    file: pellucid_source::Metadata,
}

impl Object for Metadata {
    type C = OrtModelMetadata;
}

pub fn SessionGetModelMetadata(session: &Session, out: New<Metadata>) -> Result {
    let source = session.model.graph().source();
    out.set(Metadata { graph_name: source.name.clone(), file: source.metadata.clone() })
}

macro_rules! texts {
    ($($entry:ident: $($field:ident).+;)*) => {$(
        pub fn $entry(metadata: &Metadata, allocator: Allocator, out: Out<*mut c_char>) -> Result {
            allocator.give_text(&metadata.$($field).+, out)
        }
    )*};
}

texts! {
    ModelMetadataGetGraphName: graph_name;
    ModelMetadataGetProducerName: file.producer;
    ModelMetadataGetDomain: file.domain;
    ModelMetadataGetDescription: file.description;
    ModelMetadataGetGraphDescription: file.graph_description;
}

pub fn ModelMetadataGetVersion(metadata: &Metadata, out: Out<i64>) -> Result {
    out.set(metadata.file.version)
}

pub fn ModelMetadataLookupCustomMetadataMap(
    metadata: &Metadata,
    allocator: Allocator,
    key: String,
    out: Out<*mut c_char>,
) -> Result {
    match metadata.file.properties.get(&key) {
        Some(value) => allocator.give_text(value, out),
        None => out.set(ptr::null_mut()),
    }
}

pub fn ModelMetadataGetCustomMetadataMapKeys(
    metadata: &Metadata,
    allocator: Allocator,
    out: Out<*mut *mut c_char>,
    count: Out<i64>,
) -> Result {
    let keys = metadata.file.properties.keys().map(|key| allocator.copy_text(key));
    let keys: Vec<Block> = keys.collect::<Result<_>>()?;
    out.set(allocator.copy(&keys.iter().map(|key| key.start).collect::<Vec<_>>())?.give())?;
    count.set(keys.len() as i64)?;
    keys.into_iter().for_each(std::mem::forget);
    Ok(())
}
