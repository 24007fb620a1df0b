//! Holds an escalated call until a person has decided it, the hold is over, or the agent hangs up.

use std::sync::Arc;
use std::time::Duration;

use callward_engine::approval::{Escalation, Phase, Redemption, State, Ticket};
use callward_engine::audit::Attempt;
use callward_engine::fault::Fault;
use callward_engine::normalize::Body;
use callward_engine::{Decided, Engine, Judgement};
use futures::FutureExt;
use http::HeaderValue;
use tokio::time::{Instant, timeout_at};

use super::{Exchange, Reply, refusal};
use crate::Sidecar;
use crate::mcp::Progress;

/// A judgement that is not recorded yet. Dropping it means that the agent hung up, and records that.
struct Unsettled {
    sidecar: Arc<Sidecar>,
    judged: Option<(Arc<Engine>, Box<Judgement>)>,
}

impl Unsettled {
    /// The enforced decision, which comes first.
    fn decided(&mut self) -> Option<&mut Decided> {
        self.judged.as_mut()?.1.decided.first_mut()
    }

    fn note(&mut self, ticket: &Ticket) {
        if let Some(decided) = self.decided() {
            decided.settle(ticket);
        }
    }

    fn abandon(&mut self) {
        if let Some(approval) = self.decided().and_then(|decided| decided.approval.as_mut()) {
            approval.state = State::Abandoned;
        }
    }
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        self.abandon();
        if let Some((engine, mut judgement)) = self.judged.take() {
            let sidecar = self.sidecar.clone();
            self.sidecar.tasks.spawn(async move { sidecar.record(&engine, &mut judgement).await });
        }
    }
}

/// A call whose wait is over, one way or another.
pub(crate) struct Settled(Box<Exchange>, Unsettled);

impl Settled {
    /// Boxed, so that the many calls that are still waiting do not carry its size.
    pub fn reply(self) -> Reply {
        let Self(exchange, mut call) = self;
        match call.judged.take() {
            Some((engine, judgement)) => exchange.conclude(engine, judgement).boxed(),
            None => std::future::ready(refusal::bad_gateway("nothing was decided")).boxed(),
        }
    }
}

impl Exchange {
    pub(super) fn escalate(
        mut self: Box<Self>,
        engine: Arc<Engine>,
        mut judgement: Box<Judgement>,
    ) -> Reply {
        self.turn = None;
        self.release_read_buffer(&mut judgement);
        judgement.decided.shrink_to_fit();
        let lone = judgement.messages.as_ref().filter(|messages| !messages.is_batch);
        let progress = lone.and_then(|it| {
            Progress::wanted(&mut self.head, it.all.first()?, self.session.as_ref())
        });
        let cancellations = &self.sidecar.approvals.cancellations;
        let cancelled = cancellations.watch(&self.request(), &judgement, self.session.clone());
        let mut call =
            Unsettled { sidecar: self.sidecar.clone(), judged: Some((engine, judgement)) };
        let settled = async move {
            tokio::select! {
                biased;
                () = cancelled => call.abandon(),
                ended = self.settle(&mut call) => {
                    if let (Err(fault), Some(decided)) = (ended, call.decided()) {
                        decided.deny(fault);
                    }
                }
            }
            Settled(self, call)
        };
        let settled = settled.boxed();
        match progress {
            Some(progress) => progress.during(settled).boxed(),
            None => settled.then(Settled::reply).boxed(),
        }
    }

    /// The request's parts are slices of the connection's buffer, and would keep all of it.
    fn release_read_buffer(&mut self, judgement: &mut Judgement) {
        for value in self.head.headers.values_mut() {
            if let Ok(mut copy) = HeaderValue::from_bytes(value.as_bytes()) {
                copy.set_sensitive(value.is_sensitive());
                *value = copy;
            }
        }
        if let Ok(copy) = self.head.uri.to_string().parse() {
            self.head.uri = copy;
        }
        self.body.release_read_buffer();
        judgement.attempt = Attempt::request(judgement.attempt.destination.take(), &self.head);
    }

    async fn settle(&mut self, call: &mut Unsettled) -> Result<(), Fault> {
        let (sidecar, started) = (self.sidecar.clone(), Instant::now());
        let _held =
            sidecar.approvals.held.try_acquire().map_err(|_| Fault::too_many_approvals())?;
        let (asked, hold) = self.escalation(call)?;
        let mut binding = asked.binding(&());
        // A call that would crowd others out is told at once that it is pending.
        let has_room = matches!(self.body.view(), Body::Whole(body) if sidecar.memory.has_room_to_hold(body.len()));
        let mut ticket = self.ask(asked).await?;
        let mut news = sidecar.approvals.news();
        loop {
            call.note(&ticket);
            match ticket.phase {
                Phase::Rejected | Phase::Spent | Phase::Expired => return Ok(()),
                Phase::Approved => {}
                Phase::Pending if !has_room => return Ok(()),
                Phase::Pending => {
                    self.turn = None;
                    let answered = async {
                        while news.changed().await.is_ok()
                            && !news.borrow().contains_key(&ticket.name)
                        {}
                    };
                    let answered =
                        sidecar.stopping.run_until_cancelled(timeout_at(started + hold, answered));
                    let Some(Ok(())) = answered.await else { return Ok(()) };
                }
            }
            // An approval never beats a deny, so the call is judged again before it is spent.
            let (engine, judgement) = Box::pin(self.judge()).await;
            let still_escalates = judgement.escalated().is_some();
            call.judged = Some((engine, judgement));
            call.note(&Ticket { phase: Phase::Pending, ..ticket.clone() });
            if !still_escalates {
                return Ok(());
            }
            let (current, _) = self.escalation(call)?;
            ticket = if current.binding(&()) == binding {
                let decision = call.decided().ok_or_else(Fault::internal)?.id.to_string();
                Box::pin(sidecar.approvals.spend(&Redemption {
                    name: ticket.name,
                    call: *current,
                    decision,
                }))
                .await?
            } else {
                binding = current.binding(&());
                news.mark_changed();
                self.ask(current).await?
            };
        }
    }

    fn escalation(&self, call: &Unsettled) -> Result<(Box<Escalation>, Duration), Fault> {
        (call
            .judged
            .as_ref()
            .and_then(|(engine, judgement)| engine.escalation(&self.request(), judgement)))
        .map(|(escalation, hold)| (Box::new(escalation), hold))
        .ok_or_else(Fault::internal)
    }

    async fn ask(&self, call: Box<Escalation>) -> Result<Ticket, Fault> {
        let ticket = Box::pin(self.sidecar.approvals.ask(&call)).await?;
        self.sidecar.metrics.approvals.inc_by(ticket.is_new.into());
        Ok(ticket)
    }
}
