//! A corpus as methods see it: words, entity tags and sentences, with no event labels.

use std::{ops::Range, sync::OnceLock};

use evgraft_corpus::{ByteSpan, Corpus, Document};
use indexmap::IndexSet;
use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::FxBuildHasher;

/// Distinct strings, numbered in order of first use.
pub type Names = IndexSet<String, FxBuildHasher>;

/// Tokens, numbered through the whole text.
pub type Tokens = Range<u32>;

/// The tag of a token outside every entity; always tag 0.
const OUTSIDE: &str = "O";

pub struct Text {
    /// Lower-cased.
    pub words: Names,
    /// BIO tags on the heads of entity mentions.
    pub tags: Names,
    pub token_words: Vec<u32>,
    pub token_tags: Vec<u32>,
    pub sentences: Vec<Tokens>,
    /// The first token of each document.
    documents: Vec<u32>,
    stems: OnceLock<Stems>,
}

pub struct Stems {
    pub names: Names,
    pub of_token: Vec<u32>,
}

impl Text {
    pub fn new(corpus: &Corpus) -> Self {
        let mut text = Self {
            words: Names::default(),
            tags: Names::from_iter([OUTSIDE.to_owned()]),
            token_words: Vec::new(),
            token_tags: Vec::new(),
            sentences: Vec::new(),
            documents: Vec::new(),
            stems: OnceLock::new(),
        };
        corpus.documents.iter().for_each(|document| text.push(document));
        text
    }

    fn push(&mut self, document: &Document) {
        let first = self.len();
        self.documents.push(first);
        self.sentences.extend(document.sentences.iter().map(|tokens| first + tokens.start..first + tokens.end));
        let words = document.tokens.iter().map(|&token| number(&mut self.words, document.slice(token).to_lowercase()));
        self.token_words.extend(words);
        self.token_tags.resize(self.token_words.len(), 0);

        // Longest first, so that the innermost of nested heads has the last word.
        let mut entities: Vec<_> = document.entities.iter().filter(|entity| entity.given).collect();
        entities.sort_by_key(|entity| (std::cmp::Reverse(entity.head.range().len()), entity.head, &entity.label));
        for entity in entities {
            for (index, token) in document.tokens_in(entity.head).range().enumerate() {
                let tag = format!("{}-{}", if index == 0 { 'B' } else { 'I' }, entity.label);
                self.token_tags[first as usize + token] = number(&mut self.tags, tag);
            }
        }
    }

    pub(crate) fn len(&self) -> u32 {
        self.token_words.len() as u32
    }

    pub fn has_entities(&self) -> bool {
        self.tags.len() > 1
    }

    pub fn stems(&self) -> &Stems {
        self.stems.get_or_init(|| {
            let (stemmer, mut names) = (Stemmer::create(Algorithm::English), Names::default());
            let of_word: Vec<u32> =
                self.words.iter().map(|word| number(&mut names, stemmer.stem(word).into_owned())).collect();
            Stems { names, of_token: self.token_words.iter().map(|&word| of_word[word as usize]).collect() }
        })
    }

    /// The index of the sentence that holds `token`.
    pub fn sentence_of(&self, token: u32) -> usize {
        self.sentences.partition_point(|sentence| sentence.end <= token)
    }

    /// The tokens that a span of a document overlaps. `corpus` is the one that this text was made from.
    pub fn tokens_in(&self, corpus: &Corpus, document: usize, span: ByteSpan) -> Tokens {
        let (first, tokens) = (self.documents[document], corpus.documents[document].tokens_in(span));
        first + tokens.start..first + tokens.end
    }

    /// The document and span of some tokens of one sentence.
    pub fn locate(&self, corpus: &Corpus, tokens: &Tokens) -> (usize, ByteSpan) {
        let document = self.documents.partition_point(|&first| first <= tokens.start) - 1;
        let first = self.documents[document];
        let span = evgraft_corpus::TokenSpan::new(tokens.start - first, tokens.end - first);
        (document, corpus.documents[document].bytes_of(span))
    }
}

impl Stems {
    pub fn of(&self, tokens: &Tokens) -> &[u32] {
        &self.of_token[indices(tokens)]
    }

    /// The stems of some tokens, in a form that can be compared between texts.
    pub fn phrase(&self, tokens: &Tokens) -> Vec<String> {
        self.of(tokens).iter().map(|&stem| self.names[stem as usize].clone()).collect()
    }

    /// A phrase in this text's numbering, if the text has all of its stems.
    pub fn number(&self, phrase: &[String]) -> Option<Vec<u32>> {
        phrase.iter().map(|stem| self.names.get_index_of(stem).map(|index| index as u32)).collect()
    }
}

pub fn indices(tokens: &Tokens) -> Range<usize> {
    tokens.start as usize..tokens.end as usize
}

fn number(names: &mut Names, name: String) -> u32 {
    names.insert_full(name).0 as u32
}
