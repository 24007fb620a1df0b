//! Makes a request's ids known before it leaves, so that their answers are recognised when they come.

use callward_engine::Judgement;
use callward_engine::contract::{Effects, session_of};
use callward_engine::normalize::Json;

use super::follow::Follower;
use super::follow_mcp::McpCall;
use super::trip::Trip;
use super::{Exchange, Reply};
use crate::mcp::{Channel, Session};

pub(super) struct Listening {
    pub channel: Channel,
    ids: Vec<Json>,
    is_resumable: bool,
}

impl Listening {
    pub fn expect_all(&self) {
        self.ids.iter().for_each(|id| drop(self.channel.expect(id, None, false)));
    }
}

impl Exchange {
    /// Absent unless the answers to this request have to be known when they come.
    pub(super) fn listen(
        &self,
        judgement: &Judgement,
        effects: Option<&Effects>,
    ) -> Option<Listening> {
        let (effects, server, messages) =
            (effects?, judgement.server.as_ref()?, judgement.messages.as_ref()?);
        let session = session_of(&self.request());
        let is_needed = effects.follows_result() || effects.watches_answers && !session.is_empty();
        let channel = || {
            if session.is_empty() {
                Channel::of_one_exchange()
            } else {
                self.sidecar.awaited.channel(server, session)
            }
        };
        (is_needed && !self.is_own).then(|| Listening {
            channel: channel(),
            ids: messages.all.iter().filter_map(|message| message.id.clone()).collect(),
            is_resumable: !session.is_empty(),
        })
    }
}

impl Follower {
    /// Boxed, so that calls without a contract do not carry its size.
    pub fn follow(
        self,
        trip: Box<Trip>,
        listening: Option<Listening>,
        session: Option<Session>,
    ) -> Reply {
        match listening {
            Some(Listening { channel, ref ids, is_resumable }) if let [id] = ids.as_slice() => {
                let effects = Some((&self.effects, self.decision));
                let answer = channel.expect(id, effects, self.has_work_left());
                // A slice would keep the whole request for as long as the call lasts.
                let id = Json::parse(id.text().as_bytes(), 1).unwrap_or_else(|_| id.clone());
                Box::pin(
                    self.follow_mcp(trip, McpCall { id, channel, answer, session, is_resumable }),
                )
            }
            listening => {
                listening.iter().for_each(Listening::expect_all);
                Box::pin(self.follow_rest(trip))
            }
        }
    }
}
