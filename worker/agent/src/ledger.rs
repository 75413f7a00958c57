//! What a worker owes its orchestrator: tasks to report on, and results that are not yet durable. It outlives sessions.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
};

use evgraft_proto::v1::{self, task_result::Outcome, work_request::Message};
use prost::Message as _;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// Past either limit the oldest results are forgotten: at worst they are computed again. The first keeps a Hello small.
const MOST_KEPT_RESULTS: usize = 20_000;
const MOST_KEPT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Ledger {
    /// By attempt.
    held: BTreeMap<u64, Held>,
    /// Successes, oldest first, each with the number of the message that last carried it.
    kept: VecDeque<(u64, v1::TaskResults)>,
    kept_results: usize,
    kept_bytes: usize,
    draining: bool,
    line: Option<Line>,
}

struct Held {
    device: Option<u32>,
    /// The tasks that are not yet reported, by id.
    tasks: HashMap<String, CancellationToken>,
}

/// The current session. It counts the messages that the orchestrator acknowledges.
struct Line {
    outbox: mpsc::UnboundedSender<Message>,
    sent: u64,
    acknowledged: u64,
}

impl Ledger {
    /// Starts a session's messages: the Hello with its claims, and then what the last session may have lost.
    pub fn connect(&mut self, hello: v1::Hello) -> mpsc::UnboundedReceiver<Message> {
        let (outbox, outgoing) = mpsc::unbounded_channel();
        self.line = Some(Line { outbox, sent: 0, acknowledged: 0 });
        self.send(Message::Hello(v1::Hello { claims: self.claims(), ..hello }));
        if self.draining {
            self.send(Message::Drain(v1::Drain {}));
        }
        for (_, results) in mem::take(&mut self.kept) {
            let number = self.send(Message::Results(results.clone()));
            self.kept.push_back((number, results));
        }
        outgoing
    }

    pub fn disconnect(&mut self) {
        self.line = None;
    }

    fn claims(&self) -> Vec<v1::Claim> {
        let running = |(&attempt, held): (&u64, &Held)| {
            let ids = held.tasks.keys().cloned().collect();
            (attempt, v1::Claim { attempt, running: true, device: held.device, ids })
        };
        let mut claims: BTreeMap<u64, v1::Claim> = self.held.iter().map(running).collect();
        for &(_, v1::TaskResults { attempt, ref results }) in &self.kept {
            let claim = claims.entry(attempt).or_insert(v1::Claim { attempt, ..Default::default() });
            claim.ids.extend(results.iter().map(|result| result.id.clone()));
        }
        claims.into_values().collect()
    }

    /// Returns the message's number. Without a session the message is dropped.
    pub fn send(&mut self, message: Message) -> u64 {
        let Some(line) = &mut self.line else { return 0 };
        line.sent += u64::from(matches!(message, Message::Results(_) | Message::Drain(_)));
        line.outbox.send(message).ok();
        line.sent
    }

    /// Returns what cancels each task. A draining worker's tasks are cancelled from the start.
    pub fn accept(&mut self, assignment: &v1::Assignment) -> Vec<CancellationToken> {
        let held = Held { device: assignment.device, tasks: HashMap::new() };
        let held = &mut self.held.entry(assignment.attempt).or_insert(held).tasks;
        let cancels: Vec<_> =
            assignment.tasks.iter().map(|task| held.entry(task.id.clone()).or_default().clone()).collect();
        if self.draining {
            cancels.iter().for_each(CancellationToken::cancel);
        }
        cancels
    }

    pub fn cancel(&self, attempt: u64, task: &str) {
        self.held.get(&attempt).and_then(|held| held.tasks.get(task)).inspect(|cancel| cancel.cancel());
    }

    pub fn cancel_all(&self) {
        self.held.values().flat_map(|held| held.tasks.values()).for_each(CancellationToken::cancel);
    }

    /// A fault is not kept. If it is lost, its task is in no claim, and so runs again at no cost to its retries.
    pub fn report(&mut self, mut report: v1::TaskResults) {
        if let Some(held) = self.held.get_mut(&report.attempt) {
            report.results.iter().for_each(|result| drop(held.tasks.remove(&result.id)));
            if held.tasks.is_empty() {
                self.held.remove(&report.attempt);
            }
        }
        let number = self.send(Message::Results(report.clone()));
        report.results.retain(|result| !matches!(result.outcome, Some(Outcome::Fault(_))));
        if report.results.is_empty() {
            return;
        }
        self.kept_results += report.results.len();
        self.kept_bytes += report.encoded_len();
        self.kept.push_back((number, report));
        while self.kept_results > MOST_KEPT_RESULTS || self.kept_bytes > MOST_KEPT_BYTES {
            self.forget_oldest();
        }
    }

    pub fn acknowledge(&mut self, messages: u64) {
        let Some(line) = &mut self.line else { return };
        line.acknowledged = messages;
        while self.kept.front().is_some_and(|&(number, _)| number <= messages) {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let Some((_, report)) = self.kept.pop_front() else { return };
        self.kept_results -= report.results.len();
        self.kept_bytes -= report.encoded_len();
    }

    pub fn drain(&mut self) {
        self.draining = true;
        self.send(Message::Drain(v1::Drain {}));
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether the worker could exit now at no loss to anyone.
    pub fn is_settled(&self) -> bool {
        self.is_idle() && self.kept.is_empty() && self.line.as_ref().is_none_or(|line| line.acknowledged >= line.sent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accept(ledger: &mut Ledger, attempt: u64, ids: &[&str]) -> Vec<CancellationToken> {
        let tasks = ids.iter().map(|&id| v1::AssignedTask { id: id.into(), ..Default::default() }).collect();
        ledger.accept(&v1::Assignment { attempt, device: None, tasks })
    }

    fn results(attempt: u64, id: &str, outcome: Outcome) -> v1::TaskResults {
        let result = v1::TaskResult { id: id.into(), outcome: Some(outcome), ..Default::default() };
        v1::TaskResults { attempt, results: vec![result] }
    }

    fn success(attempt: u64, id: &str) -> v1::TaskResults {
        results(attempt, id, Outcome::Inline("output".into()))
    }

    #[test]
    fn a_new_session_claims_what_runs_and_resends_what_was_not_acknowledged() {
        let mut ledger = Ledger::default();
        let _first = ledger.connect(v1::Hello::default());
        accept(&mut ledger, 1, &["durable", "sent"]);
        accept(&mut ledger, 2, &["faulty", "unsent", "running"]);
        ledger.report(success(1, "durable"));
        ledger.report(success(1, "sent"));
        ledger.acknowledge(1);
        ledger.disconnect();
        ledger.report(results(2, "faulty", Outcome::Fault(v1::TaskFault::default())));
        ledger.report(success(2, "unsent"));

        let mut outgoing = ledger.connect(v1::Hello::default());
        let claim = |attempt, running, ids: &[&str]| v1::Claim {
            attempt,
            running,
            device: None,
            ids: ids.iter().map(|&id| id.into()).collect(),
        };
        let claims = vec![claim(1, false, &["sent"]), claim(2, true, &["running", "unsent"])];
        let hello = Message::Hello(v1::Hello { claims, ..Default::default() });
        let expected = [hello, Message::Results(success(1, "sent")), Message::Results(success(2, "unsent"))];
        assert_eq!(std::iter::from_fn(|| outgoing.try_recv().ok()).collect::<Vec<_>>(), expected);

        ledger.report(success(2, "running"));
        ledger.acknowledge(2);
        assert!(ledger.is_idle() && !ledger.is_settled());
        ledger.acknowledge(3);
        assert!(ledger.is_settled());
    }

    #[test]
    fn results_are_kept_within_a_limit() {
        let mut ledger = Ledger::default();
        (0..MOST_KEPT_RESULTS as u64 + 5).for_each(|attempt| ledger.report(success(attempt, "id")));
        let claims = ledger.claims();
        assert_eq!((claims.len(), claims[0].attempt), (MOST_KEPT_RESULTS, 5));
    }

    #[test]
    fn a_draining_worker_starts_nothing_new() {
        let mut ledger = Ledger::default();
        let before = accept(&mut ledger, 1, &["a"]);
        ledger.drain();
        assert!(accept(&mut ledger, 2, &["b"])[0].is_cancelled() && !before[0].is_cancelled());
    }
}
