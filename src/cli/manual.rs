//! `completions` and `man-pages`, both made from the definition of the commands.

use std::{fs, path::Path};

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Answer, Cli, output};

pub fn completions(shell: Shell) -> anyhow::Result<Answer> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "nodewarden", &mut script);
    output::print(String::from_utf8_lossy(&script)).map(|()| Answer::Yes)
}

pub fn man_pages(dir: &Path) -> anyhow::Result<Answer> {
    let written = fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(Cli::command(), dir));
    written.with_context(|| format!("cannot write to {}", dir.display())).map(|()| Answer::Yes)
}
