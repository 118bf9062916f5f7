//! The `pellucid` command.

fn main() -> std::process::ExitCode {
    pellucid_cli::main(std::env::args_os()).into()
}
