//! The core graph of pellucid, its text form and verifier.
