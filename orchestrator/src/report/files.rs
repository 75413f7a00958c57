//! The output folder: each file appears whole, and the cells' files of an earlier run are cleared away.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::Path,
};

use evgraft_core::{
    id::ArtifactId,
    outcome::{CellDetails, LossCurve, Verdict},
    stored::Stored,
};
use evgraft_corpus::CharIndex;
use serde::{Deserialize, Serialize};

use super::{ReportError, Results, board::Place};

const MANIFEST: &str = ".evgraft-files";
const PREDICTIONS: &str = ".predictions.jsonl";
const TRAINING: &str = ".training.json";
/// Keeps a file's name within 255 bytes, whatever the script.
const MAX_NAME_CHARS: usize = 32;

/// The cells that evgraft wrote files for, so that it never has to guess which files are its own.
#[derive(Serialize, Deserialize)]
struct Manifest {
    stems: Vec<String>,
}

impl Stored for Manifest {
    const KIND: &'static str = "file list";
    const VERSION: u32 = 1;
}

#[derive(Serialize)]
struct Prediction<'a> {
    doc: &'a str,
    start: u32,
    end: u32,
    text: &'a str,
    r#type: &'a str,
    score: Option<f32>,
    verdict: Verdict,
}

#[derive(Serialize)]
struct Training<'a> {
    method: &'a str,
    target: &'a str,
    draw: usize,
    threshold: f64,
    seeds: &'a [String],
    losses: &'a [LossCurve],
}

impl Results<'_> {
    /// Writes `results.csv`, `report.html`, and under `cells/` the files of each cell that has its details.
    pub fn write(&self, dir: &Path) -> Result<(), ReportError> {
        self.write_without_cells(dir)?;
        let cells = dir.join("cells");
        fs::create_dir_all(&cells).map_err(unwritable(&cells))?;
        self.write_cells(&cells)
    }

    /// Writes `results.csv` and `report.html`, and removes the cells' files of an earlier run.
    pub fn write_without_cells(&self, dir: &Path) -> Result<(), ReportError> {
        let html = self.html()?;
        fs::create_dir_all(dir).map_err(unwritable(dir))?;
        replace(dir, "results.csv", |file| file.write_all(&self.board.csv()))?;
        replace(dir, "report.html", |file| file.write_all(html.as_bytes()))?;
        remove_listed(&dir.join("cells"))
    }

    /// The list goes first, so that an interruption leaves files missing, but none unlisted.
    fn write_cells(&self, dir: &Path) -> Result<(), ReportError> {
        let (experiment, targets) = (self.board.experiment(), file_names(&self.board.targets));
        let stem = |Place { method, target, size, draw }| {
            format!("{}_{}_seeds-{}_draw-{draw}", experiment.methods[method], targets[target], experiment.seeds[size])
        };
        let manifest = Manifest { stems: self.board.details().map(|(place, _)| stem(place)).collect() };
        replace(dir, MANIFEST, |file| file.write_all(&manifest.to_bytes()))?;

        let offsets: Vec<_> = self.scored.documents.iter().map(|document| CharIndex::new(&document.text)).collect();
        for ((place, details), stem) in self.board.details().zip(&manifest.stems) {
            let target = &self.board.targets[place.target];
            replace(dir, &format!("{stem}{PREDICTIONS}"), |file| {
                self.write_predictions(file, target, details, &offsets)
            })?;
            let CellDetails { threshold, seeds, losses, .. } = details;
            let method = experiment.methods[place.method].name();
            let training = Training { method, target, draw: place.draw, threshold: *threshold, seeds, losses };
            replace(dir, &format!("{stem}{TRAINING}"), |file| write_line(file, &training))?;
        }
        Ok(())
    }

    fn write_predictions(
        &self,
        file: &mut impl Write,
        target: &str,
        details: &CellDetails,
        offsets: &[CharIndex],
    ) -> io::Result<()> {
        details.mentions.iter().try_for_each(|mention| {
            let (document, span) = self.locate(mention);
            let chars = offsets[mention.document as usize].to_chars(span);
            let prediction = Prediction {
                doc: &document.id,
                start: chars.start,
                end: chars.end,
                text: document.slice(span),
                r#type: target,
                score: mention.score,
                verdict: mention.verdict,
            };
            write_line(file, &prediction)
        })
    }
}

/// A name for each type that is safe in a file name, and distinct even where letter case is ignored.
fn file_names(types: &[String]) -> Vec<String> {
    let folded: Vec<_> = types.iter().map(|name| name.to_lowercase()).collect();
    let name_one = |(name, fold): (&String, &String)| {
        let safe = name.chars().take(MAX_NAME_CHARS).map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' });
        let safe: String = safe.collect();
        let unique = folded.iter().filter(|other| *other == fold).count() == 1;
        if unique && safe == *name { safe } else { format!("{safe}~{:.8}", ArtifactId::of(name.as_bytes())) }
    };
    types.iter().zip(&folded).map(name_one).collect()
}

/// Goes by the folder's own entries, so that no manifest can name a file outside it.
fn remove_listed(dir: &Path) -> Result<(), ReportError> {
    let path = dir.join(MANIFEST);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        bytes => bytes.map_err(unwritable(&path))?,
    };
    let Manifest { mut stems } = Manifest::from_bytes(&bytes).map_err(|error| ReportError::Manifest { path, error })?;
    stems.sort_unstable();
    for entry in fs::read_dir(dir).map_err(unwritable(dir))? {
        let entry = entry.map_err(unwritable(dir))?;
        let name = entry.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(PREDICTIONS).or(name.strip_suffix(TRAINING)));
        if stem.is_some_and(|stem| stems.binary_search_by(|listed| listed.as_str().cmp(stem)).is_ok()) {
            fs::remove_file(entry.path()).map_err(unwritable(&entry.path()))?;
        }
    }
    Ok(())
}

/// Writes a file under a temporary name, and then renames it.
pub(super) fn replace(
    dir: &Path,
    name: &str,
    fill: impl FnOnce(&mut BufWriter<&fs::File>) -> io::Result<()>,
) -> Result<(), ReportError> {
    let path = dir.join(name);
    let write = || {
        // Unlike tempfile's own files, which only their owner can read, this one follows the umask.
        let temporary = tempfile::Builder::new().make_in(dir, |path| fs::File::create_new(path))?;
        let mut file = BufWriter::new(temporary.as_file());
        fill(&mut file)?;
        file.into_inner()?;
        temporary.persist(&path)?;
        Ok(())
    };
    write().map_err(unwritable(&path))
}

fn write_line(file: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *file, value)?;
    file.write_all(b"\n")
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> ReportError {
    |error| ReportError::Write { path: path.into(), error }
}
