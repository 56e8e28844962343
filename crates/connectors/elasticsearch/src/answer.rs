//! What the answer to a bulk request means for each document.

use serde::Deserialize;
use tailrace_core::{ErrorKind, Reason, printable};
use tailrace_http_client::StatusCode;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Stored,
    /// The document is at fault, for this reason.
    Bad(Reason),
    /// The server or the index is at fault, for this reason.
    Later(String),
}

#[derive(Default, Deserialize)]
struct Answer {
    #[serde(default)]
    items: Vec<Item>,
    #[serde(default)]
    error: Fault,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Index(Outcome),
    Create(Outcome),
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default)]
    error: Fault,
}

#[derive(Default, Deserialize)]
struct Fault {
    #[serde(default, rename = "type")]
    kind: String,
    reason: Option<String>,
}

/// Faults of the cluster that come with status 400, as those of a document do.
const CLUSTER_KINDS: [&str; 2] = ["index_closed_exception", "validation_exception"];
/// How such faults begin when they have only the catch-all type `illegal_argument_exception`.
const CLUSTER_REASONS: [&str; 4] =
    ["pipeline with id", "no write index", "only write ops", "Validation Failed"];

/// A verdict for each of `count` documents. The error completes a sentence about the server.
pub fn verdicts(status: StatusCode, body: &[u8], count: usize) -> Result<Vec<Verdict>, String> {
    let answer: Answer = serde_json::from_slice(body).unwrap_or_default();
    match status.as_u16() {
        200 if answer.items.len() == count => Ok(answer.items.into_iter().map(verdict).collect()),
        200 => Err("did not answer as the bulk API does; check url".into()),
        413 => {
            let reason = ErrorKind::TooLarge.reason("the document is larger than the server takes (413)");
            Ok(vec![Verdict::Bad(reason); count])
        }
        429 | 502..=504 => Ok(vec![Verdict::Later(format!("{status} {}", answer.error.explained())); count]),
        401 | 403 => Err(format!("answered {status}; check the login, and its right to write")),
        _ => Err(format!("answered {status} {}", printable(answer.error.kind))),
    }
}

fn verdict(item: Item) -> Verdict {
    let is_create = matches!(item, Item::Create(_));
    let (Item::Index(Outcome { status, error }) | Item::Create(Outcome { status, error })) = item;
    match status {
        200..=299 => Verdict::Stored,
        409 if is_create => Verdict::Stored,
        400 | 413 if !error.is_the_clusters() => Verdict::Bad(error.without_values()),
        500 if error.kind == "fail_processor_exception" => Verdict::Bad(error.without_values()),
        // The reason for a 500 may quote the document.
        500 => Verdict::Later(format!("500 {}", printable(error.kind))),
        _ => Verdict::Later(format!("{status} {}", error.explained())),
    }
}

impl Fault {
    fn is_the_clusters(&self) -> bool {
        let reason = self.reason.as_deref().unwrap_or_default();
        CLUSTER_KINDS.contains(&&*self.kind) || CLUSTER_REASONS.iter().any(|start| reason.starts_with(start))
    }

    /// A shard that is down or busy describes the request, with the document if it has only one.
    fn explained(&self) -> String {
        let reason = self.reason.as_deref().and_then(|reason| reason.split("containing [").next());
        let reason = reason.unwrap_or_default();
        printable(format!("{} {reason:.300}", self.kind).trim_end())
    }

    /// The server's reason quotes the value, so only the field's name is taken from it.
    fn without_values(&self) -> Reason {
        let field =
            self.reason.as_deref().and_then(|reason| reason.split_once("parse field [")?.1.split_once(']'));
        let place = field.map(|(name, _)| format!(" in field \"{name:.100}\"")).unwrap_or_default();
        printable(format!("the server refused the document with {}{place}", self.kind)).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_documents_own_fault_makes_a_dead_letter() {
        let verdict = |action: &str, status: u16, kind: &str, reason: &str| {
            let body = serde_json::json!({"items": [{action: {"status": status, "error": {"type": kind, "reason": reason}}}]});
            verdicts(StatusCode::OK, body.to_string().as_bytes(), 1).unwrap().remove(0)
        };
        assert_eq!(verdict("create", 409, "version_conflict_engine_exception", ""), Verdict::Stored);
        assert_eq!(
            verdict("index", 400, "mapper_parsing_exception", "failed to parse field [n], value: 'hunter2'"),
            Verdict::Bad(
                "the server refused the document with mapper_parsing_exception in field \"n\"".into()
            )
        );
        for (status, kind, reason) in [
            (429, "es_rejected_execution_exception", ""),
            (503, "unavailable_shards_exception", "[BulkShardRequest containing [index {source[hunter2]}]]"),
            (403, "security_exception", ""),
            (404, "index_not_found_exception", ""),
            (400, "index_closed_exception", ""),
            (400, "illegal_argument_exception", "pipeline with id [p] does not exist"),
        ] {
            let verdict = verdict("index", status, kind, reason);
            assert!(matches!(&verdict, Verdict::Later(why) if !why.contains("hunter2")), "{verdict:?}");
        }
    }

    #[test]
    fn an_answer_must_account_for_every_document() {
        assert!(verdicts(StatusCode::OK, br#"{"items":[{"index":{"status":201}}]}"#, 2).is_err());
        assert!(verdicts(StatusCode::OK, b"<html>", 1).is_err());
        assert!(matches!(verdicts(StatusCode::TOO_MANY_REQUESTS, b"", 1).unwrap()[..], [Verdict::Later(_)]));
    }
}
