//! The `pellucid` command, as a function for its executable and for the Python wheel.

#![forbid(unsafe_code)]

mod bench;
mod flags;
mod hunt;
mod inputs;
mod inspect;
mod output;
mod passes;
mod paths;
mod random;
mod run;
mod show;
mod test;

use std::ffi::OsString;

use clap::Parser;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// How a command ended, unless it was with an error.
enum Status {
    Done = 0,
    /// A check found a difference.
    Differs = 1,
}

const ERROR: u8 = 2;

/// A CPU inference engine that you can see through.
///
/// Exit status: 0 done; 1 a check found a difference; 2 an error.
#[derive(Parser)]
#[command(name = "pellucid", version)]
enum Command {
    /// Run a model, and perhaps record it in an ETDump
    Run(run::Args),
    /// Time a model
    Bench(bench::Args),
    /// Describe a model and what the compiler makes of it
    Show(show::Args),
    /// Show the times and tensors in a dump
    Inspect(inspect::Args),
    /// Compare each value with the reference, a trusted model, another engine or a dump
    Diff(hunt::Diff),
    /// Find the first rewrite after which the outputs differ, or a command fails
    Bisect(hunt::Bisect),
    /// Shrink a failing model to a few nodes that still fail
    Reduce(hunt::Reduce),
    /// List the optimization passes
    Passes(passes::Args),
    /// Run folders in the layout of ONNX's backend tests
    Test(test::Args),
}

/// Does what the arguments say, of which the first is the program's name, and gives the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let result = match Command::parse_from(arguments) {
        Command::Run(args) => args.run(),
        Command::Bench(args) => args.run(),
        Command::Show(args) => args.run(),
        Command::Inspect(args) => args.run(),
        Command::Diff(args) => args.run(),
        Command::Bisect(args) => args.run(),
        Command::Reduce(args) => args.run(),
        Command::Passes(args) => args.run(),
        Command::Test(args) => args.run(),
    };
    result.map_or_else(
        |error| {
            output::notice(format_args!("error: {error}"));
            ERROR
        },
        |status| status as u8,
    )
}
