//! What a dump says about the work of kernels, so that their times can be judged.

use serde::{Deserialize, Serialize};

/// What holds for every run of one plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub peaks: Peaks,
    /// One for each kernel of the manifest.
    pub methods: Vec<Method>,
    pub declined: Vec<Declined>,
    pub weights: Vec<Weight>,
}

/// What the machine that recorded a dump could reach, on the threads that the model had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peaks {
    /// Billions of operations on `f32` in a second.
    pub gflops: f64,
    /// Billions of operations in a second, in dot products of bytes.
    pub integer_gops: f64,
    /// Gigabytes read from main memory in a second.
    pub gbps: f64,
}

/// How a kernel goes about its work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Method {
    pub algorithm: String,
    pub class: Class,
    /// The handles of the loops and branches around it, outermost first.
    pub within: Vec<u32>,
    /// Its weights could not be packed ahead of the run.
    pub varying_weights: bool,
    /// It copies an operand into another layout before it begins.
    pub copies_operand: bool,
    /// The share of its weights that are subnormal.
    pub subnormal_weights: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// A matrix product, a convolution or an attention.
    Product,
    IntegerProduct,
    /// It only moves elements.
    Copy,
    #[default]
    #[serde(other)]
    Other,
}

/// A rewrite that nearly applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declined {
    pub pass: String,
    /// The node at which it would have ended.
    pub handle: u32,
    pub reason: String,
}

/// A constant of the source model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    pub value: u32,
    /// Such as `f32[384,1536]`.
    pub r#type: String,
}

/// What one execution of a kernel had to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Work {
    /// The types of what it reads.
    pub inputs: Vec<String>,
    /// The types of what it writes.
    pub outputs: Vec<String>,
    pub flops: u64,
    pub bytes: u64,
}

/// Answers for one plan. It is asked only when a dump is made, so that runs do not pay for it.
pub trait Profiler: Send + Sync {
    fn profile(&self) -> Profile;

    /// `symbols` are the values that were last given to [`Writer::symbols`](crate::Writer::symbols).
    fn work(&self, kernel: usize, symbols: &[i64]) -> Option<Work>;
}
