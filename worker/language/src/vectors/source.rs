//! Streams the entries of a word2vec, GloVe or fastText file, whichever its content shows it to be.

use std::{
    borrow::Cow,
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Cursor, ErrorKind, Read},
    path::Path,
};

use super::{
    VectorsError,
    artifact::{MAX_DIM, all_finite, decode},
};

const MAX_ENTRIES: u64 = 50_000_000;
const MAX_LINE_BYTES: u64 = 1 << 20;
/// How much of a file's start tells text from binary.
const SAMPLE_BYTES: u64 = 1024;

/// Files that users mistake for vectors, by their first bytes.
const LOOKALIKES: [(&[u8], &str); 4] = [
    (b"PK\x03\x04", "this is a zip archive: unpack it, and name one of its files"),
    (b"\xba\x16\x4f\x2f", "this is a fastText model: use its .vec file"),
    (b"\x80", "this is a Python pickle: export it with gensim's `save_word2vec_format`"),
    (b"version https://git-lfs", "this is a Git LFS pointer: fetch the file with `git lfs pull`"),
];

pub(super) struct Source<'a> {
    path: &'a Path,
    reader: BufReader<Box<dyn Read>>,
    binary: bool,
    dim: usize,
    /// The number of entries that the header states. GloVe has no header.
    stated: Option<u64>,
    entries: u64,
    lines: u64,
    /// The current line, or the current word of a binary file.
    line: Vec<u8>,
    /// Whether `line` is an entry that is yet to be parsed.
    pending: bool,
    /// The current values of a binary file.
    packed: Vec<u8>,
}

impl<'a> Source<'a> {
    pub fn open(path: &'a Path) -> Result<Self, VectorsError> {
        let mut reader = File::open(path).and_then(evgraft_corpus::decoded).map_err(VectorsError::io(path))?;
        let mut sample = Vec::new();
        (&mut reader).take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(|error| read_error(path, error))?;
        if let Some((_, advice)) = LOOKALIKES.iter().find(|(start, _)| sample.starts_with(start)) {
            return Err(VectorsError::malformed(path, advice));
        }
        let sample = sample.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&sample).to_vec();
        let looks_binary = looks_binary(&sample);
        let mut source = Self {
            path,
            reader: BufReader::with_capacity(1 << 18, Box::new(Cursor::new(sample).chain(reader))),
            binary: false,
            dim: 0,
            stated: None,
            entries: 0,
            lines: 0,
            line: Vec::new(),
            pending: false,
            packed: Vec::new(),
        };
        source.read_header(looks_binary)?;
        Ok(source)
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    fn read_header(&mut self, looks_binary: bool) -> Result<(), VectorsError> {
        if !self.read_line()? {
            return Err(VectorsError::malformed(self.path, "this file is empty"));
        }
        let line = String::from_utf8_lossy(&self.line);
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        if let [count, dim] = fields[..]
            && let (Ok(count), Ok(dim)) = (count.parse(), dim.parse())
        {
            (self.stated, self.dim) = (Some(count), dim);
        } else if fields.len() > 1 && fields[fields.len() - 1].parse::<f32>().is_ok() {
            (self.pending, self.dim) = (true, fields.len() - 1);
        } else {
            return Err(self.fault("expected word2vec's header (`COUNT DIMENSIONS`), or a word and its numbers"));
        }
        if !(1..=MAX_DIM).contains(&self.dim) {
            return Err(self.fault(format!("vectors must have 1 to {MAX_DIM} dimensions, not {}", self.dim)));
        }
        if let Some(count) = self.stated.filter(|count| !(1..=MAX_ENTRIES).contains(count)) {
            return Err(self.fault(format!("a file must have 1 to {MAX_ENTRIES} words, not {count}")));
        }
        self.binary = looks_binary && self.stated.is_some();
        self.packed.resize(4 * self.dim, 0);
        Ok(())
    }

    /// The next word, with its vector in `values`. Bytes that are not UTF-8 become U+FFFD, as word2vec cuts long
    /// words in the middle of a character.
    pub fn next(&mut self, values: &mut [f32]) -> Result<Option<Cow<'_, str>>, VectorsError> {
        let found =
            if self.binary { self.read_word()? } else { std::mem::take(&mut self.pending) || self.read_line()? };
        if !found {
            return match self.stated {
                Some(stated) if self.entries < stated => Err(VectorsError::malformed(
                    self.path,
                    format!("this file is cut short: it ends after entry {} of {stated}", self.entries),
                )),
                _ => Ok(None),
            };
        }
        self.entries += 1;
        match self.stated {
            Some(stated) if self.entries > stated => {
                return Err(self.fault(format!("the header states {stated} words, but more follow")));
            }
            _ if self.entries > MAX_ENTRIES => return Err(self.fault(format!("more than {MAX_ENTRIES} words"))),
            _ => {}
        }
        let word_bytes = if self.binary {
            self.read_values(values)?;
            self.line.len()
        } else {
            parse_line(&self.line, values).map_err(|fault| self.fault(fault))?
        };
        if !all_finite(values) {
            return Err(self.fault("a value is NaN or infinite"));
        }
        Ok(Some(String::from_utf8_lossy(self.line[..word_bytes].trim_ascii())))
    }

    /// Reads the next line that is not blank.
    fn read_line(&mut self) -> Result<bool, VectorsError> {
        loop {
            self.lines += 1;
            self.read_until(b'\n')?;
            if self.line.is_empty() || !self.line.trim_ascii().is_empty() {
                return Ok(!self.line.is_empty());
            }
        }
    }

    /// The word includes the line break that some writers put after the last vector.
    fn read_word(&mut self) -> Result<bool, VectorsError> {
        self.read_until(b' ')?;
        Ok(self.line.ends_with(b" ") || !self.line.trim_ascii().is_empty())
    }

    fn read_until(&mut self, end: u8) -> Result<(), VectorsError> {
        self.line.clear();
        let read = (&mut self.reader).take(MAX_LINE_BYTES).read_until(end, &mut self.line);
        if read.map_err(|error| read_error(self.path, error))? as u64 == MAX_LINE_BYTES {
            return Err(self.fault("this is longer than 1 MiB, so it is no word vector"));
        }
        Ok(())
    }

    fn read_values(&mut self, values: &mut [f32]) -> Result<(), VectorsError> {
        self.reader.read_exact(&mut self.packed).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.fault("the file is cut short here"),
            _ => read_error(self.path, error),
        })?;
        decode(&self.packed, values, f32::from_le_bytes);
        Ok(())
    }

    fn fault(&self, fault: impl fmt::Display) -> VectorsError {
        let (unit, number) = if self.binary { ("entry", self.entries) } else { ("line", self.lines) };
        VectorsError::malformed(self.path, format!("{unit} {number}: {fault}"))
    }
}

/// Errors that do not come from the operating system come from unpacking.
fn read_error(path: &Path, error: io::Error) -> VectorsError {
    match error.raw_os_error() {
        Some(_) => VectorsError::io(path)(error),
        None => VectorsError::malformed(path, format!("this gzip file is cut short or damaged: {error}")),
    }
}

/// Packed numbers soon hold a control character. A file too small for that still fails to end its first entry in ASCII.
fn looks_binary(sample: &[u8]) -> bool {
    let first_entry = sample.trim_ascii().split(|&byte| byte == b'\n').nth(1).unwrap_or_default();
    let last_field = first_entry.trim_ascii().rsplit(|&byte| byte == b' ').next().unwrap_or_default();
    !last_field.is_ascii() || sample.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// Reads the numbers from the right, as a word may hold spaces. Returns the length of what is left: the word.
fn parse_line(line: &[u8], values: &mut [f32]) -> Result<usize, String> {
    let number = |field: &[u8]| str::from_utf8(field).ok()?.parse::<f32>().ok();
    let dim = values.len();
    let ragged = || {
        let fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
        format!("expected a word and {dim} numbers, but found {} after the word", fields.count() - 1)
    };
    let mut rest = line;
    for value in values.iter_mut().rev() {
        let (before, field) = split_last_field(rest).ok_or_else(ragged)?;
        *value = number(field).ok_or_else(|| {
            let shown: String = String::from_utf8_lossy(field).chars().take(40).collect();
            format!("{shown:?} is not a number")
        })?;
        rest = before;
    }
    match split_last_field(rest.trim_ascii()) {
        Some((_, field)) if number(field).is_some_and(f32::is_finite) => Err(ragged()),
        _ => Ok(rest.len()),
    }
}

fn split_last_field(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let line = line.trim_ascii_end();
    let space = line.iter().rposition(|&byte| byte == b' ' || byte == b'\t')?;
    Some((&line[..space], &line[space + 1..]))
}
