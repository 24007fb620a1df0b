//! Sends a cleared request to its server and passes the reply back.

use callward_engine::Judgement;
use callward_engine::audit::Attempt;
use callward_engine::contract::{Effects, USER_TOKEN};
use callward_engine::labels::Decision;
use callward_engine::normalize::wants_upgrade;
use http::header::{CONTENT_TYPE, IF_RANGE, RANGE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use uuid::Uuid;

use super::effects::Credential;
use super::flight::Flight;
use super::follow::Follower;
use super::listening::Listening;
use super::request_body::Alarm;
use super::standing::{Standing, Subject, join_upgraded};
use super::trip::Trip;
use super::{Cleared, Exchange, Mishap, ReplyBody, ask_for_plain, hop, refusal, refuse};
use crate::contract::{Scrubber, Turn};
use crate::mcp::{Rewriter, Session};

type Followed = (Box<Effects>, Option<Box<Turn>>, Option<Session>);

const STOPPED: &str = "the upload was stopped and denied";

/// What is kept of a request while it is away.
struct Departure {
    flight: Flight,
    stamp: Option<(Decision, Uuid)>,
    /// Present if a contract follows the call to its result.
    followed: Option<Followed>,
    listening: Option<Listening>,
    /// Set for an upload that is checked as it streams.
    watched: Option<(Alarm, Box<Attempt>)>,
    upgrade: Option<OnUpgrade>,
    may_last: bool,
    standing: Standing,
}

impl Departure {
    async fn await_reply(mut self: Box<Self>, trip: Box<Trip>) -> Response<ReplyBody> {
        let sidecar = self.standing.sidecar.clone();
        let decision = self.stamp.map_or_else(Uuid::now_v7, |(_, id)| id);
        let mut flight = None;
        let mut response = if let Some((effects, turn, session)) = self.followed {
            let follower = Follower::new(&sidecar, effects, decision, turn, self.flight);
            follower.follow(trip, self.listening, session).await
        } else {
            self.listening.iter().for_each(Listening::expect_all);
            let replied = trip.make(&mut self.flight).await.map_err(Mishap::from);
            let response = replied.unwrap_or_else(|mishap| {
                let is_stopped = self.watched.as_ref().is_some_and(|(it, _)| it.get().is_some());
                self.flight.end(Err(if is_stopped { STOPPED.into() } else { mishap.to_string() }));
                mishap.problem(decision)
            });
            flight = Some(self.flight);
            response
        };
        if let Some((alarm, attempt)) = self.watched
            && let Some(fault) = alarm.get()
        {
            drop((flight, response));
            return refuse(sidecar, *attempt, fault.clone()).await;
        }
        let is_switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if let Some((agent, flight)) = self.upgrade.zip(flight.take_if(|_| is_switched)) {
            let server = hyper::upgrade::on(&mut response);
            sidecar.tasks.spawn(join_upgraded(agent, server, self.standing.lost(true), flight));
        } else {
            self.standing.watch(&mut response, self.may_last);
            flight.into_iter().for_each(|flight| response.body_mut().report_to(flight));
            hop::clean_reply(response.headers_mut());
        }
        *response.version_mut() = Version::default();
        refusal::stamp(&mut response, self.stamp);
        response
    }
}

impl Exchange {
    pub(super) fn forward(
        mut self: Box<Self>,
        cleared: Cleared,
    ) -> impl Future<Output = Response<ReplyBody>> {
        let (stamp, is_harmless) = (cleared.stamp(), cleared.is_harmless());
        let flight = Flight::start(self.sidecar.clone(), cleared.ids());
        let (engine, mut judgement) = cleared.into_parts();
        let upgrade = wants_upgrade(&self.head).then(|| self.head.extensions.remove()).flatten();
        let may_upgrade = upgrade.is_some();
        let may_last = self.head.method == Method::GET || may_upgrade || self.body.streams();
        let subject = Subject::of(&self.head, judgement.as_deref());
        let mut effects = judgement.as_mut().and_then(|judgement| judgement.effects.take());
        let listening = judgement.as_ref().and_then(|it| self.listen(it, effects.as_deref()));
        let rewriter = judgement.as_ref().and_then(|it| self.rewriter(it, listening.as_ref()));
        let scrubber = effects.as_mut().and_then(|effects| self.take_effect(effects));

        let Self { sidecar, mut head, origin, body, passage, session, turn, .. } = *self;
        let body = body.into_body(&mut head, judgement.is_some() && engine.enforces());
        // The judgement holds a copy of the arguments, which a slow server must not keep in memory.
        let server = judgement.as_mut().and_then(|judgement| judgement.server.take());
        let watched = body.alarm().zip(judgement).map(|(alarm, it)| (alarm, Box::new(it.attempt)));
        let target = sidecar.aim(&mut head, &origin, server.as_deref(), passage.as_deref());
        let request = Box::new(Request::from_parts(head, body));
        let is_approved = matches!(stamp, Some((Decision::Escalate, _)));
        let standing =
            Standing { sidecar: sidecar.clone(), engine, origin, passage, subject, is_approved };
        let trip = Box::new(Trip {
            sidecar,
            server,
            target,
            request,
            may_upgrade,
            is_harmless,
            scrubber,
            rewriter,
        });
        let followed =
            effects.filter(|it| it.follows_result() && !may_upgrade).map(|it| (it, turn, session));
        Box::new(Departure {
            flight,
            stamp,
            followed,
            listening,
            watched,
            upgrade,
            may_last,
            standing,
        })
        .await_reply(trip)
    }

    fn rewriter(
        &mut self,
        judgement: &Judgement,
        listening: Option<&Listening>,
    ) -> Option<Box<Rewriter>> {
        let channel = listening.map(|listening| listening.channel.clone());
        let prepare = || Rewriter::prepare(&self.sidecar, judgement, &self.request(), channel);
        (!self.is_own).then(prepare).flatten().inspect(|_| ask_for_plain(&mut self.head.headers))
    }

    /// Puts in the bound values and the credential. Gives what keeps the latter out of the reply.
    fn take_effect(&mut self, effects: &mut Effects) -> Option<Scrubber> {
        let head = &mut self.head;
        head.headers.remove(USER_TOKEN);
        if let Some((body, media_type)) = effects.body.take() {
            self.body.replace(head, body.into());
            head.headers.extend(media_type.map(|it| (CONTENT_TYPE, HeaderValue::from_static(it))));
        }
        if let Some(Credential(name, value)) = head.extensions.remove() {
            head.headers.insert(name, value);
        }
        // Of a part of a result, there is no telling what it shows.
        if !effects.shapes.is_empty() || !effects.guarded.is_empty() {
            head.headers.remove(RANGE);
            head.headers.remove(IF_RANGE);
        }
        if effects.reads_result() || !effects.guarded.is_empty() {
            ask_for_plain(&mut head.headers);
        }
        Scrubber::new(&self.sidecar, std::mem::take(&mut effects.guarded))
    }
}
