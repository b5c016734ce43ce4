//! What went wrong with a request, by what can be done about it.

use std::sync::OnceLock;

use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::BatchResultErrorEntry;

use crate::store::why_unsent;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    pub kind: ErrorKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// The queue does not exist.
    Missing,
    Forbidden,
    /// The request is wrong, and would be wrong again.
    Invalid,
    /// SQS did nothing, and may do it later.
    Busy,
    /// There is no telling whether SQS carried it out.
    Unanswered,
}

impl Error {
    /// `action` is the permission that the request needs.
    pub fn of_request<E>(
        error: &SdkError<E, HttpResponse>,
        action: &str,
        first_credentials_error: &OnceLock<String>,
    ) -> Self
    where
        E: std::error::Error + ProvideErrorMetadata + 'static,
    {
        let Some(status) = error.raw_response().map(|response| response.status().as_u16()) else {
            return Error::unanswered(why_unsent(error, first_credentials_error));
        };
        let otherwise = match status {
            401 | 403 => ErrorKind::Forbidden,
            429 => ErrorKind::Busy,
            400..500 if status != 408 => ErrorKind::Invalid,
            _ => ErrorKind::Unanswered,
        };
        let code = error.code().map_or_else(|| format!("HTTP {status}"), str::to_owned);
        Error::new(&code, error.message(), otherwise, action)
    }

    /// One entry of a batch that was otherwise carried out.
    pub fn of_entry(entry: &BatchResultErrorEntry, action: &str) -> Self {
        let otherwise = if entry.sender_fault { ErrorKind::Invalid } else { ErrorKind::Busy };
        Error::new(&entry.code, entry.message(), otherwise, action)
    }

    pub fn unanswered(cause: impl ToString) -> Self {
        Error { kind: ErrorKind::Unanswered, text: cause.to_string() }
    }

    fn new(code: &str, message: Option<&str>, otherwise: ErrorKind, action: &str) -> Self {
        // Each error has two spellings, from the two protocols of SQS.
        let has = |words: &[&str]| words.iter().any(|word| code.contains(word));
        let kind = match code {
            _ if has(&["Throttl", "OverLimit"]) => ErrorKind::Busy,
            _ if has(&["NonExistentQueue", "QueueDoesNotExist"]) => ErrorKind::Missing,
            _ if has(&["AccessDenied", "Kms", "KMS"]) => ErrorKind::Forbidden,
            _ => otherwise,
        };
        let mut text = message.map_or(code.to_owned(), |message| format!("{code} ({message})"));
        if has(&["Kms", "KMS"]) && kind == ErrorKind::Forbidden {
            text += "; the queue's KMS key must be enabled, and allowed to these credentials";
        } else if kind == ErrorKind::Forbidden {
            text += &format!("; the credentials must be valid and allow sqs:{action}");
        }
        Error { kind, text }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Busy | ErrorKind::Unanswered)
    }
}
