//! `evgraft corpus`: looks into corpus files.

use std::{
    cmp::Reverse,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use evgraft_corpus::Stats;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count a corpus's documents, sentences, tokens and triggers
    #[command(after_help = "Example:\n  evgraft corpus stats train.jsonl --json")]
    Stats {
        /// A file or folder of TextEE JSON lines, brat or BioNLP standoff, or plain text
        path: PathBuf,
        /// Print one JSON object in place of the table
        #[arg(long)]
        json: bool,
    },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    let Command::Stats { path, json } = command;
    let stats = Stats::of(&evgraft_corpus::read(&path)?);
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        writeln!(out, "{}", serde_json::to_string(&stats)?)?;
    } else {
        write_table(&stats, &mut out)?;
    }
    Ok(out.flush()?)
}

fn write_table(stats: &Stats, out: &mut impl Write) -> io::Result<()> {
    let totals = [
        ("documents", stats.documents),
        ("sentences", stats.sentences),
        ("tokens", stats.tokens),
        ("entities", stats.entities),
        ("events", stats.events),
        ("arguments", stats.arguments),
        ("triggers", stats.triggers),
        ("unaligned triggers", stats.unaligned_triggers),
        ("types", stats.types.len()),
    ];
    for (name, count) in totals {
        writeln!(out, "{count:>9}  {name}")?;
    }
    if !stats.types.is_empty() {
        writeln!(out, "\n{:>9}  type", "triggers")?;
    }
    let mut types: Vec<_> = stats.types.iter().collect();
    types.sort_by_key(|&(_, &count)| Reverse(count));
    for (label, count) in types {
        // A label is the user's text, and must not steer the terminal.
        writeln!(out, "{count:>9}  {}", label.replace(char::is_control, "\u{fffd}"))?;
    }
    Ok(())
}
