//! Finds a pretrained model's files, in a local folder or on the Hugging Face hub.

use std::{
    env,
    error::Error,
    iter,
    path::{Path, PathBuf},
};

use hf_hub::{HFClientSync, HFError, split_id};

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("{0:?} is neither a folder nor the name of a Hugging Face model, such as `owner/model`")]
    BadName(String),
    #[error("the model folder {} has no {file}; `save_pretrained` in transformers writes one", folder.display())]
    NotInFolder { folder: PathBuf, file: String },
    #[error(
        "`{name}` is no folder, and Hugging Face does not give its {file} ({cause}): check the name and that the \
         model has this file, and set HF_TOKEN if it is private or gated"
    )]
    NotOnHub { name: String, file: String, cause: String },
    #[error("{file} of `{name}` is not cached, and HF_HUB_OFFLINE forbids downloading it")]
    Offline { name: String, file: String },
    #[error("cannot download {file} of `{name}`: {cause}. Without a network, name a model folder or a file of vectors")]
    Download { name: String, file: String, cause: String },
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

fn fetch(name: &str, file: &str) -> Result<PathBuf, HubError> {
    let offline = env::var("HF_HUB_OFFLINE").is_ok_and(|it| ["1", "on", "true", "yes"].contains(&&*it.to_lowercase()));
    let (owner, model) = split_id(name);
    let found = HFClientSync::new().and_then(|client| {
        let model = client.model(owner, model);
        let get = |cached_only| model.download_file().filename(file).local_files_only(cached_only).send();
        // The cache comes first, so that an update on the hub never changes a user's results.
        get(true).or_else(|missing| if offline { Err(missing) } else { get(false) })
    });
    found.map_err(|error| {
        let (name, file) = (name.to_owned(), file.to_owned());
        let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let cause = causes.last().unwrap_or(&error).to_string();
        match error {
            _ if offline => HubError::Offline { name, file },
            HFError::AuthRequired { .. }
            | HFError::Forbidden { .. }
            | HFError::RepoNotFound { .. }
            | HFError::EntryNotFound { .. } => HubError::NotOnHub { name, file, cause },
            _ => HubError::Download { name, file, cause },
        }
    })
}
