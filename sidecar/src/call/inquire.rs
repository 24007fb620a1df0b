//! Judges a request, and gets whatever the engine turns out to need for that.

use std::sync::Arc;
use std::time::Instant;

use callward_engine::audit::Attempt;
use callward_engine::fault::Fault;
use callward_engine::needs::{Known, Needs, Reading};
use callward_engine::{Engine, Judgement};
use jiff::Timestamp;

use super::Exchange;

/// Far more than any tool has preconditions. An expression that reads the clock could ask for ever.
const MOST_ROUNDS: usize = 64;

#[derive(Default)]
struct Answers {
    readings: Vec<Reading>,
    has_listed: bool,
    has_renewed_keys: bool,
}

impl Exchange {
    /// By the policy that is in force once all has arrived, however long that took.
    pub(super) async fn judge(&mut self) -> (Arc<Engine>, Box<Judgement>) {
        let (mut answers, mut now) = (Answers::default(), Timestamp::now());
        for _ in 0..MOST_ROUNDS {
            let needs = match self.try_judging(&answers, now) {
                Ok(judged) => return judged,
                Err(needs) => needs,
            };
            // A read's arguments may hold the time, and must then stay what they were.
            let keeps_time = matches!(needs, Needs::Reading(_));
            Box::pin(self.meet(needs, &mut answers)).await;
            now = if keeps_time { now } else { Timestamp::now() };
        }
        let (engine, destination) = (self.sidecar.engine(), self.origin.destination.clone());
        let judgement =
            engine.refuse(Attempt::request(Some(destination), &self.head), &Fault::internal(), now);
        (engine, Box::new(judgement))
    }

    fn try_judging(
        &self,
        &Answers { ref readings, has_listed, has_renewed_keys }: &Answers,
        now: Timestamp,
    ) -> Result<(Arc<Engine>, Box<Judgement>), Needs> {
        let (engine, started) = (self.sidecar.engine(), Instant::now());
        let ledger = &self.sidecar.contracts.ledger.lock();
        let earlier = self.turn.as_ref().map_or(&[][..], |turn| &turn.earlier);
        let known = Known { ledger, earlier, readings, has_listed, has_renewed_keys };
        let judgement = Box::new(engine.judge_knowing(&self.request(), Some(&known), now)?);
        self.sidecar.metrics.decision_time.observe(started.elapsed().as_secs_f64());
        Ok((engine, judgement))
    }

    async fn meet(&mut self, needs: Needs, answers: &mut Answers) {
        match needs {
            Needs::Body => self.body.read_all(&self.sidecar, &self.head).await,
            Needs::Earlier(key) => {
                self.turn = None;
                self.turn = Some(Box::new(self.sidecar.contracts.repeats.turn(key).await));
                // The wait can have been long.
                *answers = Answers::default();
            }
            Needs::Reading(probe) => answers.readings.push(self.read(&probe).await),
            Needs::Definitions(probe) => {
                self.list_tools(*probe).await;
                answers.has_listed = true;
            }
            Needs::Keys => {
                self.sidecar.renew_keys().await;
                answers.has_renewed_keys = true;
            }
        }
    }
}
