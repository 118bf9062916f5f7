//! The `pellucid` command, run as a child process.

mod bench;
mod dumps;
mod inputs;
mod passes;
mod show;
mod support;
