//! Instruction sets, and the choice among them.

use std::{fmt, str::FromStr};

/// An instruction set for which the kernels are compiled.
///
/// Whatever takes one that this CPU lacks uses the widest below it that the CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any CPU.
    Portable,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// x86-64 with AVX-512 F, BW and DQ.
    Avx512,
    /// AArch64.
    Neon,
    /// AVX-512, and Intel's tiles for products of 8-bit integers. Only on Linux.
    Amx,
}

/// A name that is no instruction set's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown instruction set {0:?}: expected portable, avx2, avx512, amx or neon")]
pub struct UnknownIsa(String);

impl Isa {
    /// Every instruction set, narrowest first.
    #[doc(hidden)]
    pub const ALL: [Isa; 5] = [Isa::Portable, Isa::Neon, Isa::Avx2, Isa::Avx512, Isa::Amx];

    /// The widest instruction set that this CPU has, and that is no wider than `widest`.
    #[doc(hidden)]
    pub fn best(widest: Option<Isa>) -> Isa {
        match widest.unwrap_or(Isa::Amx) {
            isa if isa.is_available() => isa,
            Isa::Amx => Isa::best(Some(Isa::Avx512)),
            Isa::Avx512 => Isa::best(Some(Isa::Avx2)),
            Isa::Avx2 => Isa::best(Some(Isa::Neon)),
            Isa::Neon | Isa::Portable => Isa::Portable,
        }
    }

    /// Whether this CPU has it.
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::is_x86_feature_detected as has;
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => has!("avx512f") && has!("avx512bw") && has!("avx512dq"),
            #[cfg(target_arch = "x86_64")]
            Isa::Amx => Isa::Avx512.is_available() && crate::integer::amx::exists(),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => true,
            _ => self == Isa::Portable,
        }
    }

    /// Its name, which `parse` reads back.
    pub fn name(self) -> &'static str {
        match self {
            Isa::Portable => "portable",
            Isa::Avx2 => "avx2",
            Isa::Avx512 => "avx512",
            Isa::Neon => "neon",
            Isa::Amx => "amx",
        }
    }

    /// How many `f32` one vector holds.
    pub(crate) fn lanes(self) -> usize {
        dispatch!(self, V => <V as crate::vector::Vector>::LANES)
    }

    /// How many columns one panel of a packed matrix holds.
    pub(crate) fn panel(self) -> usize {
        2 * self.lanes()
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Isa {
    type Err = UnknownIsa;

    fn from_str(name: &str) -> Result<Isa, UnknownIsa> {
        let is_named = |isa: &Isa| isa.name().eq_ignore_ascii_case(name.trim_matches([' ', ',']));
        Isa::ALL.into_iter().find(is_named).ok_or_else(|| UnknownIsa(name.into()))
    }
}

/// Evaluates `$body` with `$V` naming the vector type of `$isa`.
macro_rules! dispatch {
    ($isa:expr, $V:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => {
                type $V = $crate::vector::Avx2;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512 | $crate::Isa::Amx => {
                type $V = $crate::vector::Avx512;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon => {
                type $V = $crate::vector::Neon;
                $body
            }
            _ => {
                type $V = $crate::vector::Portable;
                $body
            }
        }
    };
}
pub(crate) use dispatch;
