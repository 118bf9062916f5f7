//! `pellucid passes`.

use crate::output::{print, print_json};
use crate::{Result, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(&self) -> Result<Status> {
        let passes = pellucid::passes();
        if self.json {
            print_json(&passes)?;
        } else {
            let width = passes.iter().map(|pass| pass.name.len()).max().unwrap_or(0);
            for pass in passes {
                print(format_args!("{:width$}  {}", pass.name, pass.description))?;
            }
        }
        Ok(Status::Done)
    }
}
