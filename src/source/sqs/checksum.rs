//! The two MD5 sums that SQS reports for a message, which the SDK does not check.

use md5::{Digest, Md5};

use crate::message::sqs::Fields;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Checksums {
    body: [u8; 16],
    attributes: Option<[u8; 16]>,
}

impl Checksums {
    pub fn of(fields: &Fields, body: &[u8]) -> Self {
        let has_attributes = !fields.attributes.is_empty();
        Checksums {
            body: Md5::digest(body).into(),
            attributes: has_attributes.then(|| Md5::digest(fields.encoded_attributes()).into()),
        }
    }

    /// Whether they are the sums that SQS reports, in hex.
    pub fn are(&self, body: Option<&str>, attributes: Option<&str>) -> bool {
        let [body, attributes] = [body, attributes].map(|it| hex::FromHex::from_hex(it?).ok());
        body == Some(self.body) && attributes == self.attributes
    }
}
