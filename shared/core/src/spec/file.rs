//! Reading a spec's TOML file, and saying where it is wrong.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use indexmap::IndexMap;
use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};

use super::{Design, Experiment, Invalid, Method, Search, Split, search::SearchTable, sweep::check_dim};
use crate::{
    cnn::CnnSettings,
    suggest::{hint, printable, quoted},
};

/// The source of word vectors for a spec without `[vectors]`.
pub const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const DEFAULT_RANDOM_DIM: usize = 300;
pub const MAX_SPEC_BYTES: usize = 1 << 20;
const TOP_KEYS: [&str; 8] =
    ["name", "methods", "seeds", "draws", "targets", "random_seed", "score_on", "chosen_on_dev"];

#[derive(Clone, Debug, PartialEq)]
pub struct SweepSpec {
    /// The file as written, for the report.
    pub text: String,
    pub corpus: CorpusPaths,
    /// `None` when no method uses vectors.
    pub vectors: Option<VectorSource>,
    pub experiment: Experiment,
    /// The `[search]` table, which varies the experiment's settings.
    pub search: Option<Search>,
}

/// In a [`SweepSpec`], these are already joined to the spec's folder.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `[corpus]` table with `train` and `test`")]
pub struct CorpusPaths {
    pub train: PathBuf,
    pub dev: Option<PathBuf>,
    pub test: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VectorSource {
    /// A word2vec, GloVe or fastText file.
    File(PathBuf),
    /// An encoder's name on Hugging Face, or the path of its folder if there is one by that name beside the spec.
    Model(String),
    Random {
        dim: usize,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error("cannot read the spec {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("{}: a spec may have at most {MAX_SPEC_BYTES} bytes; is this a data file?", path.display())]
    TooLarge { path: PathBuf },
    #[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
    Invalid { path: PathBuf, line: Option<usize>, cause: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpecFile {
    name: Option<String>,
    methods: Vec<Method>,
    seeds: Vec<u32>,
    draws: Option<u32>,
    targets: Option<Vec<String>>,
    #[serde(default)]
    random_seed: u64,
    #[serde(default)]
    score_on: Split,
    #[serde(default)]
    chosen_on_dev: bool,
    corpus: CorpusPaths,
    vectors: Option<VectorsTable>,
    types: IndexMap<String, Vec<String>>,
    #[serde(default)]
    cnn: CnnSettings,
    search: Option<SearchTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `[vectors]` table with `path`, `model` or `random`")]
struct VectorsTable {
    path: Option<PathBuf>,
    model: Option<String>,
    #[serde(default)]
    random: bool,
    dim: Option<usize>,
}

impl SweepSpec {
    pub fn load(path: impl AsRef<Path>) -> Result<Self, SpecError> {
        let path = path.as_ref();
        let unreadable = |error| SpecError::Read { path: path.into(), error };
        let mut bytes = Vec::new();
        let file = File::open(path).map_err(unreadable)?;
        let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        decoder.take(MAX_SPEC_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() > MAX_SPEC_BYTES {
            return Err(SpecError::TooLarge { path: path.into() });
        }
        match str::from_utf8(&bytes) {
            Ok(text) => Self::parse(text, path),
            Err(error) => Err(refusal(path, &bytes, Some(error.valid_up_to()), "this is not UTF-8 text".into())),
        }
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, SpecError> {
        let refuse = |offset, cause| refusal(path, text.as_bytes(), offset, cause);
        let unreadable = |error: toml::de::Error| {
            // A key missing from the top level is blamed on an empty span at the start, which is no line's fault.
            refuse(error.span().filter(|span| span.end > 0).map(|span| span.start), explain(error.message()))
        };
        let root = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            refuse(offset, printable(error.message()) + pasted_hint(text, offset))
        })?;
        let tree = DeValue::Table(root.get_ref().clone());
        let invalid = |invalid: Invalid| refuse(locate(&tree, &invalid), invalid.to_string());
        check_placement(&tree).map_err(invalid)?;
        SpecFile::deserialize(Deserializer::from(root)).map_err(unreadable)?.check(text, path).map_err(invalid)
    }

    /// The corpus to score on. `None` asks for a dev set cut from the training corpus.
    pub fn scored_path(&self) -> Option<&Path> {
        match self.experiment.score_on {
            Split::Test => Some(&self.corpus.test),
            Split::Dev => self.corpus.dev.as_deref(),
        }
    }

    /// The `[corpus]` and `[vectors]` tables with absolute paths, for a spec that is written to another folder.
    pub fn sources(&self) -> io::Result<String> {
        let entry = |key: &str, path: &Path| -> io::Result<String> {
            Ok(format!("{key} = {}\n", toml::Value::from(&*std::path::absolute(path)?.to_string_lossy())))
        };
        let CorpusPaths { train, dev, test } = &self.corpus;
        let dev = dev.as_ref().map(|dev| entry("dev", dev)).transpose()?.unwrap_or_default();
        let corpus = format!("[corpus]\n{}{dev}{}", entry("train", train)?, entry("test", test)?);
        let vectors = match &self.vectors {
            None => return Ok(corpus),
            Some(VectorSource::File(path)) => entry("path", path)?,
            Some(VectorSource::Model(model)) if Path::new(model).is_dir() => entry("model", Path::new(model))?,
            Some(VectorSource::Model(model)) => format!("model = {}\n", toml::Value::from(model.as_str())),
            Some(VectorSource::Random { dim }) => format!("random = true\ndim = {dim}\n"),
        };
        Ok(format!("{corpus}\n[vectors]\n{vectors}"))
    }
}

impl SpecFile {
    fn check(self, text: &str, path: &Path) -> Result<SweepSpec, Invalid> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let experiment = Experiment::try_from(Design {
            name: self.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into()),
            methods: self.methods,
            seeds: self.seeds,
            draws: self.draws.unwrap_or(1),
            types: self.types,
            targets: self.targets,
            cnn: self.cnn,
            random_seed: self.random_seed,
            score_on: self.score_on,
            chosen_on_dev: self.chosen_on_dev,
        })?;
        let search = self.search.map(|table| Search::new(table, experiment.clone())).transpose()?;
        let corpus = CorpusPaths {
            train: resolve(folder, ["corpus", "train"], &self.corpus.train)?,
            dev: self.corpus.dev.map(|dev| resolve(folder, ["corpus", "dev"], &dev)).transpose()?,
            test: resolve(folder, ["corpus", "test"], &self.corpus.test)?,
        };
        let vectors = match self.vectors {
            Some(table) => table.check(folder)?,
            None => VectorSource::Model(DEFAULT_MODEL.into()),
        };
        let vectors = experiment.uses_cnn().then_some(vectors);
        Ok(SweepSpec { text: text.into(), corpus, vectors, experiment, search })
    }
}

impl VectorsTable {
    fn check(self, folder: &Path) -> Result<VectorSource, Invalid> {
        match (self.path, self.model, self.random, self.dim) {
            (Some(path), None, false, None) => resolve(folder, ["vectors", "path"], &path).map(VectorSource::File),
            (None, Some(model), false, None) => {
                let local = resolve(folder, ["vectors", "model"], Path::new(&model))?;
                Ok(VectorSource::Model(if local.is_dir() { local.to_string_lossy().into() } else { model }))
            }
            (None, None, true, dim) => {
                let dim = dim.unwrap_or(DEFAULT_RANDOM_DIM);
                check_dim(dim).map(|()| VectorSource::Random { dim })
            }
            (_, _, false, Some(_)) => {
                Err(Invalid::at(&["vectors", "dim"], "`vectors.dim` goes only with `random = true`"))
            }
            _ => Err(Invalid::at(&["vectors"], "`[vectors]` needs exactly one of `path`, `model` and `random = true`")),
        }
    }
}

/// A key added at the end of a spec lands in its last table, where `targets` would even pass for a type.
fn check_placement(root: &DeValue) -> Result<(), Invalid> {
    for table in ["corpus", "vectors", "types", "cnn", "search"] {
        let holds = |key: &str| root.get(table).is_some_and(|found| found.get_ref().get(key).is_some());
        if let Some(key) = TOP_KEYS.into_iter().find(|key| holds(key)) {
            let cause = format!("`{key}` belongs at the top of the file, but here it is under `[{table}]`");
            return Err(Invalid::at(&[table, key], cause));
        }
    }
    Ok(())
}

/// An empty path would silently name the spec's own folder.
fn resolve(folder: &Path, keys: [&str; 2], path: &Path) -> Result<PathBuf, Invalid> {
    if path.as_os_str().is_empty() {
        return Err(Invalid::at(&keys, format!("`{}` is empty", keys.join("."))));
    }
    Ok(folder.join(path))
}

fn refusal(path: &Path, text: &[u8], offset: Option<usize>, cause: String) -> SpecError {
    let line = offset.map(|offset| 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count());
    SpecError::Invalid { path: path.into(), line, cause }
}

/// Text pasted from a page or a word processor looks right, so the parser's own message would only puzzle.
fn pasted_hint(text: &str, offset: Option<usize>) -> &'static str {
    let start = offset.and_then(|offset| text.get(..offset)).map(|before| before.rfind('\n').map_or(0, |end| end + 1));
    match start.and_then(|start| text[start..].lines().next()) {
        Some(line) if line.contains(['\u{a0}', '“', '”', '‘', '’']) => {
            "; this line has a curly quote or a no-break space, where TOML needs a plain one"
        }
        _ => "",
    }
}

/// Puts serde's message in a spec's terms. Serde lists the valid names only there, each between backticks.
pub(super) fn explain(message: &str) -> String {
    let unknown = |prefix: &str, noun: &str| {
        let (given, expected) = message.strip_prefix(prefix)?.rsplit_once("`, expected ")?;
        let valid: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
        let hint = hint(given, valid.iter().copied());
        Some(format!("unknown {noun} {}{hint} (valid here: {})", quoted(given), valid.join(", ")))
    };
    if let Some(cause) = unknown("unknown field `", "key").or_else(|| unknown("unknown variant `", "value")) {
        return cause;
    }
    let plain = [
        ("missing field", "missing key"),
        ("expected a sequence", "expected a list in square brackets"),
        ("expected u32", "expected a whole number from 0 to 4294967295"),
        ("expected u64", "expected a whole number, 0 or more"),
        ("expected usize", "expected a whole number, 0 or more"),
        ("expected f32", "expected a number"),
        ("expected f64", "expected a number"),
    ];
    plain.into_iter().fold(printable(message), |message, (jargon, words)| message.replace(jargon, words))
}

/// The offset of the invalid setting, or of the nearest table around it where it was left to its default.
fn locate(root: &DeValue, invalid: &Invalid) -> Option<usize> {
    let (mut value, mut offset) = (root, None);
    for key in invalid.keys.iter().map(String::as_str) {
        let Some(found) = value.get(key) else { return offset };
        (value, offset) = (found.get_ref(), Some(found.span().start));
    }
    invalid.item.and_then(|item| value.get(item)).map(|found| found.span().start).or(offset)
}
