//! Reads a file or a folder, in whichever formats it holds.

mod plain;
mod standoff;
mod textee;

use std::{collections::HashSet, fs, path::Path};

use crate::{
    Corpus, Document, ReadError,
    error::Problems,
    files::{self, Bundle, TextFile},
};

/// In order of precedence: plain text takes what no other format recognises.
const FORMATS: [&dyn Format; 3] = [&standoff::Standoff, &textee::TextEe, &plain::PlainText];

/// Names of files that describe a corpus and are no part of it.
const STRAY_NAMES: [&str; 7] = ["changelog", "copying", "licence", "license", "manifest", "notice", "readme"];

/// A file that may hold documents.
struct Source<'a> {
    file: TextFile,
    /// In lower case, `.gz` aside.
    extension: &'a str,
    bundle: &'a Bundle,
}

impl Source<'_> {
    fn looks_like_json(&self) -> bool {
        let start = self.file.text.trim_start();
        let start = start.strip_prefix('[').map_or(start, str::trim_start);
        start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
    }
}

trait Format {
    /// The extensions by which a folder's files of this format are found.
    fn extensions(&self) -> &'static [&'static str];

    fn recognises(&self, source: &Source) -> bool;

    /// Faults in the content go to `problems`, and reading goes on.
    fn read(&self, source: Source, problems: &mut Problems) -> Result<Vec<Document>, ReadError>;

    /// Settles what depends on all the documents of this format.
    fn finish(&self, _documents: Vec<&mut Document>) {}
}

/// Reads a corpus file, or all those below a folder in the order of their names.
pub fn read(path: &Path) -> Result<Corpus, ReadError> {
    let mut reader = Reader::default();
    if fs::metadata(path).map_err(|cause| ReadError::Io { path: path.into(), cause })?.is_dir() {
        reader.read_folder(path)?;
    } else {
        let (_, extension) = files::split_name(path);
        if standoff::ALL_EXTENSIONS.contains(&extension.as_str()) {
            let bundle = files::bundle_around(path, &standoff::ALL_EXTENSIONS);
            if reader.has_text(&bundle) {
                reader.read_file(&bundle, "txt", true)?;
            }
        } else {
            reader.read_file(&files::bundle_around(path, &[]), &extension, true)?;
        }
    }
    reader.finish(path)
}

#[derive(Default)]
struct Reader {
    /// Each with the index of its format.
    documents: Vec<(usize, Document)>,
    problems: Problems,
}

impl Reader {
    fn read_folder(&mut self, folder: &Path) -> Result<(), ReadError> {
        let bundles = files::bundles_in(folder)?;
        let is_annotated = |bundle: &Bundle| standoff::annotation_files(bundle).next().is_some();
        let parent = |bundle: &Bundle| Path::new(&bundle.name).parent().map(Path::to_owned);
        let annotated_folders: HashSet<_> = bundles.iter().filter(|bundle| is_annotated(bundle)).map(parent).collect();
        for bundle in &bundles {
            if !is_annotated(bundle) {
                let name = Path::new(&bundle.name).file_name().unwrap_or_default();
                if STRAY_NAMES.iter().any(|stray| name.eq_ignore_ascii_case(stray)) {
                    continue;
                }
                // Read as a document without events, it would turn every right prediction into a false alarm.
                if let Some(text) = bundle.files.get("txt").filter(|_| annotated_folders.contains(&parent(bundle))) {
                    let message = "this text has no annotation file, and its neighbours do: add an empty .ann file if \
                                   it has no events, or move it away";
                    self.problems.add(text, 1, message);
                }
            }
            self.read_bundle(bundle)?;
        }
        Ok(())
    }

    fn read_bundle(&mut self, bundle: &Bundle) -> Result<(), ReadError> {
        self.has_text(bundle);
        for extension in bundle.files.keys() {
            if FORMATS.iter().any(|format| format.extensions().contains(&extension.as_str())) {
                // Many a folder has a .json file of settings, so only there is an unknown format no fault.
                self.read_file(bundle, extension, extension != "json")?;
            }
        }
        Ok(())
    }

    /// Reports annotations that have lost their text.
    fn has_text(&mut self, bundle: &Bundle) -> bool {
        let has_text = bundle.files.contains_key("txt");
        if !has_text && let Some((path, _)) = standoff::annotation_files(bundle).next() {
            self.problems.add(path, 1, "these annotations have no .txt file of the same name beside them");
        }
        has_text
    }

    fn read_file(&mut self, bundle: &Bundle, extension: &str, required: bool) -> Result<(), ReadError> {
        let source = Source { file: TextFile::read(&bundle.files[extension])?, extension, bundle };
        match FORMATS.iter().position(|format| format.recognises(&source)) {
            Some(format) => {
                let documents = FORMATS[format].read(source, &mut self.problems)?;
                self.documents.extend(documents.into_iter().map(|document| (format, document)));
            }
            None if required => {
                if let Some((line, _)) = source.file.lines().next() {
                    let message = "unknown format: expected plain text in a .txt file, or TextEE JSON lines \
                                   (one object a line, with `doc_id`, `wnd_id`, `tokens` and `event_mentions`)";
                    self.problems.add(&source.file.path, line, message);
                }
            }
            None => {}
        }
        Ok(())
    }

    fn finish(mut self, path: &Path) -> Result<Corpus, ReadError> {
        self.problems.into_result()?;
        if self.documents.is_empty() {
            return Err(ReadError::NoCorpus { path: path.into() });
        }
        for (index, format) in FORMATS.iter().enumerate() {
            let own = self.documents.iter_mut().filter(|(format, _)| *format == index);
            format.finish(own.map(|(_, document)| document).collect());
        }
        Ok(Corpus { documents: self.documents.into_iter().map(|(_, document)| document).collect() })
    }
}
