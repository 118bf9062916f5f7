//! A microkernel of any type, as schedules and runs hold it.

use std::any::Any;
use std::fmt::{self, Debug};
use std::sync::Arc;

use pellucid_simd::Isa;

use crate::call::{Call, Runner};
use crate::contract::Microkernel;
use crate::error::Error;
use crate::weights::Weights;

/// The microkernel that accepted a node.
#[derive(Clone)]
pub struct Chosen(Arc<dyn AnyMicrokernel>);

/// A microkernel with its packed weights.
pub trait Ready: Send + Sync {
    /// # Safety
    ///
    /// As [`Microkernel::run`].
    unsafe fn run(&self, call: &Call<'_>, runner: &mut dyn Runner) -> Result<(), Error>;
}

impl Chosen {
    pub(crate) fn new(microkernel: impl Microkernel) -> Self {
        Self(Arc::new(microkernel))
    }

    /// As [`Microkernel::pack`].
    pub fn pack(&self, isa: Isa, weights: &[Weights]) -> Result<Arc<dyn Ready>, Error> {
        self.0.clone().pack(isa, weights)
    }
}

impl PartialEq for Chosen {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

impl Debug for Chosen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

trait AnyMicrokernel: Any + Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;

    fn pack(self: Arc<Self>, isa: Isa, weights: &[Weights]) -> Result<Arc<dyn Ready>, Error>;
}

impl<M: Microkernel> AnyMicrokernel for M {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn pack(self: Arc<Self>, isa: Isa, weights: &[Weights]) -> Result<Arc<dyn Ready>, Error> {
        let packed = Microkernel::pack(&*self, isa, weights)?;
        Ok(Arc::new(WithWeights { microkernel: self, packed }))
    }
}

struct WithWeights<M: Microkernel> {
    microkernel: Arc<M>,
    packed: M::Packed,
}

impl<M: Microkernel> Ready for WithWeights<M> {
    unsafe fn run(&self, call: &Call<'_>, runner: &mut dyn Runner) -> Result<(), Error> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.microkernel.run(&self.packed, call, runner) }
    }
}
