//! Tells people about pending approvals. It works from the stored objects, so no call ever waits for
//! it, and a new leader carries on where the last one stopped.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use callward_engine::approval::{Entry, Phase};
use http::Request;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use ring::hmac;
use serde_json::{Value, json};

use super::ledger::Stored;
use super::{api, patch_status};
use crate::Operator;
use crate::courier::Courier;

const PAUSE: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
/// Slack refuses a longer text block.
const LONGEST_SLACK_TEXT: usize = 2900;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    Slack,
    Webhook,
}

impl Channel {
    pub const ALL: [Self; 2] = [Self::Slack, Self::Webhook];

    pub fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Webhook => "webhook",
        }
    }
}

pub struct Notifier<'a> {
    operator: &'a Operator,
    /// Both channels write one list in the status.
    marking: tokio::sync::Mutex<()>,
}

impl<'a> Notifier<'a> {
    pub fn new(operator: &'a Operator) -> Self {
        Self { operator, marking: Default::default() }
    }

    pub async fn run(self) {
        futures::future::join_all(Channel::ALL.map(|channel| self.serve(channel))).await;
    }

    /// Read each time, so that a rotated Secret takes effect.
    fn setting(&self, name: &str) -> Option<String> {
        let path = self.operator.settings.notifications_dir.as_ref()?.join(name);
        Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
            .filter(|value| !value.is_empty())
    }

    async fn serve(&self, channel: Channel) {
        let mut failures: HashMap<String, (u32, Instant)> = HashMap::new();
        loop {
            tokio::time::sleep(PAUSE).await;
            let Some(url) = self.setting(&format!("{}Url", channel.name())) else { continue };
            let mut due = self.operator.ledger.all();
            due.retain(|stored| {
                stored.entry.phase(Timestamp::now()) == Phase::Pending
                    && !stored.status.notified.iter().any(|name| name == channel.name())
            });
            failures.retain(|uid, _| due.iter().any(|stored| stored.uid == *uid));
            due.retain(|stored| {
                failures.get(&stored.uid).is_none_or(|(_, retry_at)| *retry_at <= Instant::now())
            });
            for stored in due {
                let sent = self.send(channel, &url, &stored).await.context("the request failed");
                self.operator.metrics.notifications(channel, sent.is_ok()).inc();
                if let Err(error) = async {
                    sent?;
                    self.mark(channel, &stored).await
                }
                .await
                {
                    tracing::warn!(
                        "will retry telling {} of {}: {error:#}",
                        channel.name(),
                        stored.entry.name
                    );
                    let count = failures.get(&stored.uid).map_or(0, |(count, _)| count + 1);
                    let wait = SLOWEST_RETRY.min(Duration::from_secs(1 << count.min(8)));
                    failures.insert(stored.uid.clone(), (count, Instant::now() + wait));
                    // The others would most likely fail too, and a rate limit asks for a pause.
                    break;
                }
            }
        }
    }

    /// No error names the URL, which is a secret.
    async fn send(&self, channel: Channel, url: &str, stored: &Stored) -> anyhow::Result<()> {
        let mut request = Request::post(url).header(CONTENT_TYPE, "application/json");
        let body = match channel {
            Channel::Slack => slack_message(&stored.entry).to_string(),
            Channel::Webhook => json!({"type": "approval.requested", "timestamp": stored.entry.spec.asked_at, "data": stored.entry}).to_string(),
        };
        if channel == Channel::Webhook {
            let key = self
                .setting("signingKey")
                .context("the Secret has a webhookUrl but no signingKey")?;
            let now = Timestamp::now().as_second();
            let signature = sign(&key, &stored.uid, now, &body)?;
            request = request
                .header("webhook-id", &stored.uid)
                .header("webhook-timestamp", now)
                .header("webhook-signature", signature);
        }
        Courier::new()?.post(request, body).await
    }

    async fn mark(&self, channel: Channel, Stored { entry, .. }: &Stored) -> anyhow::Result<()> {
        let _turn = self.marking.lock().await;
        let api = api(self.operator, &entry.namespace);
        let mut notified = api.get(&entry.name).await?.status.unwrap_or_default().notified;
        notified.push(channel.name().into());
        Ok(patch_status(self.operator, entry, json!({"status": {"notified": notified}})).await?)
    }
}

/// As Standard Webhooks lays down, so that its libraries can verify it.
fn sign(key: &str, id: &str, timestamp: i64, body: &str) -> anyhow::Result<String> {
    let key = match key.strip_prefix("whsec_") {
        Some(encoded) => {
            BASE64_STANDARD.decode(encoded).ok().context("signingKey is not base64 after whsec_")?
        }
        None => key.into(),
    };
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, &key),
        format!("{id}.{timestamp}.{body}").as_bytes(),
    );
    Ok(format!("v1,{}", BASE64_STANDARD.encode(tag)))
}

/// Everything that an agent can influence is in `plain_text` blocks, which Slack does not format.
fn slack_message(Entry { name, namespace, spec, .. }: &Entry) -> Value {
    let plain = |text: String| {
        let text = callward_engine::text::visible(&text).to_string();
        let mut text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        if text.len() > LONGEST_SLACK_TEXT {
            text.truncate(text.floor_char_boundary(LONGEST_SLACK_TEXT));
            text.push_str("… [cut]");
        }
        json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})
    };
    let call = &spec.call;
    json!({
        "text": format!("An agent in {namespace} is waiting for approval."),
        "unfurl_links": false,
        "blocks": [
            plain(format!("{} in {namespace} wants to call {} on {} ({}, score {}).", spec.agent.workload, call.tool, call.server, call.environment, call.score)),
            plain(call.explanation.clone()),
            plain(format!("{} {} {}", call.request, call.query, call.arguments)),
            {"type": "section", "text": {"type": "mrkdwn", "text": format!("`callward approvals show -n {namespace} {name}`")}},
        ],
    })
}
