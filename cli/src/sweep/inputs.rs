//! Reads and checks a spec and its files, cheapest first, and makes artifacts of them.

use std::{collections::HashSet, path::Path};

use anyhow::{anyhow, ensure};
use evgraft_core::{
    folder::ArtifactFolder,
    settings::Settings,
    spec::{Sweep, SweepSpec, Tuning, VectorSource},
    task::Vectors,
};
use evgraft_corpus::Corpus;
use evgraft_language::{Imported, import_file, import_model};
use evgraft_orchestrator::plan::{self, PlanError};
use evgraft_proto::{ArtifactClient, TransferError};

use super::{doubts, progress::spinner, search::trial_corpora, upload::Upload};

/// Opens a refusal whose counts are not those of the user's file.
pub const WITH_DEV_CUT: &str = "with a fifth of the training documents cut out as dev, ";

pub fn read_corpus(spec: &SweepSpec, path: &Path) -> anyhow::Result<Corpus> {
    let mut corpus = evgraft_corpus::read(path)?;
    let labels: HashSet<&str> = spec.experiment.types.values().flatten().map(String::as_str).collect();
    corpus.take_as_triggers(|label| labels.contains(label));
    Ok(corpus)
}

pub struct Inputs {
    pub spec_text: String,
    pub sweep: Sweep,
    /// The search that varies the sweep, if the spec has one.
    pub tuning: Option<Tuning>,
    pub train: Corpus,
    pub scored: Corpus,
    uploads: Vec<Upload>,
}

impl Inputs {
    pub fn prepare(path: &Path, settings: &Settings) -> anyhow::Result<Self> {
        let spec = SweepSpec::load(path)?;
        let refuse = |error: PlanError| anyhow!("{}: {error}", path.display());
        let train = read_corpus(&spec, &spec.corpus.train)?;
        let (train, scored) = match spec.scored_path() {
            Some(scored) => (train, read_corpus(&spec, scored)?),
            None => plan::cut_dev(train, spec.experiment.random_seed).map_err(refuse)?,
        };
        let cut = if spec.scored_path().is_none() { WITH_DEV_CUT } else { "" };
        plan::check(&spec.experiment, &train, &scored).map_err(|error| anyhow!("{}: {cut}{error}", path.display()))?;
        if let Some(dev) = &spec.corpus.dev {
            ensure!(dev.exists(), "{}: `corpus.dev` names {}, which does not exist", path.display(), dev.display());
        }
        doubts::warn_of_overlap(("training", &train), ("scored", &scored));
        let in_spec = |error| anyhow!("{}: {error}", path.display());
        let for_trials = spec.search.as_ref().map(|search| trial_corpora(&spec, search, &train, &scored));
        let (for_trials, sources) = (for_trials.transpose().map_err(in_spec)?, spec.sources()?);

        let _spinner = spinner("reading the word vectors");
        let cache = settings.cache.join("vectors");
        let imported = match &spec.vectors {
            Some(VectorSource::File(file)) => Some(import_file(file, &cache)?),
            Some(VectorSource::Model(model)) => Some(import_model(model, &cache)?),
            Some(VectorSource::Random { .. }) | None => None,
        };
        if let Some(imported) = &imported {
            doubts::check_coverage(&train, imported).map_err(in_spec)?;
        }
        let vectors = match spec.vectors {
            Some(VectorSource::Random { dim }) => Some(Vectors::Random { dim }),
            _ => imported.as_ref().map(|imported| Vectors::Artifact(imported.id)),
        };
        let corpora = [&train, &scored].map(Upload::of);
        let sweep = Sweep::new(spec.experiment, corpora[0].id(), corpora[1].id(), vectors)?;
        let trial_ids = for_trials.as_ref().map(|corpora| corpora.each_ref().map(Upload::id));
        let tuning = spec.search.zip(trial_ids).map(|(search, ids)| Tuning::new(sweep.clone(), search, ids, sources));
        let tuning = tuning.transpose().map_err(|error| in_spec(error.into()))?;
        let uploads =
            corpora.into_iter().chain(for_trials.into_iter().flatten()).chain(imported.map(Upload::File)).collect();
        Ok(Self { spec_text: spec.text, sweep, tuning, train, scored, uploads })
    }

    /// Spares a copy of the vectors, which are large, if `folder` is on their file system. If not, they are sent.
    pub fn link_into(&self, folder: &Path) {
        if let Some(Upload::File(Imported { id, path })) = self.uploads.last()
            && let Err(error) = ArtifactFolder::open(folder).and_then(|folder| folder.link(*id, path))
        {
            tracing::debug!("the vectors are not linked into {}: {error}", folder.display());
        }
    }

    /// Uploads what the orchestrator lacks.
    pub async fn upload(&self, server: &ArtifactClient) -> Result<(), TransferError> {
        let _spinner = spinner("uploading");
        for upload in &self.uploads {
            upload.send(server).await?;
        }
        Ok(())
    }
}
