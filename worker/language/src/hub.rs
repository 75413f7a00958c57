//! Finds a pretrained model's files, in a local folder or on the Hugging Face hub.

use std::{
    env,
    error::Error,
    iter,
    path::{Path, PathBuf},
};

use hf_hub::{
    Cache,
    api::tokio::{ApiBuilder, ApiError},
};
use reqwest::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("{0:?} is neither a folder nor the name of a Hugging Face model, such as `owner/model`")]
    BadName(String),
    #[error("the model folder {} has no {file}; `save_pretrained` in transformers writes one", folder.display())]
    NotInFolder { folder: PathBuf, file: String },
    #[error(
        "`{name}` is no folder, and Hugging Face does not give its {file} ({status}): check the name and that the \
         model has this file, and set HF_TOKEN if it is private or gated"
    )]
    NotOnHub { name: String, file: String, status: StatusCode },
    #[error("{file} of `{name}` is not cached, and HF_HUB_OFFLINE forbids downloading it")]
    Offline { name: String, file: String },
    #[error("cannot download {file} of `{name}`: {cause}. Without a network, name a model folder or a file of vectors")]
    Download { name: String, file: String, cause: String },
    #[error("there is no home folder to keep models in: set HF_HOME")]
    NoHome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ModelSource {
    Folder(PathBuf),
    Hub(String),
}

impl ModelSource {
    /// A folder wins over a model of the same name.
    pub fn new(name_or_folder: &str) -> Result<Self, HubError> {
        let is_part = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
        };
        if Path::new(name_or_folder).is_dir() {
            Ok(Self::Folder(name_or_folder.into()))
        } else if name_or_folder.splitn(2, '/').all(is_part) {
            Ok(Self::Hub(name_or_folder.into()))
        } else {
            Err(HubError::BadName(name_or_folder.into()))
        }
    }

    /// The path of one of the model's files. This blocks, and uses the network only for a file that is not cached.
    pub fn file(&self, file: &str) -> Result<PathBuf, HubError> {
        match self {
            Self::Folder(folder) => Some(folder.join(file))
                .filter(|path| path.is_file())
                .ok_or_else(|| HubError::NotInFolder { folder: folder.clone(), file: file.into() }),
            Self::Hub(name) => fetch(name, file),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn fetch(name: &str, file: &str) -> Result<PathBuf, HubError> {
    let default_home = || Some(env::home_dir()?.join(".cache/huggingface"));
    let home = variable("HF_HOME").map(PathBuf::from).or_else(default_home).ok_or(HubError::NoHome)?;
    let home_cache = Cache::new(home.join("hub"));
    let cache = variable("HF_HUB_CACHE").map_or(home_cache.clone(), |folder| Cache::new(folder.into()));
    if let Some(path) = cache.model(name.into()).get(file) {
        return Ok(path);
    }
    let (name, file) = (name.to_owned(), file.to_owned());
    if variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "true", "yes"].contains(&&*value.to_lowercase())) {
        return Err(HubError::Offline { name, file });
    }
    let mut client = ApiBuilder::from_cache(cache).with_token(variable("HF_TOKEN").or_else(|| home_cache.token()));
    if let Some(endpoint) = variable("HF_ENDPOINT") {
        client = client.with_endpoint(endpoint);
    }
    download(client, &name, &file).map_err(|error| {
        let status = if let ApiError::RequestError(error) = &error { error.status() } else { None };
        match status {
            Some(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)) => {
                HubError::NotOnHub { name, file, status }
            }
            _ => {
                let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
                HubError::Download { name, file, cause: causes.last().unwrap_or(&error).to_string() }
            }
        }
    })
}

fn download(client: ApiBuilder, name: &str, file: &str) -> Result<PathBuf, ApiError> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let model = client.build()?.model(name.into());
        loop {
            match model.get(file).await {
                // Another process is downloading this file, and hf-hub waits only five seconds for it.
                Err(ApiError::LockAcquisition(_)) => {}
                result => return result,
            }
        }
    })
}
