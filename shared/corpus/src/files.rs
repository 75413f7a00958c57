//! Finds the files of a corpus, and turns their bytes into text.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use walkdir::WalkDir;

use crate::error::{Problem, ReadError};

/// The most text that one file may unpack to. It keeps every offset within 32 bits.
const MAX_TEXT_BYTES: u64 = 1 << 30;

/// The files of one folder that share a name, such as `a.txt`, `a.a1` and `a.a2.gz`.
pub(crate) struct Bundle {
    /// The path below the corpus folder, without extension.
    pub name: String,
    /// The files, by their extension in lower case, `.gz` aside.
    pub files: BTreeMap<String, PathBuf>,
}

/// A file's content.
pub(crate) struct TextFile {
    pub path: PathBuf,
    /// Without a byte order mark.
    pub text: String,
    pub had_bom: bool,
}

/// Unpacks gzip, and turns UTF-16 with a byte order mark into UTF-8. Other bytes pass unchanged.
pub fn decoded<'a>(reader: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut reader = BufReader::new(reader);
    let gzipped = reader.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let unpacked: Box<dyn Read> = if gzipped { Box::new(MultiGzDecoder::new(reader)) } else { Box::new(reader) };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(unpacked))
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        let unreadable = |cause| ReadError::Io { path: path.into(), cause };
        let too_large = || ReadError::TooLarge { path: path.into(), limit: MAX_TEXT_BYTES };
        let file = File::open(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        if size > MAX_TEXT_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(size as usize);
        decoded(file).and_then(|reader| reader.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
        if bytes.len() as u64 > MAX_TEXT_BYTES {
            return Err(too_large());
        }
        let mut text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            let message = "this is not UTF-8 text: save the file as UTF-8".into();
            ReadError::Invalid { problems: vec![Problem { path: path.into(), line, message }], total: 1 }
        })?;
        let had_bom = text.starts_with('\u{feff}');
        if had_bom {
            text.remove(0);
        }
        Ok(Self { path: path.into(), text, had_bom })
    }

    /// The lines that are not blank, each with its number.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(lines(&self.text)).filter(|(_, line)| !line.trim_start().is_empty())
    }
}

/// Lines end in LF or CRLF, or in CR where the text has no LF.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(if text.contains('\n') { '\n' } else { '\r' }).map(|line| line.trim_end_matches('\r'))
}

/// The name and the lower-case extension of a file, `.gz` aside.
pub(crate) fn split_name(path: &Path) -> (PathBuf, String) {
    let extension = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let unpacked = if extension(path) == "gz" { path.with_extension("") } else { path.into() };
    (unpacked.with_extension(""), extension(&unpacked))
}

/// Every bundle below `folder`, sorted by name. Hidden files and folders are left out.
pub(crate) fn bundles_in(folder: &Path) -> Result<Vec<Bundle>, ReadError> {
    let mut bundles = BTreeMap::<PathBuf, BTreeMap<String, PathBuf>>::new();
    let hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let walk = WalkDir::new(folder).follow_links(true).min_depth(1).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|entry| !hidden(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                let (name, extension) = split_name(entry.path().strip_prefix(folder).unwrap_or(entry.path()));
                // `a.txt` sorts before `a.txt.gz`, so a file wins over its packed copy.
                bundles.entry(name).or_default().entry(extension).or_insert(entry.into_path());
            }
            Ok(_) => {}
            // An editor's lock file is a hidden link that points nowhere.
            Err(error) if error.depth() > 0 && error.path().is_some_and(hidden) => {}
            Err(error) => {
                return Err(ReadError::Io { path: error.path().unwrap_or(folder).into(), cause: error.into() });
            }
        }
    }
    Ok(bundles.into_iter().map(|(name, files)| Bundle { name: name.to_string_lossy().into(), files }).collect())
}

/// The bundle of `file`, with those of its neighbours that have one of the `extensions`.
pub(crate) fn bundle_around(file: &Path, extensions: &[&str]) -> Bundle {
    let (stem, own_extension) = split_name(file);
    let mut files = BTreeMap::from([(own_extension, file.to_owned())]);
    for &extension in extensions {
        let spellings = [extension.into(), extension.to_uppercase(), format!("{extension}.gz")];
        let mut neighbours = spellings.iter().map(|spelling| stem.with_added_extension(spelling));
        if let Some(neighbour) = neighbours.find(|path| fs::exists(path).unwrap_or(true)) {
            files.entry(extension.into()).or_insert(neighbour);
        }
    }
    Bundle { name: stem.file_name().unwrap_or_default().to_string_lossy().into(), files }
}
