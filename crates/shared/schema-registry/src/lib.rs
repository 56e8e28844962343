//! Fetching the text of a schema, and of those that it refers to, from a Confluent-style registry.
//!
//! The one judgement made here is whose fault a failure is. Only the registry's own word that it lacks a schema is
//! [held against the event](Unfetched::Unusable). Anything else may pass, so the sink must wait.

mod keys;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tailrace_core::settings::Settings;
use tailrace_core::{Error, ErrorKind, RealHost, printable};
use tailrace_http_client::{Client, Cluster, HeaderMap, Method, Request, StatusCode, header};

/// The most schemas that one may refer to, directly or not, and the most bytes in all of them.
const REFERENCES_MAX: usize = 200;
const BYTES_MAX: usize = 16 << 20;
/// The registry's codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];

/// A registry, and how to log in to it.
#[derive(Clone)]
pub struct Registry(Cluster);

/// A schema as it was registered.
#[derive(Debug)]
pub struct Registered {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub kind: String,
    /// Its text.
    pub text: String,
    /// The names and texts of the schemas that it refers to. Each follows those that it refers to itself.
    pub references: Vec<(String, String)>,
}

/// Why there is no schema.
#[derive(Debug, Clone)]
pub enum Unfetched {
    /// Asking again would not help. The text completes "the schema ".
    Unusable(String),
    /// The registry is down, or refuses us.
    Unavailable(Error),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Registry {
    /// Declares and reads the keys under `schemaRegistry.`. There is no registry if none of them is set.
    pub fn declare(settings: &mut Settings) -> Option<Self> {
        keys::within(settings, "schemaRegistry.", |settings| Self(Cluster::declare(settings, &[], 8081)))
    }

    /// The schema with this id.
    pub fn fetch(&self, id: u32) -> Result<Registered, Unfetched> {
        let fetch = || {
            let client = self.0.open(&RealHost::default()).map_err(unavailable)?;
            let mut fetch = Fetch { client, begun: Vec::new(), references: Vec::new(), bytes: 0 };
            let answer = fetch.get(format!("/schemas/ids/{id}"))?;
            let answer = answer.ok_or_else(|| Unfetched::Unusable("is not in the registry".to_owned()))?;
            fetch.add_references(&answer)?;
            let kind = answer.schema_type.unwrap_or_else(|| "AVRO".to_owned());
            Ok(Registered { kind, text: answer.schema, references: fetch.references })
        };
        // The client blocks on a runtime, which a thread that is inside another one must not do.
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().name("schema-registry".into()).spawn_scoped(scope, fetch);
            let thread = thread.map_err(|cause| unavailable(ErrorKind::Other.retry(cause)))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

struct Fetch {
    client: Client,
    /// The names of the references that are fetched or being fetched.
    begun: Vec<String>,
    references: Vec<(String, String)>,
    bytes: usize,
}

impl Fetch {
    fn add_references(&mut self, of: &Answer) -> Result<(), Unfetched> {
        for Reference { name, subject, version } in of.references.iter().flatten() {
            if self.begun.contains(name) {
                continue;
            }
            if self.begun.len() == REFERENCES_MAX {
                return Err(Unfetched::Unusable(format!("refers to over {REFERENCES_MAX} others")));
            }
            self.begun.push(name.clone());
            let subject = utf8_percent_encode(subject, NON_ALPHANUMERIC);
            // Events outlive the soft deletion of a schema that they were written with.
            let answer = self.get(format!("/subjects/{subject}/versions/{version}?deleted=true"))?;
            let lacking = || format!("refers to \"{:.100}\", which is not in the registry", printable(name));
            let answer = answer.ok_or_else(|| Unfetched::Unusable(lacking()))?;
            self.add_references(&answer)?;
            self.references.push((name.clone(), answer.schema));
        }
        Ok(())
    }

    /// A schema, unless the registry says that it has none such.
    fn get(&mut self, target: String) -> Result<Option<Answer>, Unfetched> {
        let mut headers = HeaderMap::new();
        let accepted = "application/vnd.schemaregistry.v1+json, application/json";
        headers.insert(header::ACCEPT, header::HeaderValue::from_static(accepted));
        let request = Request { method: Method::GET, target, headers, body: Default::default() };
        let response = self.client.send(&request).map_err(unavailable)?;
        let (status, body, server) = (response.status(), response.body(), &self.client);
        // A proxy, or a wrong path in the URL, gives a 404 without such a code.
        let is_lacking =
            serde_json::from_slice::<Refusal>(body).is_ok_and(|it| NOT_FOUND.contains(&it.error_code));
        let error = match (status, serde_json::from_slice::<Answer>(body)) {
            (StatusCode::OK, Ok(answer)) => {
                self.bytes += body.len();
                if self.bytes > BYTES_MAX {
                    return Err(Unfetched::Unusable(format!("is over {} MiB", BYTES_MAX >> 20)));
                }
                return Ok(Some(answer));
            }
            (StatusCode::NOT_FOUND, _) if is_lacking => return Ok(None),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => ErrorKind::PermissionDenied.retry(
                format!("{server} answered {status}; check schemaRegistry.user and schemaRegistry.password"),
            ),
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                ErrorKind::Server.retry(format!("{server} answered {status}"))
            }
            _ => ErrorKind::Configuration
                .retry(format!("{server} answered {status} and no schema; check schemaRegistry.url")),
        };
        Err(unavailable(error))
    }
}

fn unavailable(error: Error) -> Unfetched {
    Unfetched::Unavailable(error.within("cannot ask the schema registry"))
}
