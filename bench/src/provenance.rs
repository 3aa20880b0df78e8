//! Times the `provenance` check in this process, with records in memory. It measures how fast tool results are indexed,
//! and how long one check takes afterwards.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use trainstop_core::calls::checked::bind_proposal;
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::model::run::Input;
use trainstop_core::policy::PolicySource;
use trainstop_core::provenance::EvidenceIndex;
use trainstop_core::values::destination::EmptyMachine;
use trainstop_core::{
    ActionId, ActionSeed, CheckedCall, Command, Outcome, Policy, Proposal, Run, RunId, Timestamp, decide,
};
use trainstop_scenario::MemoryRecords;

use crate::checks::median_micros;

const NOW: Timestamp = Timestamp::from_millis(1_900_000_000_000);
const TICKETS_PER_RESULT: usize = 50;
const VOCABULARY: u64 = 50_000;
const POLICY: &str = r#"
version: 1
agents: { bot: { tools: ["*"] } }
tools:
  search:
    risk: read
    command: [search]
    result:
      labels:
        "$.tickets[*].id": { label: record, kind: id, of: ticket }
        "$.tickets[*].email": { label: record, kind: email }
        "$.tickets[*].card": { label: secret }
  send:
    risk: external
    command: [send, "{args.id}", "{args.to}", "{args.body}"]
    arguments:
      id: { kind: id, of: ticket, from: [user, record] }
      to: { kind: email, from: [user, record] }
      body: { kind: text, links: { from: [user] } }
"#;

struct ProvenanceFixture {
    policy: Policy,
    memory: MemoryRecords,
    run: Arc<Run>,
    serial: u64,
}

pub fn run() -> Result<()> {
    println!(
        "| Read | Taking it in, MB/s | Index, MB | Check of a `record`, µs | `text` | `model` |\n|---|---|---|---|---|---|"
    );
    for megabytes in [1, 10, 25] {
        let mut stage = ProvenanceFixture::new()?;
        let mut results = Vec::new();
        let mut bytes = 0;
        while bytes < megabytes * 1_000_000 {
            let data = json!({ "tickets": Vec::from_iter((0..TICKETS_PER_RESULT).map(|_| stage.ticket())) });
            bytes += data.to_string().len();
            results.push(json!({ "structuredContent": data }));
        }
        let last = stage.serial;
        let index = RefCell::new(EvidenceIndex::default());
        let [record, text, model] =
            [format!("buyer{last}@example.com"), format!("friend{last}@example.org"), "guess@example.com".to_owned()];
        let first = stage.mail(last, &record)?;

        let start = Instant::now();
        results.into_iter().try_for_each(|result| stage.read(result))?;
        drop(first.check_provenance(&mut index.borrow_mut(), &stage.memory, NOW)?);
        let rate = bytes as f64 / 1e6 / start.elapsed().as_secs_f64();

        let mut times = Vec::new();
        for (to, source) in [(record, "record"), (text, "text"), (model, "model")] {
            let mail = stage.mail(last, &to)?;
            let check = || mail.clone().check_provenance(&mut index.borrow_mut(), &stage.memory, NOW);
            let found = check()?
                .findings()
                .iter()
                .find(|finding| finding.argument.as_deref() == Some("to"))
                .and_then(|it| it.source);
            ensure!(found.is_some_and(|found| found.as_str() == source), "{to} was {found:?}");
            times.push(format!("{:.1}", median_micros(check)));
        }
        println!("| {megabytes} MB | {rate:.0} | {:.1} | {} |", index.borrow().bytes() as f64 / 1e6, times.join(" | "));
    }
    Ok(())
}

impl ProvenanceFixture {
    fn new() -> Result<Self> {
        let policy = Policy::compile(PolicySource::new("policy", POLICY), Arc::new(EmptyMachine))?;
        let run = Run { id: RunId::hosted("run".to_owned())?, ..Run::standing("bot") };
        let mut stage = Self { policy, memory: MemoryRecords::default(), run: Arc::new(run.clone()), serial: 0 };
        let text = "Answer the late orders, and point them to https://help.example.com/track".to_owned();
        stage.commit(Command::OpenRun { host_token: None, run, task: Input { text, facts: Vec::new() } })?;
        Ok(stage)
    }

    /// Generates a ticket of about 1 kB. Its words have the frequency distribution of natural language, and it includes
    /// an amount, an address and a link.
    fn ticket(&mut self) -> Value {
        self.serial += 1;
        let (number, mut state) = (self.serial, self.serial);
        let mut word = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let rank = (VOCABULARY as f64).powf((state >> 11) as f64 / (1_u64 << 53) as f64) as u64;
            let letters = std::iter::successors(Some(rank * 677), |rest| Some(rest / 26).filter(|rest| *rest > 0));
            String::from_iter(letters.map(|rest| char::from(b'a' + (rest % 26) as u8)))
        };
        let prose = Vec::from_iter((0..10).map(|_| Vec::from_iter((0..15).map(|_| word())).join(" "))).join(". ");
        let body = format!(
            "{prose}. I paid $1,{:03}.50. Ask friend{number}@example.org, or see https://shop.example.com/o/{number}.",
            number % 1000
        );
        json!({ "id": format!("T-{number}"), "email": format!("buyer{number}@example.com"), "card": format!("4242 4242 {number:08}"), "body": body })
    }

    fn read(&mut self, result: Value) -> Result<()> {
        let checked = self.examine("search", json!({}))?.check_provenance(
            &mut EvidenceIndex::default(),
            &MemoryRecords::default(),
            NOW,
        )?;
        let pass = checked.authorize_read(&self.policy, &self.memory, NOW)?.context("the read did not pass")?;
        let outcome = Outcome::from_result(result, pass.tool(), &self.run);
        self.commit(Command::RecordRead(pass.finish(outcome, NOW, NOW)))
    }

    /// Builds a `send` call of about 1 kB, and runs every check on it except `provenance`.
    fn mail(&mut self, ticket: u64, to: &str) -> Result<CheckedCall> {
        let sentence = "Your parcel left our warehouse on Tuesday, and should be with you by Friday. ";
        let body = format!("{}You can follow it at https://help.example.com/track.", sentence.repeat(12));
        self.examine("send", json!({ "id": format!("T-{ticket}"), "to": to, "body": body }))
    }

    fn examine(&mut self, tool: &str, arguments: Value) -> Result<CheckedCall> {
        let Value::Object(arguments) = arguments else { bail!("the arguments are no object") };
        self.serial += 1;
        let seed = ActionSeed { id: ActionId::from_bytes(u128::from(self.serial).to_be_bytes()), salt: [0; 16] };
        let bound = bind_proposal(&self.policy, &self.run, &Proposal::new(tool.to_owned(), arguments, None)?, seed)?;
        Ok(bound.run_stateless_checks(&self.policy, UpstreamDefinition::NotAsked))
    }

    fn commit(&mut self, command: Command) -> Result<()> {
        let decision = decide(command, &self.memory, &self.policy, NOW)?;
        self.memory.commit(&decision);
        Ok(decision.reply.map(drop)?)
    }
}
