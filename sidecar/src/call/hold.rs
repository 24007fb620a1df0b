//! Holds an escalated call until a person has decided it, the hold is over, or the agent hangs up.

use std::sync::Arc;

use callward_engine::approval::{Escalation, Phase, Redemption, State, Ticket};
use callward_engine::fault::Fault;
use callward_engine::normalize::Body;
use callward_engine::{Decided, Engine, Judgement};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Response;
use tokio::time::{Instant, timeout_at};

use super::{Exchange, ReplyBody, refusal};
use crate::Sidecar;
use crate::mcp::Progress;

/// A judgement that is not recorded yet. Dropping it means that the agent hung up, and records that.
struct Unsettled {
    sidecar: Arc<Sidecar>,
    judged: Option<(Arc<Engine>, Judgement)>,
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
pub(crate) struct Settled(Exchange, Unsettled);

impl Settled {
    /// Boxed, so that the many calls that are still waiting do not carry its size.
    pub fn reply(self) -> BoxFuture<'static, Response<ReplyBody>> {
        let Self(exchange, mut call) = self;
        match call.judged.take() {
            Some((engine, judgement)) => exchange.conclude(engine, judgement).boxed(),
            None => std::future::ready(refusal::bad_gateway("nothing was decided")).boxed(),
        }
    }
}

impl Exchange {
    pub(super) async fn escalate(
        mut self,
        engine: Arc<Engine>,
        judgement: Judgement,
    ) -> Response<ReplyBody> {
        let progress = match self.body.view() {
            Body::Whole(message) if judgement.is_mcp => Progress::wanted(
                &mut self.head,
                message,
                self.session.as_ref(),
                self.sidecar.limits.json_depth,
            ),
            _ => None,
        };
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
            Some(progress) => Box::pin(progress.during(settled)).await,
            None => settled.await.reply().await,
        }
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
            let (engine, judgement) = self.judge().await;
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
                    call: current,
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

    fn escalation(&self, call: &Unsettled) -> Result<(Escalation, std::time::Duration), Fault> {
        (call
            .judged
            .as_ref()
            .and_then(|(engine, judgement)| engine.escalation(&self.request(), judgement)))
        .ok_or_else(Fault::internal)
    }

    async fn ask(&self, call: Escalation) -> Result<Ticket, Fault> {
        let ticket = Box::pin(self.sidecar.approvals.ask(&call)).await?;
        self.sidecar.metrics.approvals.inc_by(ticket.is_new.into());
        Ok(ticket)
    }
}
