//! The answer to `POST /v1/decide`, for a call that may run.

use super::{Cleared, Exchange, ReplyBody, refusal};
use callward_engine::normalize::{Body, Json};
use http::{Response, StatusCode};

impl Exchange {
    pub(super) fn permit(self, cleared: Cleared) -> Response<ReplyBody> {
        let stamp = cleared.stamp();
        let (_, judgement) = cleared.into_parts();
        let judged = judgement
            .iter()
            .flat_map(|it| &it.decided)
            .find_map(|it| it.call.arguments.json().cloned());
        let sent = || match self.body.view() {
            Body::Whole(body) => {
                Json::parse(body, self.sidecar.limits.json_depth).ok()?.get("arguments")
            }
            _ => None,
        };
        let (decision, id) = stamp.unzip();
        let fields =
            Json::of(&serde_json::json!({"decision": decision, "id": id, "arguments": {}}));
        let answer =
            judged.or_else(sent).map_or(fields.clone(), |it| fields.with("arguments", &it));
        let mut reply = refusal::respond(StatusCode::OK, refusal::JSON, answer.text().into());
        refusal::stamp(&mut reply, stamp);
        reply
    }
}
