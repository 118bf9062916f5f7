//! The `pellucid` command, run as a child process.

mod passes;
mod support;
