//! Writes the content of a notice. Text for people contains only names from the policy and a link. It never includes
//! what an agent or a tool wrote, because a chat or mail client could turn such text into a mention or a link.

use serde_json::{Value, json};
use trainstop_core::model::notice::{Notice, NoticeTopic};
use trainstop_core::{Action, Risk, Timestamp};

/// The content of one notice, in the forms that email, Slack and webhooks need.
pub(crate) struct NoticeContent {
    pub id: String,
    pub subject: String,
    pub text: String,
    pub link: String,
    /// The JSON body that is sent to a webhook.
    pub payload: Value,
}

impl NoticeContent {
    pub fn new(notice: &Notice, action: &Action, base_url: &str, now: Timestamp) -> Self {
        let (call, link) = (&action.call, crate::view::action_url(base_url, action.id()));
        let (tool, agent, environment) = (call.public_tool_name(), &call.run.agent, &call.environment);
        let expires_at = action.approval.as_ref().map(|approval| approval.expires_at);
        let (subject, text) = match notice.topic {
            NoticeTopic::Waiting | NoticeTopic::Reminder => {
                let weight = if call.risk == Some(Risk::Critical) { " It is a critical action." } else { "" };
                let until = expires_at.map(|at| at.to_string()).unwrap_or_default();
                let until = until.get(..16).unwrap_or_default().replace('T', " at ");
                let asks = format!("{agent} asks to run {tool} in {environment}.{weight}");
                if notice.topic == NoticeTopic::Waiting {
                    (format!("Approval needed: {tool}"), format!("{asks} The request expires on {until} UTC."))
                } else {
                    let left = time_left(expires_at.map_or(0, |at| at.seconds_since(now)));
                    (
                        format!("Reminder: approval needed for {tool}"),
                        format!("{asks} The request is still waiting, and expires in {left}, on {until} UTC."),
                    )
                }
            }
            NoticeTopic::Unknown => (
                format!("Outcome in doubt: {tool}"),
                format!(
                    "A call of {tool} by {agent} in {environment} may or may not have taken effect. \
                     Check the real system, then record what happened."
                ),
            ),
            NoticeTopic::Contradicted => (
                format!("Outcome corrected: {tool}"),
                format!(
                    "The late answer to a call of {tool} in {environment} says the opposite of how it was resolved."
                ),
            ),
            NoticeTopic::Decided => Default::default(),
        };
        // A reminder repeats the request under its first type, so that every receiver already knows what to do with it.
        let is_reminder = notice.topic == NoticeTopic::Reminder;
        let topic = if is_reminder { NoticeTopic::Waiting } else { notice.topic };
        let data = json!({
            "id": call.id, "action_id": call.action_id.as_ref().filter(|_| notice.topic == NoticeTopic::Decided), "run_id": call.run.id,
            "tool": tool, "risk": call.risk, "environment": environment, "requester": agent, "tenant": call.run.tenant,
            "status": notice.status, "reason": notice.reason, "superseded_by": action.superseded_by, "show": call.shown, "url": link,
            "expires_at": expires_at.filter(|_| notice.status.is_pending()).map(|at| at.to_string()),
            "reminder": is_reminder,
        });
        let payload = json!({ "type": topic, "timestamp": notice.at.to_string(), "data": data });
        Self { id: notice.id(), subject, text, link, payload }
    }
}

/// Writes a length of time in the largest unit of which it has at least two. It rounds down, so that nobody is promised
/// more time than they have.
fn time_left(seconds: u32) -> String {
    match seconds {
        0..60 => "less than a minute".to_owned(),
        60..120 => "1 minute".to_owned(),
        120..7200 => format!("{} minutes", seconds / 60),
        7200..172_800 => format!("{} hours", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}
