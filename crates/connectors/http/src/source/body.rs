//! Receiving a request's body within the limits. Memory is charged as bytes arrive, never as promised.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderMap};
use tailrace_http_client::io_error;
use tailrace_net::{Charge, Intake};

use super::Refusal;

const INFLATE_STEP: u64 = 256 << 10;
/// What must arrive within each `stallTimeout`, so that a trickle cannot hold memory for ever.
const LEAST_PROGRESS_BYTES: usize = 4 << 10;

pub fn is_gzip(headers: &HeaderMap) -> Result<bool, Refusal> {
    let stated: Vec<_> =
        headers.get_all(CONTENT_ENCODING).iter().map(|name| name.as_bytes().to_ascii_lowercase()).collect();
    match &stated.join(&b',')[..] {
        b"" | b"identity" => Ok(false),
        b"gzip" | b"x-gzip" => Ok(true),
        _ => {
            Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the only Content-Encoding taken is gzip".into()))
        }
    }
}

pub async fn receive(
    mut body: Incoming,
    most: usize,
    charge: &mut Charge,
    intake: &Intake,
) -> Result<Vec<u8>, Refusal> {
    check_size(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX), most)?;
    let (mut bytes, mut has_more) = (Vec::new(), true);
    while has_more {
        let enough = bytes.len() + LEAST_PROGRESS_BYTES;
        let step = async {
            while bytes.len() < enough {
                let Some(frame) = body.frame().await else { return Ok(false) };
                let frame = frame.map_err(|cause| Refusal::bad(io_error(cause).to_string()))?;
                if let Some(data) = frame.data_ref() {
                    check_size(bytes.len() + data.len(), most)?;
                    charge.set(bytes.len() + data.len()).map_err(Refusal::busy)?;
                    bytes.extend_from_slice(data);
                }
            }
            Ok(true)
        };
        let stalled = |cause: std::io::Error| Refusal(StatusCode::REQUEST_TIMEOUT, cause.to_string());
        has_more = intake.promptly(async { Ok(step.await) }).await.map_err(stalled)??;
    }
    Ok(bytes)
}

pub fn inflate(packed: Vec<u8>, most: usize, charge: &mut Charge) -> Result<Vec<u8>, Refusal> {
    let (mut decoder, mut bytes) = (MultiGzDecoder::new(&packed[..]), Vec::new());
    let broken = |cause| Refusal::bad(format!("the body is not valid gzip: {cause}"));
    while decoder.by_ref().take(INFLATE_STEP).read_to_end(&mut bytes).map_err(broken)? > 0 {
        check_size(bytes.len(), most)?;
        charge.set(packed.len() + bytes.len()).map_err(Refusal::busy)?;
    }
    Ok(bytes)
}

fn check_size(size: usize, most: usize) -> Result<(), Refusal> {
    if size > most {
        return Err(Refusal::too_large(format!(
            "the body is over {most} bytes; send less or raise maxRequestBytes"
        )));
    }
    Ok(())
}
