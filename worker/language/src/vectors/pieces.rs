//! Tables made from a model's input embeddings, in which a word is the mean of its pieces.

use std::{
    fs::{self, File},
    io::{BufReader, Read, Seek, SeekFrom},
    path::Path,
    sync::OnceLock,
};

use half::{bf16, f16};
use safetensors::{Dtype, tensor::Metadata};
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::{
    Imported, VectorsError,
    artifact::{Artifact, Keys, MAX_DIM, Writer, all_finite, decode},
    cache,
};
use crate::ModelSource;

/// About the length of a word2vec vector, for which the paper's settings were chosen.
const NORM: f32 = 3.0;

/// How the input embeddings' name ends in BERT and RoBERTa, ModernBERT, T5 and BART, Llama, and GPT-2.
const TABLE_NAMES: [&str; 5] =
    ["word_embeddings.weight", "tok_embeddings.weight", "shared.weight", "embed_tokens.weight", "wte.weight"];

/// Derives vectors from a model in a folder or on Hugging Face, unless `cache` has them already. This blocks.
pub fn import_model(name_or_folder: &str, cache: &Path) -> Result<Imported, VectorsError> {
    let model = ModelSource::new(name_or_folder)?;
    let (tokenizer_path, weights) = (model.file("tokenizer.json")?, model.file("model.safetensors")?);
    cache::import(&[&weights, &tokenizer_path], cache, |destination| {
        let json = fs::read(&tokenizer_path).map_err(VectorsError::io(&tokenizer_path))?;
        let (pieces, unknown) = inspect_tokenizer(&json)
            .map_err(|error| VectorsError::malformed(&tokenizer_path, format!("this is no tokenizer: {error}")))?;
        let table = Embeddings::find(&weights, pieces)?;
        let mut sums = vec![0.0; table.dim];
        table.for_each_row(|row| {
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += f64::from(*value));
            Ok(())
        })?;
        let centre: Vec<f32> = sums.iter().map(|sum| (sum / pieces as f64) as f32).collect();
        let mut writer = Writer::create(destination, table.dim)?;
        table.for_each_row(|row| {
            row.iter_mut().zip(&centre).for_each(|(value, centre)| *value -= centre);
            writer.push(row).map(drop)
        })?;
        writer.finish(Keys::Pieces { unknown }, &json)
    })
}

/// The number of pieces, and the piece that stands for unknown text.
fn inspect_tokenizer(json: &[u8]) -> tokenizers::Result<(usize, Option<u32>)> {
    #[derive(Deserialize)]
    struct Described {
        model: Unknown,
    }
    #[derive(Deserialize)]
    struct Unknown {
        unk_token: Option<String>,
        unk_id: Option<u32>,
    }
    let tokenizer = Tokenizer::from_bytes(json)?;
    let Described { model } = serde_json::from_slice(json)?;
    let last = tokenizer.get_vocab(true).into_values().max().ok_or("its vocabulary is empty")?;
    Ok((last as usize + 1, model.unk_id.or_else(|| tokenizer.token_to_id(&model.unk_token?))))
}

/// Where a safetensors file keeps the input embeddings. They are streamed, as a multilingual table nears a gigabyte.
struct Embeddings<'a> {
    path: &'a Path,
    offset: u64,
    rows: usize,
    dim: usize,
    dtype: Dtype,
}

impl<'a> Embeddings<'a> {
    /// Some models pad the table with rows that no piece uses, so only the first `rows` count.
    fn find(path: &'a Path, rows: usize) -> Result<Self, VectorsError> {
        let fault = |fault: String| VectorsError::malformed(path, fault);
        let mut file = File::open(path).map_err(VectorsError::io(path))?;
        let file_bytes = file.metadata().map_err(VectorsError::io(path))?.len();
        let (data_start, metadata) = read_metadata(&mut file)
            .filter(|(start, metadata)| start.checked_add(metadata.data_len() as u64) == Some(file_bytes))
            .ok_or_else(|| fault("this is not a whole safetensors file: download it again".into()))?;
        let names = metadata.offset_keys();
        let tensor = (TABLE_NAMES.iter())
            .find_map(|ending| metadata.info(names.iter().find(|name| name.ends_with(ending))?))
            .ok_or_else(|| fault(format!("no tensor's name ends in any of {}", TABLE_NAMES.join(", "))))?;
        match (&tensor.shape[..], tensor.dtype) {
            (&[found, _], _) if found < rows => {
                Err(fault(format!("the model has {found} input embeddings, but its tokenizer has {rows} pieces")))
            }
            (&[_, dim @ 1..=MAX_DIM], dtype @ (Dtype::F32 | Dtype::F16 | Dtype::BF16)) => {
                Ok(Self { path, offset: data_start + tensor.data_offsets.0 as u64, rows, dim, dtype })
            }
            (shape, dtype) => Err(fault(format!(
                "the input embeddings are {shape:?} of {dtype}: expected a matrix of F32, F16 or BF16 \
                 with 1 to {MAX_DIM} columns"
            ))),
        }
    }

    fn for_each_row(&self, mut visit: impl FnMut(&mut [f32]) -> Result<(), VectorsError>) -> Result<(), VectorsError> {
        let unreadable = VectorsError::io(self.path);
        let mut file = BufReader::with_capacity(1 << 18, File::open(self.path).map_err(unreadable)?);
        file.seek(SeekFrom::Start(self.offset)).map_err(unreadable)?;
        let (mut bytes, mut values) = (vec![0; self.dim * self.dtype.bitsize() / 8], vec![0.0; self.dim]);
        for row in 0..self.rows {
            file.read_exact(&mut bytes).map_err(unreadable)?;
            match self.dtype {
                Dtype::F16 => decode(&bytes, &mut values, |bytes| f16::from_le_bytes(bytes).to_f32()),
                Dtype::BF16 => decode(&bytes, &mut values, |bytes| bf16::from_le_bytes(bytes).to_f32()),
                _ => decode(&bytes, &mut values, f32::from_le_bytes),
            }
            if !all_finite(&values) {
                return Err(VectorsError::malformed(self.path, format!("input embedding {row} is NaN or infinite")));
            }
            visit(&mut values)?;
        }
        Ok(())
    }
}

/// Where the tensors start, and their description. The library's own reader wants the whole file in memory.
fn read_metadata(file: &mut File) -> Option<(u64, Metadata)> {
    let mut length = [0; 8];
    file.read_exact(&mut length).ok()?;
    let length = Some(u64::from_le_bytes(length)).filter(|&length| length <= 100_000_000)?;
    Some((8 + length, serde_json::from_reader(BufReader::new(file.take(length))).ok()?))
}

pub(super) struct Pieces {
    artifact: Artifact,
    unknown: Option<u32>,
    /// Parsed for the first word, so that opening stays quick.
    tokenizer: OnceLock<Tokenizer>,
}

impl Pieces {
    pub fn new(artifact: Artifact, unknown: Option<u32>) -> Self {
        Self { artifact, unknown, tokenizer: OnceLock::new() }
    }

    pub fn fill(&self, word: &str, values: &mut [f32]) -> Result<bool, VectorsError> {
        // The space gives RoBERTa's and GPT-2's pieces for a word inside a sentence.
        let encoding = self.tokenizer()?.encode_fast(format!(" {word}"), false);
        let encoding = encoding.map_err(|error| self.artifact.damaged(error))?;
        let mut piece = vec![0.0; values.len()];
        values.fill(0.0);
        for &id in encoding.get_ids().iter().filter(|&&id| Some(id) != self.unknown) {
            self.artifact.read_row(id, &mut piece)?;
            values.iter_mut().zip(&piece).for_each(|(sum, value)| *sum += value);
        }
        // Scaling makes the sum as good as the mean.
        let norm = values.iter().map(|value| value * value).sum::<f32>().sqrt();
        if norm.is_normal() {
            values.iter_mut().for_each(|value| *value *= NORM / norm);
        }
        Ok(norm.is_normal())
    }

    fn tokenizer(&self) -> Result<&Tokenizer, VectorsError> {
        if let Some(tokenizer) = self.tokenizer.get() {
            return Ok(tokenizer);
        }
        let json = self.artifact.read_tail(0, self.artifact.header.tail_bytes as usize)?;
        let mut tokenizer = Tokenizer::from_bytes(json).map_err(|error| self.artifact.damaged(error))?;
        // sentence-transformers saves tokenizers that pad every input.
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| self.artifact.damaged(error))?;
        Ok(self.tokenizer.get_or_init(|| tokenizer))
    }
}
