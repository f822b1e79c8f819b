//! `stave completions`.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use stave_client::Error;

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave completions bash > ~/.local/share/bash-completion/completions/stave
  stave completions zsh > ~/.zfunc/_stave
  stave completions fish > ~/.config/fish/completions/stave.fish")]
pub(crate) struct Arguments {
    /// The shell
    shell: Shell,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    // The generator panics if a write fails, so it gets one that cannot.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Command::command(), "stave", &mut script);
    output::written(io::stdout().write_all(&script));
    Ok(())
}
