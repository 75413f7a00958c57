//! `evgraft credentials`: makes a farm's certificates and tokens.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use evgraft_core::suggest::printable;
use evgraft_orchestrator::{api::Right, credentials::Credentials};

use crate::terminal::say;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an authority, the orchestrators' certificate, the tokens `admin` and `worker`, and settings for each
    #[command(after_help = "Example:\n  evgraft credentials init keys --host farm.example.org")]
    Init {
        /// A new or empty folder
        dir: PathBuf,
        /// The names and addresses by which the orchestrators are reached, besides loopback; `*.DOMAIN` is allowed
        #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
        host: Vec<String>,
        /// How long the certificates are valid
        #[arg(long, value_name = "N", default_value_t = 825, value_parser = clap::value_parser!(u32).range(1..=36_500))]
        days: u32,
    },
    /// Make a token, and the folder DIR/NAME to hand to its holder
    #[command(after_help = "Example:\n  evgraft credentials add keys monitoring --rights read")]
    Add {
        /// The folder that `init` made
        dir: PathBuf,
        /// It owns the jobs that the token submits
        name: String,
        /// Any of read, submit, work and admin
        #[arg(long, value_name = "RIGHT", num_args = 1.., value_delimiter = ',', default_value = "read,submit")]
        rights: Vec<Right>,
    },
    /// Withdraw a token; an orchestrator that reads DIR/server/tokens.toml needs no restart
    Revoke { dir: PathBuf, name: String },
    /// Show the tokens' names and rights
    List { dir: PathBuf },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    let mut stdout = io::stdout();
    match command {
        Command::Init { dir, host, days } => {
            let credentials = Credentials::init(&dir, &host, days)?;
            writeln!(stdout, "{}", credentials.server_settings().display())?;
            for (name, _) in Credentials::FIRST_TOKENS {
                writeln!(stdout, "{}", credentials.settings_of(name).display())?;
            }
            say("give each holder its own folder, and name the settings in it with --config");
        }
        Command::Add { dir, name, rights } => {
            let credentials = Credentials(dir);
            credentials.add(&name, &rights)?;
            writeln!(stdout, "{}", credentials.settings_of(&name).display())?;
        }
        Command::Revoke { dir, name } => Credentials(dir).revoke(&name)?,
        Command::List { dir } => {
            for (name, rights) in Credentials(dir).list()? {
                let rights: Vec<_> = rights.iter().map(Right::to_string).collect();
                writeln!(stdout, "{}\t{}", printable(&name), rights.join(","))?;
            }
        }
    }
    Ok(())
}
