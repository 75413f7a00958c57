//! Works out how much memory a stored corpus would take, without taking it.

use std::{fmt, marker::PhantomData};

use evgraft_core::stored::Stored;
use evgraft_corpus::{Argument, ByteSpan, Corpus, Document, Entity, Event, TokenSpan};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{SeqAccess, Visitor},
};

/// What the allocator takes for the shortest string.
const ALLOCATION_BYTES: usize = 32;

/// Reads as a [`Corpus`] does, but keeps only the memory that each list would take.
#[derive(Serialize, Deserialize)]
pub(super) struct Outline(List<DocumentOutline>);

impl Outline {
    pub fn memory_bytes(&self) -> usize {
        self.0.bytes
    }
}

type DocumentOutline = (String, String, List<ByteSpan>, List<TokenSpan>, List<Entity>, List<EventOutline>);
type EventOutline = (String, ByteSpan, List<Argument>);

impl Stored for Outline {
    const KIND: &'static str = Corpus::KIND;
    const VERSION: u32 = Corpus::VERSION;
}

#[derive(Serialize)]
struct List<T> {
    bytes: usize,
    #[serde(skip)]
    items: PhantomData<T>,
}

trait Weigh: Sized {
    fn bytes(&self) -> usize {
        size_of::<Self>()
    }
}

fn heap(text: &str) -> usize {
    text.len().next_multiple_of(ALLOCATION_BYTES)
}

impl Weigh for ByteSpan {}

impl Weigh for TokenSpan {}

impl Weigh for Entity {
    fn bytes(&self) -> usize {
        size_of::<Self>() + heap(&self.label)
    }
}

impl Weigh for Argument {
    fn bytes(&self) -> usize {
        size_of::<Self>() + heap(&self.role)
    }
}

impl Weigh for EventOutline {
    fn bytes(&self) -> usize {
        size_of::<Event>() + heap(&self.0) + self.2.bytes
    }
}

impl Weigh for DocumentOutline {
    fn bytes(&self) -> usize {
        size_of::<Document>()
            + heap(&self.0)
            + heap(&self.1)
            + self.2.bytes
            + self.3.bytes
            + self.4.bytes
            + self.5.bytes
    }
}

impl<'de, T: Weigh + Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self { bytes: 0, items: PhantomData })
    }
}

impl<'de, T: Weigh + Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<T>()? {
            self.bytes += item.bytes();
        }
        Ok(self)
    }
}
