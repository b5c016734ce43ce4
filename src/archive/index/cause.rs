//! What the messages that failed in the same way, in the same place, have in common.

use crate::archive::record::{Place, Record};
use crate::message::amqp::death::known_reason;
use crate::message::diagnosis::Diagnosis;
use crate::message::signature::Signature;

const NO_EXCEPTION_TYPE: &str = "no exception type";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    pub place: Place,
    pub origin_queue: Option<String>,
    pub reason: Option<String>,
    /// `None` for a message whose properties make no sense.
    pub signature: Option<Signature>,
    /// For people. It is text from a message, so a terminal needs it made printable.
    pub description: String,
    /// Also text from a message.
    pub message_type: Option<String>,
    /// See [`Cause::exception_in`].
    pub exception: Option<String>,
    /// The exception is named like a class, and so is fit for logs and alerts.
    pub is_exception_class: bool,
}

impl Cause {
    /// The type of the exception, for retry rules to match. It can be any text from a message.
    pub fn exception_in(diagnosis: &Diagnosis) -> Option<String> {
        let exception = &diagnosis.failure.exception;
        exception.class.clone().or_else(|| exception.stated_type.clone())
    }

    /// The exception's type, if it is fit for logs and alerts.
    pub fn exception_class(&self) -> Option<&str> {
        self.exception.as_deref().filter(|_| self.is_exception_class)
    }

    /// For somebody who may not read the message. The signature is another, so that no guess at
    /// the exception's text can be tested against it.
    pub fn withheld(&self) -> Self {
        let reason = self.reason.as_deref().and_then(known_reason);
        let description = self.exception_class().unwrap_or(NO_EXCEPTION_TYPE);
        let parts = [self.origin_queue.as_deref(), reason, Some("(withheld)")];
        Cause {
            place: self.place.clone(),
            origin_queue: self.origin_queue.clone(),
            reason: reason.map(str::to_owned),
            signature: Some(Signature::of(parts, description)),
            description: description.to_owned(),
            message_type: None,
            exception: self.exception_class().map(str::to_owned),
            is_exception_class: self.is_exception_class,
        }
    }

    pub fn of(record: &Record, diagnosis: &Diagnosis) -> Self {
        Cause {
            place: (*record.place).clone(),
            origin_queue: diagnosis.origin_queue.as_deref().map(str::to_owned),
            reason: diagnosis.reason.as_deref().map(str::to_owned),
            signature: diagnosis.signature,
            message_type: diagnosis.message_type(),
            exception: Cause::exception_in(diagnosis),
            is_exception_class: diagnosis.failure.exception.class.is_some(),
            description: match diagnosis.signature {
                Some(_) => diagnosis.cause(&record.message.body),
                None => "unreadable properties".to_owned(),
            },
        }
    }
}
