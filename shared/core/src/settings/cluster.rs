//! How an orchestrator reaches etcd and S3.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{ENVIRONMENT, SettingsError, Values, origin};

pub(super) const KEYS: [&str; 11] = [
    "etcd_prefix",
    "etcd_ca_file",
    "etcd_cert_file",
    "etcd_key_file",
    "etcd_user",
    "etcd_password",
    "etcd_password_file",
    "etcd_compact",
    "etcd_history_seconds",
    "leader_lease_seconds",
    "s3_instance_credentials",
];
const MOST_PREFIX_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSettings {
    /// Every key starts with this. It ends in a slash.
    pub etcd_prefix: String,
    pub etcd_ca_file: Option<PathBuf>,
    pub etcd_cert_file: Option<PathBuf>,
    pub etcd_key_file: Option<PathBuf>,
    pub etcd_user: Option<String>,
    pub etcd_password: Option<Password>,
    pub etcd_password_file: Option<PathBuf>,
    pub etcd_compact: Compact,
    /// How much of etcd's history a compaction leaves.
    pub etcd_history: Duration,
    /// A leader that has not reached etcd for this long is replaced.
    pub leader_lease: Duration,
    /// Whether S3's credentials may come from the machine's metadata service.
    pub s3_instance_credentials: bool,
}

/// When the leader compacts etcd's history, which it can only do for all keys at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compact {
    /// While etcd holds no keys but this fleet's.
    Alone,
    Always,
    Never,
}

#[derive(Clone, PartialEq)]
pub struct Password(String);

impl Password {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

impl ClusterSettings {
    pub(super) fn read(values: &Values, file: Option<&Path>) -> Result<Self, SettingsError> {
        let path = |key| values.path(key, file);
        if let Some(password) = values.0.get("etcd_password").filter(|value| value.origin() != Some(ENVIRONMENT)) {
            return Err(SettingsError::ExposedPassword(origin(password)));
        }
        let prefix = values.read("etcd_prefix", format!("1 to {MOST_PREFIX_BYTES} bytes of text"), |text| {
            (1..=MOST_PREFIX_BYTES).contains(&text.len()).then(|| format!("{}/", text.trim_end_matches('/')))
        })?;
        let compact = values.read("etcd_compact", "`alone`, `always` or `never`".into(), |text| {
            match text.trim().to_lowercase().as_str() {
                "alone" => Some(Compact::Alone),
                "always" => Some(Compact::Always),
                "never" => Some(Compact::Never),
                _ => None,
            }
        })?;
        let instance = values.read("s3_instance_credentials", "`true` or `false`".into(), |text| {
            text.trim().to_lowercase().parse().ok()
        })?;
        Ok(Self {
            etcd_prefix: prefix.unwrap_or_else(|| "/evgraft/".into()),
            etcd_ca_file: path("etcd_ca_file")?,
            etcd_cert_file: path("etcd_cert_file")?,
            etcd_key_file: path("etcd_key_file")?,
            etcd_user: values.text("etcd_user")?,
            etcd_password: values.text("etcd_password")?.map(Password),
            etcd_password_file: path("etcd_password_file")?,
            etcd_compact: compact.unwrap_or(Compact::Alone),
            etcd_history: Duration::from_secs(values.number("etcd_history_seconds", 1..=604_800)?.unwrap_or(300)),
            leader_lease: Duration::from_secs(values.number("leader_lease_seconds", 2..=600)?.unwrap_or(4)),
            s3_instance_credentials: instance.unwrap_or(false),
        })
    }
}
