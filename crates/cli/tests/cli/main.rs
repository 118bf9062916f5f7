//! The `pellucid` command, run as a child process.

mod bench;
mod dumps;
mod hunt;
mod inputs;
mod inspect;
mod passes;
mod paths;
mod records;
mod replay;
mod settings;
mod show;
mod support;
