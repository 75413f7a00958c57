//! `evgraft sweep export`, and the writing of results that `sweep run` shares with it.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail};
use evgraft_core::{id::ArtifactId, settings::Settings, spec::Sweep, stored::Stored};
use evgraft_corpus::Corpus;
use evgraft_orchestrator::{
    api::{Client, Description},
    fleet::JobStatus,
    gather::Gathered,
    report::{Results, Scoreboard},
    schedule::JobId,
    store::Origin,
};

use super::{
    progress::spinner,
    session::{Target, block_on},
    show::describe,
};
use crate::{options::Options, terminal::say};

/// Write a sweep's results.csv, report.html and cells' files, as they stand
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft sweep export 7 --out out --server http://127.0.0.1:7070")]
pub struct Arguments {
    pub id: u64,
    /// The folder for the results
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Leave out each cell's files of predictions and losses
    #[arg(long)]
    pub no_cells: bool,
    #[command(flatten)]
    pub target: Target,
}

/// All that the files are made from.
pub struct Harvest {
    pub sweep: Sweep,
    pub cells: Gathered,
    pub train: Corpus,
    pub scored: Corpus,
    pub origin: Origin,
}

pub fn export(
    Arguments { id, out, no_cells, target }: Arguments,
    options: &Options,
    settings: &Settings,
) -> anyhow::Result<()> {
    let fetch = async |client: &mut Client| {
        client.describe(JobId(id)).await?;
        check_writable(&out)?;
        Harvest::fetch(client, JobId(id)).await
    };
    let (harvest, status) = block_on(async { target.open(options, settings).await?.with(fetch).await })?;
    harvest.write(&out, !no_cells)?;
    name_leftovers(&out, SEARCH_FILES);
    say(describe(&status));
    Ok(())
}

async fn corpus(client: &mut Client, id: ArtifactId) -> anyhow::Result<Corpus> {
    let corpus = Corpus::from_bytes(&client.download(id).await?)?;
    corpus.check()?;
    Ok(corpus)
}

/// So that a folder that cannot be written is found out before the work.
pub fn check_writable(out: &Path) -> anyhow::Result<()> {
    let writable = std::fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out));
    writable.map(drop).map_err(|error| anyhow!("cannot write to {}: {error}", out.display()))
}

/// Says which of `files`, which this run did not write, an earlier one left in `out`.
pub fn name_leftovers(out: &Path, files: &[&str]) {
    let left: Vec<&str> = files.iter().copied().filter(|file| out.join(file).exists()).collect();
    if !left.is_empty() {
        say(format_args!("warning: left in {} by an earlier run: {}", out.display(), left.join(", ")));
    }
}

/// What only a search writes.
pub const SEARCH_FILES: &[&str] = &["best.toml", "trials.csv", "search.html"];

impl Harvest {
    pub async fn fetch(client: &mut Client, id: JobId) -> anyhow::Result<(Self, JobStatus)> {
        let Description { mut status, sweep, origin, .. } = client.describe(id).await?;
        let _spinner = spinner("downloading");
        let (sweep, mut cells) = (serde_json::from_str::<Sweep>(&sweep)?, Gathered::new(status.tally.cells as usize));
        for cell in client.cells(status.id, None).await? {
            cells.record(&cell);
        }
        status.tally = cells.tally(status.tally.reused);
        match client.fetch_details(&mut cells).await {
            Err(error) if error.is_lost_artifact() => bail!("{error}; `evgraft sweep retry {id}` computes it again"),
            fetched => fetched?,
        }
        let (train, scored) = (corpus(client, sweep.train()).await?, corpus(client, sweep.scored()).await?);
        Ok((Self { sweep, cells, train, scored, origin }, status))
    }

    /// Writes the files, and prints the table.
    pub fn write(self, out: &Path, with_cells: bool) -> anyhow::Result<()> {
        let Self { sweep, cells, train, scored, origin: Origin { spec_text, command } } = self;
        let (board, version) = (&Scoreboard::new(sweep, cells.into_states())?, env!("CARGO_PKG_VERSION"));
        let results =
            Results { board, train: &train, scored: &scored, spec_text: &spec_text, command: &command, version };
        if with_cells { results.write(out) } else { results.write_without_cells(out) }?;
        match io::stdout().write_all(board.table().as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
            _ => {}
        }
        say(format_args!("wrote {} and {}", out.join("results.csv").display(), out.join("report.html").display()));
        Ok(())
    }
}
