//! How evgraft runs, as opposed to what it computes: no setting here changes a result.

mod cluster;

use std::{
    fmt::Display,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

pub use cluster::{ClusterSettings, Compact, Password};
use config::{Config, ConfigError, Environment, File, FileFormat, Map, Source, Value};

use crate::{
    security::{Security, Token},
    suggest::{hint, quoted},
};

const ENVIRONMENT: &str = "the environment";
const SECURITY_KEYS: [&str; 6] = ["token", "token_file", "ca_file", "tls_cert", "tls_key", "tokens_file"];

const KEYS: &[&str] = &[
    "log",
    "cache",
    "lease_seconds",
    "retries",
    "backoff_seconds",
    "crash_limit",
    "worker_restarts",
    "memory_mib",
    "cache_mib",
    "task_limit_seconds",
    "drain_seconds",
    "server",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// A level or a `tracing` filter. Each command has its own default.
    pub log: Option<String>,
    /// Where parsed vectors and fetched artifacts are kept.
    pub cache: PathBuf,
    pub security: Security,
    /// The orchestrators' addresses, for a command that has no `--server`.
    pub server: Vec<String>,
    pub cluster: ClusterSettings,
    /// A worker is dropped after this long without a message.
    pub lease: Duration,
    /// How often a task is run again after faults of the machine or the network.
    pub retries: u8,
    /// The wait before the first retry. It doubles each time.
    pub backoff: Duration,
    /// A task fails once this many workers were lost while running it.
    pub crash_limit: u8,
    /// How often a local run replaces each of its workers.
    pub worker_restarts: u32,
    /// The memory that a worker offers; `None` is what its machine or cgroup has.
    pub memory_mib: Option<u32>,
    /// The size to which a worker trims the artifact cache.
    pub cache_mib: u32,
    /// A task that computes for longer is taken to hang.
    pub task_limit: Duration,
    /// How long a worker that is asked to stop waits for its running tasks.
    pub drain: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read the settings: {0}")]
    Unreadable(#[from] Box<ConfigError>),
    #[error("unknown setting {} in {origin}{}", quoted(key), hint(key, KEYS.iter().copied().chain(SECURITY_KEYS).chain(cluster::KEYS)))]
    Unknown { key: String, origin: String },
    #[error("the setting `{key}` in {origin} is {}, but must be {expected}", quoted(value))]
    Invalid { key: &'static str, origin: String, value: String, expected: String },
    #[error("a token in {0} could be seen by others: put it in EVGRAFT_TOKEN, or in a file named by `token_file`")]
    ExposedToken(String),
    #[error("EVGRAFT_TOKEN must hold a token and nothing else")]
    NotAToken,
    #[error(
        "a password in {0} could be seen by others: put it in EVGRAFT_ETCD_PASSWORD, or in a file named by \
         `etcd_password_file`"
    )]
    ExposedPassword(String),
    #[error("this user has no cache folder: name one with --cache or EVGRAFT_CACHE")]
    NoCache,
}

impl Settings {
    /// Flags override `EVGRAFT_*` variables, which override the TOML file.
    pub fn load(file: Option<&Path>, flags: &[(String, String)]) -> Result<Self, SettingsError> {
        Self::from_sources(file, Environment::with_prefix("EVGRAFT").ignore_empty(true), flags)
    }

    fn from_sources(
        file: Option<&Path>,
        environment: Environment,
        flags: &[(String, String)],
    ) -> Result<Self, SettingsError> {
        let mut builder = Config::builder();
        if let Some(file) = file {
            builder = builder.add_source(File::from(file).format(FileFormat::Toml));
        }
        builder = builder.add_source(environment);
        for (key, value) in flags {
            builder = builder.set_override(key, value.as_str()).map_err(Box::new)?;
        }
        let mut values = Values(builder.build().and_then(|config| config.collect()).map_err(Box::new)?);
        // EVGRAFT_CONFIG names the file itself.
        values.0.remove("config");
        let security = values.take_security(file)?;
        let server = values.addresses("server")?;
        let cluster = ClusterSettings::read(&values, file)?;
        values.0.retain(|key, _| !cluster::KEYS.contains(&key.as_str()));
        if let Some((key, value)) = values.0.iter().find(|(key, _)| !KEYS.contains(&key.as_str())) {
            return Err(SettingsError::Unknown { key: key.clone(), origin: origin(value) });
        }
        let cache = values.text("cache")?.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("evgraft")));
        Ok(Self {
            log: values.text("log")?,
            cache: cache.ok_or(SettingsError::NoCache)?,
            security,
            server,
            cluster,
            lease: Duration::from_secs_f64(values.number("lease_seconds", 1.0..=86_400.0)?.unwrap_or(30.0)),
            retries: values.number("retries", 0..=100)?.unwrap_or(3),
            backoff: Duration::from_secs_f64(values.number("backoff_seconds", 0.0..=60.0)?.unwrap_or(1.0)),
            crash_limit: values.number("crash_limit", 1..=100)?.unwrap_or(3),
            worker_restarts: values.number("worker_restarts", 0..=1_000)?.unwrap_or(10),
            memory_mib: values.number("memory_mib", 1_024..=u32::MAX)?,
            cache_mib: values.number("cache_mib", 0..=u32::MAX)?.unwrap_or(20 << 10),
            task_limit: Duration::from_secs_f64(values.number("task_limit_seconds", 0.1..=1e8)?.unwrap_or(86_400.0)),
            drain: Duration::from_secs_f64(values.number("drain_seconds", 0.0..=1e8)?.unwrap_or(3_600.0)),
        })
    }

    /// Where the workers of this host keep artifacts.
    pub fn artifact_cache(&self) -> PathBuf {
        self.cache.join("artifacts")
    }
}

struct Values(Map<String, Value>);

impl Values {
    fn take_security(&mut self, file: Option<&Path>) -> Result<Security, SettingsError> {
        let token = self.0.get("token").map(|value| match value.origin() {
            Some(ENVIRONMENT) => Token::parse(&value.to_string()).ok_or(SettingsError::NotAToken),
            _ => Err(SettingsError::ExposedToken(origin(value))),
        });
        let security = Security {
            token: token.transpose()?,
            token_file: self.path("token_file", file)?,
            ca_file: self.path("ca_file", file)?,
            tls_cert: self.path("tls_cert", file)?,
            tls_key: self.path("tls_key", file)?,
            tokens_file: self.path("tokens_file", file)?,
        };
        self.0.retain(|key, _| !SECURITY_KEYS.contains(&key.as_str()));
        Ok(security)
    }

    /// A path in the settings file is relative to that file, so that a folder of credentials can be moved.
    fn path(&self, key: &'static str, file: Option<&Path>) -> Result<Option<PathBuf>, SettingsError> {
        let in_file = self.0.get(key).and_then(Value::origin).is_some_and(|origin| origin != ENVIRONMENT);
        let base = file.filter(|_| in_file).and_then(Path::parent).unwrap_or(Path::new(""));
        Ok(self.text(key)?.filter(|path| !path.is_empty()).map(|path| base.join(path)))
    }

    /// A list in the file, or text with commas anywhere.
    fn addresses(&self, key: &'static str) -> Result<Vec<String>, SettingsError> {
        let items = match self.0.get(key).and_then(|value| value.clone().into_array().ok()) {
            Some(items) => items.iter().map(Value::to_string).collect(),
            None => Vec::from_iter(self.text(key)?),
        };
        let addresses = items.iter().flat_map(|item: &String| item.split(',')).map(str::trim);
        Ok(addresses.filter(|address| !address.is_empty()).map(String::from).collect())
    }

    fn text(&self, key: &'static str) -> Result<Option<String>, SettingsError> {
        self.read(key, "text".into(), |text| Some(text.to_owned()))
    }

    fn number<T: FromStr + PartialOrd + Display>(
        &self,
        key: &'static str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, SettingsError> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.read(key, expected, |text| text.trim().parse().ok().filter(|number| range.contains(number)))
    }

    fn read<T>(
        &self,
        key: &'static str,
        expected: String,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, SettingsError> {
        let Some(value) = self.0.get(key) else { return Ok(None) };
        match value.clone().into_string().ok().as_deref().and_then(parse) {
            None => Err(SettingsError::Invalid { key, origin: origin(value), value: value.to_string(), expected }),
            parsed => Ok(parsed),
        }
    }
}

fn origin(value: &Value) -> String {
    value.origin().unwrap_or("the flags").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, environment: &[(&str, &str)], flags: &[(&str, &str)]) -> Result<Settings, String> {
        let owned = |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let (environment, flags): (Vec<(String, String)>, Vec<_>) = (owned(environment), owned(flags));
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("farm.toml");
        std::fs::write(&path, file).unwrap();
        let environment = Environment::with_prefix("EVGRAFT").source(Some(environment.into_iter().collect()));
        Settings::from_sources(Some(&path), environment, &flags).map_err(|error| error.to_string())
    }

    #[test]
    fn flags_beat_the_environment_which_beats_the_file() {
        let file = "\u{feff}cache = 'here'\r\nretries = 5\r\ncrash_limit = 5\r\nlease_seconds = 2.5\r\n";
        let environment = [("EVGRAFT_RETRIES", "6"), ("EVGRAFT_CRASH_LIMIT", "6"), ("EVGRAFT_CONFIG", "farm.toml")];
        let settings = load(file, &environment, &[("retries", "7")]).unwrap();
        assert_eq!((settings.retries, settings.crash_limit), (7, 6));
        assert_eq!((settings.lease, settings.cache), (Duration::from_millis(2500), "here".into()));
    }

    #[test]
    fn a_wrong_setting_is_named_with_its_source() {
        let error = load("retires = 1", &[], &[]).unwrap_err();
        assert!(error.contains("`retires`") && error.contains("farm.toml") && error.contains("`retries`"), "{error}");
        let error = load("", &[("EVGRAFT_LEASE", "5")], &[]).unwrap_err();
        assert!(error.contains("`lease` in the environment"), "{error}");
        let error = load("cache = 'here'", &[], &[("lease_seconds", "NaN")]).unwrap_err();
        assert_eq!(error, "the setting `lease_seconds` in the flags is `NaN`, but must be a number from 1 to 86400");
    }
}
