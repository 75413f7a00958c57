//! The flags that every command takes.

use std::{ffi::OsString, path::PathBuf};

use evgraft_core::settings::{Settings, SettingsError};
use evgraft_orchestrator::api::{Access, AccessError};

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Options {
    /// A TOML file of settings; EVGRAFT_* variables and flags override it
    #[arg(long, global = true, env = "EVGRAFT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// error, warn, info, debug or trace, or a filter such as `warn,evgraft_agent=debug`
    #[arg(long, global = true, value_name = "LEVEL")]
    log: Option<String>,
    /// Where parsed vectors and fetched artifacts are kept [default: the user's cache folder]
    #[arg(long, global = true, value_name = "DIR")]
    cache: Option<String>,
    /// Any setting, such as `lease_seconds=10`
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
    /// This process is a part of a local run, and lives as long as its standard input is open.
    #[arg(long, global = true, hide = true)]
    pub supervised: bool,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

impl Options {
    pub fn settings(&self) -> Result<Settings, SettingsError> {
        Settings::load(self.config.as_deref(), &self.overrides())
    }

    /// What protects this process's orchestrator. That of a local run takes its parent's token, and no farm's settings.
    pub fn access(&self, settings: &Settings) -> Result<Access, AccessError> {
        match &settings.security.token {
            Some(token) if self.supervised => Ok(Access::only(token)),
            _ => Access::from_settings(&settings.security),
        }
    }

    /// The flags that give a child process the same settings.
    pub fn for_child(&self) -> Vec<OsString> {
        let file = self.config.iter().flat_map(|file| ["--config".into(), file.into()]);
        let overrides = self.overrides().into_iter().map(|(key, value)| format!("--set={key}={value}").into());
        file.chain(overrides).chain(["--supervised".into()]).collect()
    }

    fn overrides(&self) -> Vec<(String, String)> {
        let named = [("log", &self.log), ("cache", &self.cache)];
        let named = named.into_iter().filter_map(|(key, value)| Some((key.into(), value.clone()?)));
        self.set.iter().cloned().chain(named).collect()
    }
}
