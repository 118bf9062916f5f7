//! What a model may ask of its host.

mod memory;

use std::sync::LazyLock;

/// Bounds on what a file may ask for. The defaults lie far above what real models need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Limits {
    /// Nodes in a model, with functions expanded: 1,000,000.
    pub nodes: usize,
    /// Axes of a tensor: 32.
    pub rank: usize,
    /// Depth of subgraphs and function calls: 16.
    pub nesting: usize,
    /// Bytes of tensors that one run may hold: three quarters of the memory that the process may
    /// use, by the machine's size, its own limits and its container's.
    pub run_memory: usize,
    /// Bytes that the compressed members of a zip file may expand to: as much, up to 16 GiB.
    pub zip_expansion: usize,
}

const SIXTEEN_GIB: u64 = 16 << 30;

/// The rest is for the weights and the host.
static RUN_MEMORY: LazyLock<u64> =
    LazyLock::new(|| memory::of_process().map_or(SIXTEEN_GIB, |bytes| bytes / 4 * 3));

impl Default for Limits {
    fn default() -> Self {
        let size = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX);
        Self {
            nodes: 1_000_000,
            rank: 32,
            nesting: 16,
            run_memory: size(*RUN_MEMORY),
            zip_expansion: size(RUN_MEMORY.min(SIXTEEN_GIB)),
        }
    }
}

impl Limits {
    /// The defaults, as `PELLUCID_LIMITS` changes them. These hold where no limits are given.
    pub fn from_environment() -> Result<Self, InvalidLimit> {
        let text = std::env::var_os("PELLUCID_LIMITS").unwrap_or_default();
        Self::default().with("PELLUCID_LIMITS", &text.to_string_lossy())
    }

    /// These limits with those of `NAME=N,NAME=N`, which is the value of `setting`.
    #[doc(hidden)]
    pub fn with(mut self, setting: &'static str, text: &str) -> Result<Self, InvalidLimit> {
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let invalid =
                |expected, found: &str| InvalidLimit { setting, expected, found: found.into() };
            let malformed = || invalid("a name, `=` and a whole number", item);
            let (name, number) = item.split_once('=').ok_or_else(malformed)?;
            let limit = match name.trim().to_ascii_lowercase().as_str() {
                "nodes" => &mut self.nodes,
                "rank" => &mut self.rank,
                "nesting" => &mut self.nesting,
                "run_memory" => &mut self.run_memory,
                "zip_expansion" => &mut self.zip_expansion,
                _ => {
                    return Err(invalid("nodes, rank, nesting, run_memory or zip_expansion", name));
                }
            };
            *limit = number.trim().parse().map_err(|_| malformed())?;
        }
        Ok(self)
    }
}

/// Text that does not set [`Limits`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting}: expected {expected}, found {found:?}")]
#[non_exhaustive]
pub struct InvalidLimit {
    /// The variable or option that held it.
    pub setting: &'static str,
    /// The valid choices.
    pub expected: &'static str,
    /// The part that is none of them.
    pub found: String,
}

/// One of the [`Limits`] was passed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the limit `{name}` is {allowed}, found {found}")]
#[non_exhaustive]
pub struct LimitError {
    /// The field of [`Limits`].
    pub name: &'static str,
    /// Its value.
    pub allowed: usize,
    /// What was asked for, at least.
    pub found: usize,
}

impl LimitError {
    #[doc(hidden)]
    pub fn check(name: &'static str, allowed: usize, found: usize) -> Result<(), Self> {
        if found > allowed { Err(Self { name, allowed, found }) } else { Ok(()) }
    }
}
