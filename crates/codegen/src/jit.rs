//! Turns nests into callable code, each once, and owns the memory that it lies in.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use cranelift::codegen::isa::OwnedTargetIsa;
use cranelift::prelude::*;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use pellucid_simd::{Isa, Tile};
use rustc_hash::FxHashMap;

use crate::emit::emit;
use crate::nest::{ExprId, Nest};
use crate::stages::Stages;

/// Scratch starts with room for a [`Fault`]. Strips follow, each with room for a row of any dtype.
pub(crate) const SCRATCH_HEADER: usize = 64;
pub(crate) const STRIP_ELEMENT: usize = 8;
pub(crate) const STRIP_ALIGNMENT: usize = 64;

/// Claims a tile, has the microkernel compute it if there is one, and returns it; null at the end.
pub type NextTile = unsafe extern "C" fn(feed: *mut c_void) -> *const Tile;

/// A kernel. It works through the tiles that `next_tile` gives it and returns 0, or leaves a
/// [`Fault`] at the start of its scratch and returns 1.
pub type Entry = unsafe extern "C" fn(
    arguments: *const i64,
    scratch: *mut u8,
    next_tile: NextTile,
    feed: *mut c_void,
) -> i64;

/// An index out of range or a division by zero.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Fault {
    pub expr: ExprId,
    pub operands: [i64; 2],
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("Cranelift could not compile a kernel: {0}")]
pub struct CodegenError(String);

fn failed(error: impl std::fmt::Debug) -> CodegenError {
    CodegenError(format!("{error:?}"))
}

/// A compiled nest. Its memory is freed with it.
pub struct Code {
    pub nest: Nest,
    pub entry: Entry,
    /// The length of the machine code.
    pub bytes: usize,
    strips: usize,
    module: Mutex<Option<JITModule>>,
}

impl Code {
    /// The scratch that it needs for tiles of up to `width` columns.
    pub fn scratch_bytes(&self, width: usize) -> usize {
        let padded = width.saturating_mul(STRIP_ELEMENT).saturating_add(STRIP_ALIGNMENT);
        let pitch = padded - padded % STRIP_ALIGNMENT;
        pitch.saturating_mul(self.strips).saturating_add(SCRATCH_HEADER)
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            // SAFETY: `entry` is called only through a borrow of this `Code`.
            unsafe { module.free_memory() }
        }
    }
}

/// A kernel as text.
pub struct Listing {
    pub clif: String,
    pub assembly: String,
}

pub struct Jit {
    target: OwnedTargetIsa,
    isa: Isa,
    context: codegen::Context,
    builder: FunctionBuilderContext,
    cache: FxHashMap<Nest, Arc<Code>>,
}

impl Jit {
    /// Generated code will call routines of this instruction set.
    pub fn new(isa: Isa) -> Result<Self, CodegenError> {
        let mut flags = settings::builder();
        let verify = if cfg!(debug_assertions) { "true" } else { "false" };
        // The emitter hoists and unrolls by itself. Left unoptimized, the code also keeps the
        // order of its operands whatever else is stored, and with it the bits of a NaN.
        for (name, value) in [
            ("opt_level", "none"),
            ("enable_verifier", verify),
            ("unwind_info", "false"),
            ("use_colocated_libcalls", "false"),
            ("is_pic", "false"),
        ] {
            flags.set(name, value).map_err(failed)?;
        }
        let target = cranelift_native::builder().map_err(failed)?;
        Ok(Self {
            target: target.finish(settings::Flags::new(flags)).map_err(failed)?,
            isa,
            context: codegen::Context::new(),
            builder: FunctionBuilderContext::new(),
            cache: FxHashMap::default(),
        })
    }

    /// The code of a nest, and whether it is new. Under `perf`, Cranelift announces it by `name`.
    pub fn compile(&mut self, nest: Nest, name: &str) -> Result<(Arc<Code>, bool), CodegenError> {
        if let Some(code) = self.cache.get(&nest) {
            return Ok((code.clone(), false));
        }
        let strips = self.translate(&nest);
        // A module for each kernel: none refers to another, and each can be freed alone.
        let mut module =
            JITModule::new(JITBuilder::with_isa(self.target.clone(), default_libcall_names()));
        let signature = &self.context.func.signature;
        let id = module.declare_function(name, Linkage::Local, signature).map_err(failed)?;
        module.define_function(id, &mut self.context).map_err(failed)?;
        module.finalize_definitions().map_err(failed)?;
        // SAFETY: `translate` gave the function the signature of `Entry`, in the C convention.
        let entry =
            unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
        let bytes = self.context.compiled_code().map_or(0, |code| code.code_buffer().len());
        let module = Mutex::new(Some(module));
        let code = Arc::new(Code { nest: nest.clone(), entry, bytes, strips, module });
        self.cache.insert(nest, code.clone());
        Ok((code, true))
    }

    /// Frees the code that only the cache still holds.
    pub fn forget_unused(&mut self) {
        self.cache.retain(|_, code| Arc::strong_count(code) > 1);
    }

    pub fn listing(&mut self, nest: &Nest) -> Result<Listing, CodegenError> {
        self.translate(nest);
        let clif = self.context.func.display().to_string();
        self.context.set_disasm(true);
        let code = self.context.compile(&*self.target, &mut Default::default());
        let assembly = code.map_err(|error| failed(error.inner))?.vcode.clone().unwrap_or_default();
        Ok(Listing { clif, assembly })
    }

    /// Leaves the nest's function in the context, and returns the number of its strips.
    fn translate(&mut self, nest: &Nest) -> usize {
        self.context.clear();
        let signature = &mut self.context.func.signature;
        signature.call_conv = self.target.default_call_conv();
        signature.params = vec![AbiParam::new(types::I64); 4];
        signature.returns = vec![AbiParam::new(types::I64)];
        let stages = Stages::of(nest);
        let builder = FunctionBuilder::new(&mut self.context.func, &mut self.builder);
        emit(builder, nest, &stages, self.isa).finalize(self.target.frontend_config());
        stages.strip_count
    }
}
