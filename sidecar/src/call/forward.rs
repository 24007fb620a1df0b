//! Sends a cleared request to its server and passes the reply back.

use callward_engine::Judgement;
use callward_engine::contract::{Effects, USER_TOKEN, session_of};
use callward_engine::labels::Decision;
use callward_engine::normalize::{Json, MediaType, wants_upgrade};
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, IF_RANGE, RANGE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Body;
use hyper::upgrade::OnUpgrade;
use uuid::Uuid;

use super::effects::Credential;
use super::flight::Flight;
use super::follow::Follower;
use super::follow_mcp::McpCall;
use super::standing::{Standing, Subject, join_upgraded};
use super::trip::Trip;
use super::{Cleared, Exchange, Mishap, ReplyBody, hop, refusal, refuse};
use crate::Sidecar;
use crate::contract::Scrubber;
use crate::mcp::{Channel, Rewriter, Session};

impl Exchange {
    pub(super) async fn forward(mut self, cleared: Cleared) -> Response<ReplyBody> {
        let (stamp, is_harmless) = (cleared.stamp(), cleared.is_harmless());
        let mut flight = Flight::start(self.sidecar.clone(), cleared.ids());
        let (engine, mut judgement) = cleared.into_parts();
        let upgrade =
            wants_upgrade(&self.head).then(|| self.head.extensions.remove::<OnUpgrade>()).flatten();
        let may_last = self.head.method == Method::GET || upgrade.is_some() || self.body.streams();
        let subject = Subject::of(&self.head, judgement.as_ref());
        let mut effects = judgement.as_mut().and_then(|judgement| judgement.effects.take());
        let listening = judgement.as_ref().and_then(|it| self.listen(it, effects.as_deref()));
        let rewriter =
            judgement.as_ref().filter(|it| it.is_mcp && !self.is_own).and_then(|judgement| {
                let (session, channel) =
                    (session_of(&self.request()), listening.as_ref().map(|it| it.channel));
                Rewriter::prepare(
                    &self.sidecar,
                    judgement,
                    &self.origin,
                    &self.head,
                    session,
                    channel,
                )
            });
        let scrubber = effects.as_mut().and_then(|effects| self.take_effect(effects));
        if rewriter.is_some() {
            ask_for_plain(&mut self.head);
        }
        let Self { sidecar, mut head, origin, body, passage, session, turn, .. } = self;
        let body = body.into_body(&mut head, judgement.is_some() && engine.enforces());
        // The judgement holds a copy of the arguments, which a slow server must not keep in memory.
        let (server, watched) = judgement
            .map(|judgement| {
                (judgement.server, body.alarm().map(|alarm| (alarm, judgement.attempt)))
            })
            .unwrap_or_default();
        let target = sidecar.aim(&mut head, &origin, server.as_deref(), passage.as_ref());
        let (request, may_upgrade) = (Request::from_parts(head, body), upgrade.is_some());
        let trip = Trip {
            sidecar: sidecar.clone(),
            server,
            target,
            request,
            may_upgrade,
            is_harmless,
            scrubber,
            rewriter,
        };

        let (mut response, flight) = match effects.filter(|it| it.follows_result() && !may_upgrade)
        {
            Some(effects) => {
                let follower = Follower::new(
                    &sidecar,
                    effects,
                    stamp.map_or_else(Uuid::now_v7, |(_, id)| id),
                    turn,
                    flight,
                );
                (Box::pin(follower.follow(trip, listening, session)).await, None)
            }
            None => {
                listening.iter().for_each(|listening| listening.expect_all(&sidecar));
                let replied = trip.make(&mut flight).await.map_err(Mishap::from);
                let response = replied.unwrap_or_else(|mishap| {
                    let is_stopped =
                        watched.as_ref().is_some_and(|(alarm, _)| alarm.get().is_some());
                    flight.end(Err(if is_stopped {
                        "the upload was stopped and denied".into()
                    } else {
                        mishap.to_string()
                    }));
                    mishap.problem(stamp.unzip().1.unwrap_or_default())
                });
                (response, Some(flight))
            }
        };
        if let Some((alarm, attempt)) = watched
            && let Some(fault) = alarm.get()
        {
            drop(flight);
            return Box::pin(refuse(&sidecar, attempt, fault)).await;
        }

        let is_approved = matches!(stamp, Some((Decision::Escalate, _)));
        let standing =
            Standing { sidecar: &sidecar, engine, origin, passage, subject, is_approved };
        match (upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS), flight) {
            (Some(agent), Some(flight)) => {
                let server = hyper::upgrade::on(&mut response);
                sidecar.tasks.spawn(join_upgraded(agent, server, standing.lost(true), flight));
            }
            (_, flight) => {
                hop::clean_reply(response.headers_mut());
                if response.body().size_hint().exact().is_none() {
                    let is_endless =
                        may_last && MediaType::of(response.headers()) == MediaType::EventStream;
                    response.body_mut().cut_off_when(standing.lost(is_endless));
                }
                flight.into_iter().for_each(|flight| response.body_mut().report_to(flight));
            }
        }
        *response.version_mut() = Version::default();
        refusal::stamp(&mut response, stamp);
        response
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
            ask_for_plain(head);
        }
        Scrubber::new(&self.sidecar, std::mem::take(&mut effects.guarded))
    }

    /// Absent unless the answers to this request have to be known when they come.
    fn listen(&self, judgement: &Judgement, effects: Option<&Effects>) -> Option<Listening> {
        let (effects, server, messages) =
            (effects?, judgement.server.as_ref()?, judgement.messages.as_ref()?);
        let session = session_of(&self.request());
        let is_needed = effects.follows_result() || effects.watches_answers && !session.is_empty();
        let channel = || {
            if session.is_empty() {
                Channel::new(server, Uuid::now_v7().as_bytes())
            } else {
                Channel::new(server, session)
            }
        };
        (is_needed && !self.is_own).then(|| Listening {
            channel: channel(),
            ids: messages.all.iter().filter_map(|message| message.id.clone()).collect(),
            is_resumable: !session.is_empty(),
        })
    }
}

struct Listening {
    channel: Channel,
    ids: Vec<Json>,
    is_resumable: bool,
}

impl Listening {
    fn expect_all(&self, sidecar: &Sidecar) {
        self.ids.iter().for_each(|id| drop(sidecar.awaited.expect(self.channel, id, None)));
    }
}

impl Follower {
    async fn follow(
        self,
        trip: Trip,
        listening: Option<Listening>,
        session: Option<Session>,
    ) -> Response<ReplyBody> {
        match listening {
            Some(Listening { channel, ref ids, is_resumable }) if let [id] = ids.as_slice() => {
                let answer =
                    self.sidecar.awaited.expect(channel, id, Some((&self.effects, self.decision)));
                // A slice would keep the whole request for as long as the call lasts.
                let id = Json::parse(id.text().as_bytes(), 1).unwrap_or_else(|_| id.clone());
                self.follow_mcp(trip, McpCall { id, channel, answer, session, is_resumable }).await
            }
            listening => {
                listening.iter().for_each(|listening| listening.expect_all(&self.sidecar));
                self.follow_rest(trip).await
            }
        }
    }
}

fn ask_for_plain(head: &mut Parts) {
    head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}
