//! A catalog that speaks Iceberg's REST protocol. The server writes the metadata files.

mod session;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use iceberg::{NamespaceIdent, TableCreation, TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};
pub(crate) use session::Login;
use session::{Reply, Session};
use tailrace_core::{Error, ErrorKind, Result};
use tailrace_storage::{Access, S3Hints};

use crate::metadata::Parsed;
use crate::{Catalog, CommitError, Files, Loaded, TableError};

/// What joins the levels of a namespace in a URL, unless the server names something else.
const SEPARATOR: &str = "\u{1f}";

pub(crate) struct Rest {
    session: Session,
    /// Where the server gives its configuration.
    config: Url,
    /// Up to and including the server's prefix.
    base: Url,
    separator: String,
    properties: Config,
    access: Access,
    /// Tables in the same place share their clients.
    files: Mutex<BTreeMap<S3Hints, Files>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    defaults: HashMap<String, Value>,
    overrides: HashMap<String, Value>,
}

impl Config {
    fn get(&self, name: &str) -> Option<&str> {
        self.overrides.get(name).or(self.defaults.get(name)).and_then(Value::as_str)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Table {
    metadata_location: String,
    metadata: Parsed,
    /// Properties that hold for this table in place of the catalog's.
    #[serde(default)]
    config: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Page {
    next_page_token: Option<String>,
    namespaces: Vec<NamespaceIdent>,
    identifiers: Vec<TableIdent>,
}

impl Rest {
    /// Asks the server where this warehouse's tables are. An empty name leaves the choice to the server.
    pub fn open(
        uri: &Url,
        warehouse: &str,
        login: &Login,
        timeout: Duration,
        access: Access,
    ) -> Result<Self> {
        let session = Session::new(login, below(uri, ["v1", "oauth", "tokens"]), timeout)?;
        let mut url = below(uri, ["v1", "config"]);
        if !warehouse.is_empty() {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let properties: Config = session.send(&url, None).map_err(CommitError::into_cause)?.parse()?;
        let moved =
            properties.overrides.get("uri").and_then(Value::as_str).and_then(|text| Url::parse(text).ok());
        // A server behind a proxy may name its plain address, which must not get our token.
        let uri =
            moved.as_ref().filter(|moved| ["https", uri.scheme()].contains(&moved.scheme())).unwrap_or(uri);
        // The prefix is already encoded, and may have several parts.
        let mut base = below(uri, ["v1"]);
        let prefix = properties.get("prefix").unwrap_or_default().trim_matches('/');
        base.set_path(&format!("{}/{prefix}", base.path()));
        let separator = properties.get("namespace-separator").map(percent_encoding::percent_decode_str);
        let separator = separator.map_or(SEPARATOR.into(), |text| text.decode_utf8_lossy().into_owned());
        Ok(Self { session, config: url, base, separator, properties, access, files: Mutex::default() })
    }

    fn tables_url(&self, namespace: &NamespaceIdent) -> Url {
        below(&self.base, ["namespaces", &namespace.join(&self.separator), "tables"])
    }

    fn table_url(&self, ident: &TableIdent) -> Url {
        below(&self.tables_url(&ident.namespace), [&*ident.name])
    }

    /// Sends a request that is safe to repeat.
    fn ask(&self, url: &Url, body: Option<&Value>) -> Result<Reply> {
        self.session.send(url, body).map_err(CommitError::into_cause)
    }

    fn loaded(&self, ident: &TableIdent, reply: &Reply) -> Result<Loaded> {
        let Table { metadata_location, metadata, config } = reply.parse()?;
        let hints = S3Hints::new(|name| config[name].as_str().or(self.properties.get(name)));
        let mut known = self.files.lock();
        let files = known.entry(hints.clone()).or_insert_with(|| Files::new(self.access.with_hints(hints)));
        Ok(Loaded::new(ident, metadata, metadata_location, files))
    }

    /// Says whether the `cause` of a failure lies with the one table that `reply` is about.
    fn blame(&self, reply: &Reply, cause: Error) -> TableError {
        let is_tables = match reply.status.as_u16() {
            // We cannot read its metadata.
            200 => reply.has("metadata"),
            // A server that refuses our login refuses its configuration too.
            400 | 403 | 409 | 422 => {
                reply.has("error")
                    && self.ask(&self.config, None).is_ok_and(|reply| reply.status.is_success())
            }
            _ => false,
        };
        if is_tables { TableError::Unusable(cause) } else { TableError::Other(cause) }
    }

    fn create_namespace(&self, namespace: &NamespaceIdent) -> Result<(), TableError> {
        for depth in 1..=namespace.len() {
            let body = json!({ "namespace": namespace[..depth], "properties": {} });
            let reply = self.ask(&below(&self.base, ["namespaces"]), Some(&body))?;
            // We may lack the right to make a parent that exists.
            if depth == namespace.len() && !reply.status.is_success() && reply.status != StatusCode::CONFLICT
            {
                let cause = reply.refusal().within(format!("cannot create the namespace {namespace}"));
                return Err(self.blame(&reply, cause));
            }
        }
        Ok(())
    }

    /// Every page of a listing. A namespace that was dropped meanwhile has none.
    fn pages(&self, url: &Url) -> Result<Vec<Page>> {
        let (mut pages, mut next, mut seen) = (Vec::new(), url.clone(), BTreeSet::new());
        loop {
            let reply = self.ask(&next, None)?;
            if reply.is_missing() {
                return Ok(pages);
            }
            let mut page: Page = reply.parse()?;
            let token = page.next_page_token.take().unwrap_or_default();
            pages.push(page);
            // A token that comes again would lead round in a circle.
            if token.is_empty() || !seen.insert(token.clone()) {
                return Ok(pages);
            }
            next = url.clone();
            next.query_pairs_mut().append_pair("pageToken", &token);
        }
    }
}

impl Catalog for Rest {
    fn load(&self, ident: &TableIdent) -> Result<Option<Loaded>, TableError> {
        let reply = self.ask(&self.table_url(ident), None)?;
        if reply.is_missing() {
            return Ok(None);
        }
        self.loaded(ident, &reply).map(Some).map_err(|cause| self.blame(&reply, cause))
    }

    fn create(&self, namespace: &NamespaceIdent, creation: TableCreation) -> Result<Loaded, TableError> {
        let ident = TableIdent::new(namespace.clone(), creation.name.clone());
        let (url, body) = (self.tables_url(namespace), creation_body(creation));
        let mut reply = self.ask(&url, Some(&body))?;
        if reply.status == StatusCode::NOT_FOUND {
            self.create_namespace(namespace)?;
            reply = self.ask(&url, Some(&body))?;
        }
        let created = match reply.status {
            StatusCode::CONFLICT => self.load(&ident)?.ok_or_else(|| reply.refusal()),
            _ => self.loaded(&ident, &reply),
        };
        created.map_err(|cause| self.blame(&reply, cause.within(format!("cannot create {ident}"))))
    }

    fn list(&self) -> Result<Vec<TableIdent>> {
        let (mut tables, mut seen, mut waiting) =
            (BTreeSet::new(), BTreeSet::new(), vec![None::<NamespaceIdent>]);
        while let Some(parent) = waiting.pop() {
            let mut url = below(&self.base, ["namespaces"]);
            if let Some(parent) = &parent {
                url.query_pairs_mut().append_pair("parent", &parent.join(&self.separator));
                tables.extend(
                    self.pages(&self.tables_url(parent))?.into_iter().flat_map(|page| page.identifiers),
                );
            }
            // A server without nested namespaces may ignore the parent.
            let children = self.pages(&url)?.into_iter().flat_map(|page| page.namespaces);
            waiting.extend(children.filter(|child| seen.insert(child.clone())).map(Some));
        }
        Ok(tables.into_iter().collect())
    }

    fn probe(&self, table: &Loaded) -> Result<(), TableError> {
        let same_table = TableRequirement::UuidMatch { uuid: table.metadata.uuid() };
        let body = json!({ "identifier": table.ident, "requirements": [same_table], "updates": [] });
        let reply = self.ask(&self.table_url(&table.ident), Some(&body))?;
        // A server may object to a commit without updates in other ways, which say nothing of our rights.
        if reply.status == StatusCode::FORBIDDEN {
            return Err(self.blame(&reply, reply.refusal()));
        }
        Ok(())
    }

    fn commit(
        &self,
        base: &Loaded,
        mut requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Loaded, CommitError> {
        let same_table = TableRequirement::UuidMatch { uuid: base.metadata.uuid() };
        if !requirements.contains(&same_table) {
            requirements.push(same_table);
        }
        let updates = serde_json::to_value(updates)
            .map_err(|cause| CommitError::Failed(ErrorKind::Configuration.fatal(cause)))?;
        let body = json!({ "identifier": base.ident, "requirements": requirements, "updates": updates });
        let reply = self.session.send(&self.table_url(&base.ident), Some(&body))?;
        match reply.status.as_u16() {
            404 | 409 => Err(CommitError::Conflict(reply.refusal())),
            // A proxy may give up on a request that it has already passed on.
            408 | 499 => Err(CommitError::Unknown(reply.refusal())),
            300..=498 => Err(CommitError::Failed(reply.refusal())),
            _ => self.loaded(&base.ident, &reply).map_err(CommitError::Unknown),
        }
    }
}

/// `url` with more parts in its path, each of them encoded.
fn below<const N: usize>(url: &Url, parts: [&str; N]) -> Url {
    let mut path = url.path().trim_end_matches('/').to_owned();
    for part in parts {
        path.push('/');
        path.extend(percent_encoding::utf8_percent_encode(part, RESERVED));
    }
    let mut url = url.clone();
    url.set_path(&path);
    url
}

/// Java's servers read a plus in a path as a space, so all but the plainest characters are encoded.
const RESERVED: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

fn creation_body(creation: TableCreation) -> Value {
    let TableCreation { name, location, schema, partition_spec, sort_order, mut properties, format_version } =
        creation;
    properties.insert("format-version".to_owned(), (format_version as u8).to_string());
    let mut body = json!({ "name": name, "schema": schema, "stage-create": false, "properties": properties });
    if let Some(spec) = partition_spec {
        // Java's parser requires the id, although the server assigns its own.
        body["partition-spec"] = json!({ "spec-id": 0, "fields": spec.fields() });
    }
    if let Some(order) = sort_order {
        body["write-order"] = json!(order);
    }
    if let Some(location) = location {
        body["location"] = json!(location);
    }
    body
}
