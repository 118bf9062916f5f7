//! Plans, memory, threads and taps of pellucid.
