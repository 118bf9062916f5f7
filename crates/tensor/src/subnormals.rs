//! The CPU's flush-to-zero flags: keeping the host's out of pellucid's arithmetic, and setting them.

#![allow(unsafe_code)]

use std::marker::PhantomData;

/// While it lives, this thread treats subnormal numbers as IEEE 754 says.
///
/// A host may have told the CPU to take them for zero, as `torch.set_flush_denormal(True)` does.
/// Those flags belong to one thread, so results would also depend on which thread computed what.
#[must_use = "the host's flags are back as soon as it is dropped"]
pub struct KeepSubnormals {
    /// The flags that it cleared.
    cleared: u64,
    not_send: PhantomData<*const ()>,
}

impl KeepSubnormals {
    #[allow(clippy::new_without_default)]
    #[inline]
    pub fn new() -> Self {
        let control = cpu::control();
        let cleared = control & cpu::FLUSH;
        if cleared != 0 {
            cpu::set_control(control & !cleared);
        }
        Self { cleared, not_send: PhantomData }
    }
}

impl Drop for KeepSubnormals {
    #[inline]
    fn drop(&mut self) {
        if self.cleared != 0 {
            cpu::set_control(cpu::control() | self.cleared);
        }
    }
}

/// While it lives, this thread takes subnormal operands and results for zero. An Intel CPU would
/// otherwise need over a hundred cycles for each multiplication that meets one.
///
/// The compiler does not know of these flags, so the arithmetic must be behind a call that it cannot
/// see into.
#[must_use = "the flags are as before as soon as it is dropped"]
pub struct FlushSubnormals {
    before: u64,
    not_send: PhantomData<*const ()>,
}

impl FlushSubnormals {
    #[allow(clippy::new_without_default)]
    #[inline]
    pub fn new() -> Self {
        let before = cpu::control();
        cpu::set_control(before | cpu::FLUSH);
        Self { before, not_send: PhantomData }
    }
}

impl Drop for FlushSubnormals {
    #[inline]
    fn drop(&mut self) {
        cpu::set_control(self.before);
    }
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::asm;

    /// Flush-to-zero and denormals-are-zero, in MXCSR.
    pub const FLUSH: u64 = 1 << 15 | 1 << 6;

    #[inline]
    pub fn control() -> u64 {
        let mut control = 0u32;
        // SAFETY: it writes the four bytes of `control`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut control, options(nostack)) };
        control.into()
    }

    pub fn set_control(control: u64) {
        // SAFETY: callers change only `FLUSH`, and put it back.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(control as u32), options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod cpu {
    use std::arch::asm;

    /// Flush-to-zero for f32 and f64, and for f16, in FPCR.
    pub const FLUSH: u64 = 1 << 24 | 1 << 19;

    #[inline]
    pub fn control() -> u64 {
        let control;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) control, options(nostack)) };
        control
    }

    pub fn set_control(control: u64) {
        // SAFETY: callers change only `FLUSH`, and put it back.
        unsafe { asm!("msr fpcr, {}", in(reg) control, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod cpu {
    pub const FLUSH: u64 = 0;

    pub fn control() -> u64 {
        0
    }

    pub fn set_control(_: u64) {}
}
