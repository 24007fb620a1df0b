//! Sends the sidecar's own requests: a precondition's read, or a listing for a pin. Each is judged,
//! recorded and forwarded like one of the agent's, and the agent sees nothing of the reply.

use std::sync::Arc;

use bytes::Bytes;
use callward_engine::compile::Server;
use callward_engine::contract::{Probe, Shape, result_of, session_of};
use callward_engine::events::{Piece, Splitter};
use callward_engine::needs::Reading;
use callward_engine::normalize::mcp::response_id;
use callward_engine::normalize::{Json, MediaType};
use futures::TryStreamExt;
use http::Response;
use http_body_util::BodyExt;
use jiff::Timestamp;
use tokio::time::timeout;
use uuid::Uuid;

use super::intake::Intake;
use super::{Cleared, Exchange, Gathered, ReplyBody, decoded};

const LARGEST_RESULT: usize = 1024 * 1024;
const MOST_PAGES: usize = 100;

/// What is known of a probe, however far it got.
#[derive(Default)]
struct Trace {
    decision: Option<Uuid>,
    server: Option<Arc<Server>>,
    shapes: Vec<Arc<Shape>>,
}

impl Exchange {
    pub(super) async fn read(&self, probe: &Probe) -> Reading {
        let mut trace = Trace::default();
        let answer = timeout(probe.timeout, self.send(probe, LARGEST_RESULT, &mut trace)).await;
        let result = answer.unwrap_or_else(|_| Err("it took too long".into())).and_then(|answer| {
            let depth = self.sidecar.limits.json_depth;
            match &probe.id {
                Some(_) => result_of(&answer, depth)
                    .ok_or_else(|| "its result is an error, or has no text".into()),
                None => Json::parse(&answer, depth).map_err(|_| "its result is not JSON".into()),
            }
        });
        let result = result.and_then(|result| {
            let shaped =
                trace.shapes.iter().try_fold(result, |result, shape| shape.reading(&result));
            shaped.ok_or_else(|| "its result could not be shaped".into())
        });
        Reading { probe: probe.key, decision: trace.decision, result }
    }

    /// Notes each definition in the ledger. What cannot be listed stays unknown, and is denied.
    pub(super) async fn list_tools(&self, mut probe: Probe) {
        let (limits, patience, now) = (&self.sidecar.limits, probe.timeout, Timestamp::now());
        let pages = async {
            for _ in 0..MOST_PAGES {
                let mut trace = Trace::default();
                let page = self.send(&probe, limits.event_bytes, &mut trace).await.ok()?;
                let page = Json::parse(&page, limits.json_depth).ok()?.get("result")?;
                let (engine, server) = (self.sidecar.engine(), trace.server?);
                for tool in page.get("tools")?.items() {
                    engine.note_definition(
                        &server,
                        &tool,
                        &mut self.sidecar.contracts.ledger.lock(),
                        now,
                    );
                }
                probe.turn_to(&page.get("nextCursor").filter(|cursor| !cursor.is_null())?);
            }
            Some(())
        };
        let _ = timeout(patience, pages).await;
    }

    /// The reply's body, or for MCP the answer.
    async fn send(&self, probe: &Probe, limit: usize, trace: &mut Trace) -> Result<Bytes, String> {
        let (sidecar, engine) = (&self.sidecar, self.sidecar.engine());
        let mut exchange = Box::new(Self {
            sidecar: sidecar.clone(),
            head: probe.head.clone(),
            origin: self.origin.clone(),
            body: Intake::whole(
                probe.body.as_ref().map(|body| body.text().to_owned()).unwrap_or_default().into(),
            ),
            passage: None,
            session: self.session.clone(),
            turn: None,
            is_own: true,
        });
        let judged = engine.judge(&exchange.request(), Timestamp::now());
        let mut judgement = Box::new(judged.map_err(|_| "it could not be judged")?);
        if let Some(objection) = probe.objection(&judgement) {
            return Err(objection.into());
        }
        let shapes = judgement
            .effects
            .as_mut()
            .map(|effects| effects.keep_request_only())
            .unwrap_or_default();
        exchange.equip(&mut judgement);
        engine.charge(&mut judgement, true, &mut sidecar.contracts.ledger.lock(), Timestamp::now());
        sidecar.record(&engine, &mut judgement).await;
        *trace = Trace {
            shapes,
            decision: judgement.decided.first().map(|it| it.id),
            server: judgement.server.clone(),
        };
        let cleared =
            Cleared::by(engine, judgement).map_err(|_| "it is not allowed without approval")?;

        let on_stream = probe.id.as_ref().zip(self.session.as_ref()).map(|(id, session)| {
            let channel = sidecar.awaited.channel(&session.server, session_of(&exchange.request()));
            let answer = channel.expect(id, None, true);
            channel.swallow(id);
            answer
        });
        let reply = exchange.forward(cleared).await;
        if !reply.status().is_success() {
            return Err(format!("it got the status {}", reply.status().as_u16()));
        }
        let answer = match on_stream {
            Some(answer) => {
                let _ = reply.into_body().gather(sidecar, limit).await;
                answer
                    .await
                    .ok()
                    .map(|answer| Bytes::from(answer.raw))
                    .filter(|it| it.len() <= limit)
            }
            None => self.answer_in(reply, probe.id.as_ref(), limit).await,
        };
        answer.ok_or_else(|| format!("its reply broke off or is over {limit} bytes"))
    }

    async fn answer_in(
        &self,
        reply: Response<ReplyBody>,
        id: Option<&Json>,
        limit: usize,
    ) -> Option<Bytes> {
        let is_stream = MediaType::of(reply.headers()) == MediaType::EventStream;
        let body = decoded(reply, limit)?.into_body();
        let Some(id) = id.filter(|_| is_stream) else {
            let Gathered::Whole(whole) = body.gather(&self.sidecar, limit).await.ok()? else {
                return None;
            };
            return Some(whole.bytes);
        };
        let (mut pieces, mut splitter) = (body.into_data_stream(), Splitter::new(limit));
        loop {
            for piece in splitter.push(&pieces.try_next().await.ok()??) {
                match piece {
                    Piece::Event(event) if response_id(&event.data()) == Ok(Some(id.text())) => {
                        return Some(event.data().into_owned().into());
                    }
                    Piece::Oversized(_) => return None,
                    _ => {}
                }
            }
        }
    }
}
