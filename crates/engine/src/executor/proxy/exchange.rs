//! Holds what passes between a sandboxed program's open request and the call that is made for it: an upload on its way
//! out, and the server's response on its way back. Neither is stored, so both end with the request.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use tokio_util::io::ReaderStream;
use trainstop_core::model::traffic::{PushArguments, Upload};
use trainstop_git::Quarantine;

const UPLOAD_CHUNK_BYTES: usize = 256 << 10;

/// One open request of a sandboxed program.
#[derive(Default)]
pub(crate) struct ProxyExchange {
    upload: Option<SpooledUpload>,
    push: Option<ExaminedPush>,
    response: Mutex<Option<ProxyResponse>>,
    /// The status with which the server answered. It is needed if the response itself is withheld or cannot be read.
    status: Mutex<Option<StatusCode>>,
}

/// A request's body in a temporary file, with the description that was checked.
pub(crate) struct SpooledUpload {
    pub description: Upload,
    pub file: File,
}

/// A git push that waits in quarantine, with the description that was checked.
pub(crate) struct ExaminedPush {
    pub arguments: PushArguments,
    pub quarantine: Quarantine,
}

/// A response for a sandboxed program.
pub struct ProxyResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: BoxStream<'static, io::Result<Bytes>>,
}

impl ProxyExchange {
    pub fn new(upload: Option<SpooledUpload>) -> Self {
        Self { upload, ..Self::default() }
    }

    pub fn for_push(push: ExaminedPush) -> Self {
        Self { push: Some(push), ..Self::default() }
    }

    pub fn take_response(&self) -> Option<ProxyResponse> {
        lock(&self.response).take()
    }

    pub fn status(&self) -> Option<StatusCode> {
        *lock(&self.status)
    }

    pub(super) fn set_response(&self, response: ProxyResponse) {
        *lock(&self.response) = Some(response);
    }

    pub(super) fn set_status(&self, status: StatusCode) {
        *lock(&self.status) = Some(status);
    }

    /// Returns the objects of a push, but only if it is the push that `permitted` describes.
    pub(super) fn quarantine_of(&self, permitted: &PushArguments) -> Option<&Quarantine> {
        self.push.as_ref().filter(|push| push.arguments == *permitted).map(|push| &push.quarantine)
    }

    /// Returns the bytes of an upload, but only if they are the bytes that `permitted` describes.
    pub(super) fn body_of(&self, permitted: &Upload) -> Option<reqwest::Body> {
        let mut file = self.upload.as_ref().filter(|upload| upload.description == *permitted)?.file.try_clone().ok()?;
        file.rewind().ok()?;
        Some(reqwest::Body::wrap_stream(ReaderStream::with_capacity(tokio::fs::File::from(file), UPLOAD_CHUNK_BYTES)))
    }
}

impl ProxyResponse {
    /// Builds a response whose whole body is at hand.
    pub fn whole(status: StatusCode, mut headers: HeaderMap, body: impl Into<Bytes>) -> Self {
        let body = body.into();
        headers.insert(reqwest::header::CONTENT_LENGTH, body.len().into());
        Self { status, headers, body: stream::iter([Ok(body)]).boxed() }
    }
}

fn lock<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}
