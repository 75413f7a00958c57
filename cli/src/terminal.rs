//! Standard error, which logs, messages and progress bars share.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use anyhow::ensure;
use evgraft_core::suggest::{hint, quoted};
use indicatif::MultiProgress;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes above the progress bars.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // That nobody reads the messages is no reason to stop the work.
        BARS.suspend(|| io::stderr().write_all(bytes)).ok();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn say(line: impl Display) {
    Stderr.write_all(format!("{line}\n").as_bytes()).ok();
}

/// A service logs what it does, and a command only what goes wrong.
pub fn start_logging(setting: Option<&str>, is_service: bool) -> anyhow::Result<()> {
    let setting = setting.unwrap_or(if is_service { "info" } else { "warn" });
    let filter = match setting.parse::<LevelFilter>() {
        // A bare level is about evgraft: the libraries' own detail would drown it.
        Ok(level) => format!("{},evgraft={level}", level.min(LevelFilter::WARN)),
        Err(_) => {
            let hint = hint(setting, ["off", "error", "warn", "info", "debug", "trace"]);
            ensure!(setting.contains('='), "the setting `log` is {}, which is no level{hint}", quoted(setting));
            setting.into()
        }
    };
    let filter = EnvFilter::try_new(filter).map_err(|error| anyhow::anyhow!("the setting `log` is wrong: {error}"))?;
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(colour)
        .with_writer(|| Stderr)
        .init();
    Ok(())
}
