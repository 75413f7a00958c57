//! Deriving vectors from a model folder.

use std::fs;

use evgraft_language::{HubError, ModelSource, VectorsError, WordVectors, import_model};
use half::{bf16, f16};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

/// Four pieces whose mean is (1, 1), and a row of padding.
const TABLE: [f32; 10] = [-2.0, -3.0, 4.0, 1.0, 1.0, 5.0, 1.0, 1.0, 50.0, 50.0];
const BERT_TABLE: &str = "bert.embeddings.word_embeddings.weight";

fn word_piece() -> Value {
    json!({
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "padding": {
            "strategy": {"Fixed": 8}, "direction": "Right", "pad_id": 1, "pad_type_id": 0, "pad_token": "fire",
        },
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": {"[UNK]": 0, "fire": 1, "##s": 2, "the": 3},
        },
    })
}

fn model(tokenizer: &Value, name: &str, dtype: Dtype, table: &[f32]) -> TempDir {
    let encode = |&value: &f32| match dtype {
        Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
        Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    let bytes: Vec<u8> = table.iter().flat_map(encode).collect();
    let tensors = [
        ("a.position_embeddings.weight", TensorView::new(Dtype::F32, vec![1, 2], &[7; 8]).unwrap()),
        (name, TensorView::new(dtype, vec![table.len() / 2, 2], &bytes).unwrap()),
    ];
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("model.safetensors"), safetensors::serialize(tensors, None).unwrap()).unwrap();
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    folder
}

fn open(model: &TempDir) -> Result<WordVectors, VectorsError> {
    WordVectors::open(&import_model(model.path().to_str().unwrap(), &model.path().join("cache"))?.path)
}

#[track_caller]
fn assert_vector(vectors: &WordVectors, word: &str, expected: [f32; 2]) {
    let mut row = [0.0; 2];
    assert!(vectors.fill(word, &mut row).unwrap());
    assert!(row.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6), "{row:?}");
}

#[test]
fn a_word_is_the_centred_and_scaled_mean_of_its_pieces() {
    for dtype in [Dtype::F32, Dtype::F16, Dtype::BF16] {
        let vectors = open(&model(&word_piece(), BERT_TABLE, dtype, &TABLE)).unwrap();
        assert_vector(&vectors, "fire", [3.0, 0.0]);
        assert_vector(&vectors, "Fires", [1.8, 2.4]);
        assert_vector(&vectors, "fire-ice", [3.0, 0.0]);
        for unknown in ["ice", ""] {
            assert!(!vectors.fill(unknown, &mut [0.0; 2]).unwrap());
        }
    }
}

#[test]
fn byte_level_pieces_are_those_of_a_word_inside_a_sentence() {
    let tokenizer = json!({
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
        "model": {"type": "BPE", "vocab": {"Ġ": 0, "a": 1, "Ġa": 2, "b": 3}, "merges": ["Ġ a"]},
    });
    assert_vector(&open(&model(&tokenizer, "wte.weight", Dtype::F32, &TABLE)).unwrap(), "a", [0.0, 3.0]);
}

#[test]
fn an_edited_tokenizer_is_imported_again() {
    let model = model(&word_piece(), BERT_TABLE, Dtype::F32, &TABLE);
    open(&model).unwrap();
    fs::write(model.path().join("tokenizer.json"), word_piece().to_string().replace("fire", "snow")).unwrap();
    assert_vector(&open(&model).unwrap(), "snow", [3.0, 0.0]);
}

#[test]
fn an_unusable_model_is_refused_with_the_cause() {
    let with_table = |name, dtype, table| model(&word_piece(), name, dtype, table);
    let with_file = |name: &str, content: Option<&str>| {
        let model = with_table(BERT_TABLE, Dtype::F32, &TABLE);
        let path = model.path().join(name);
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        model
    };
    for (model, expected) in [
        (with_table("classifier.weight", Dtype::F32, &TABLE), "no tensor's name"),
        (with_table(BERT_TABLE, Dtype::I32, &TABLE), "of I32"),
        (with_table(BERT_TABLE, Dtype::F32, &TABLE[..4]), "2 input embeddings, but its tokenizer has 4"),
        (with_table(BERT_TABLE, Dtype::F32, &[f32::NAN; 8]), "NaN"),
        (with_file("model.safetensors", Some("cut short")), "not a whole safetensors file"),
        (with_file("tokenizer.json", Some("{}")), "no tokenizer"),
        (with_file("tokenizer.json", None), "has no tokenizer.json"),
    ] {
        let error = open(&model).err().unwrap();
        assert!(error.to_string().contains(expected) && !error.is_transient(), "{error}");
    }
}

#[test]
fn a_mistyped_path_is_not_taken_for_a_model_name() {
    for path in ["./missing", "/missing/model", "a/b/c", "a/..", "my model", ""] {
        assert!(matches!(ModelSource::new(path), Err(HubError::BadName(_))), "{path}");
    }
    assert_eq!(ModelSource::new("owner/model-v1.5").unwrap(), ModelSource::Hub("owner/model-v1.5".into()));
}
