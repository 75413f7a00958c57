//! Times the CNN at the paper's sizes on one thread, and prints candidates a second as JSON.
//!
//! usage: cnn_speed CORPUS sentence|shuffled|predict BATCH SECONDS

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use candle_core::{Device, Tensor};
use evgraft_core::{cnn::CnnSettings, random};
use evgraft_detect::{
    cnn::{Dropout, EmbeddedText, Learner, Model},
    text::Text,
};
use evgraft_language::WordVectors;
use rand::{Rng, seq::SliceRandom};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [corpus, mode, batch, seconds] = &arguments[..] else {
        return Err("usage: cnn_speed CORPUS sentence|shuffled|predict BATCH SECONDS".into());
    };
    let (settings, mut rng) = (CnnSettings::default(), random::stream("benchmark"));
    let text = Arc::new(Text::new(&evgraft_corpus::read(corpus.as_ref())?));
    let embedded = EmbeddedText::new(text.clone(), &WordVectors::random(300), &Device::Cpu)?;
    let mut learner = Learner::new(&settings, &Model::random(&settings, &embedded, &mut rng)?.weights)?;
    let mut batcher = learner.network().batcher(&text);
    let mut candidates: Vec<u32> = text.sentences.iter().cloned().flatten().collect();
    if mode == "shuffled" {
        candidates.shuffle(&mut rng);
    }

    let (start, limit, mut done) = (Instant::now(), Duration::from_secs_f64(seconds.parse()?), 0);
    for candidates in candidates.chunks(batch.parse()?).cycle().take_while(|_| start.elapsed() < limit) {
        let batch = batcher.batch(candidates)?;
        if mode == "predict" {
            learner.network().margins(&batch)?;
        } else {
            // The peer's labels: one word in thirty is a trigger.
            let labels = candidates.iter().map(|&token| f32::from(text.token_words[token as usize] % 30 == 29));
            let dropout = Dropout { rate: settings.dropout, keys: rng.random() };
            learner.step(&batch, &Tensor::from_iter(labels, &Device::Cpu)?, dropout)?;
        }
        done += candidates.len();
    }
    println!("{{\"candidates_per_second\": {:.0}}}", done as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
