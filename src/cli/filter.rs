//! The options that select messages, which `search`, `report`, `replay` and `dismiss` share.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::archive::id::RecordId;
use crate::archive::journal::{ActId, State};
use crate::message::SourceKind;
use crate::message::signature::Signature;
use crate::search::{self, Moment};

const HEADING: &str = "Filters";

// A message must pass every filter. One that is given twice takes either value, except `--header`.
#[derive(clap::Args)]
pub struct Filter {
    /// Text to find in the body, or in the value of a header or property
    text: Option<String>,
    /// Find TEXT in upper or lower case
    #[arg(long, short, requires = "text", help_heading = HEADING)]
    ignore_case: bool,
    /// TEXT is a regular expression
    #[arg(long, requires = "text", help_heading = HEADING)]
    regex: bool,
    /// Died at or after TIME: 2h, yesterday, 2026-12-31, "2026-12-31 14:05" or RFC 3339. Times are
    /// UTC unless they carry an offset
    #[arg(long, value_name = "TIME", help_heading = HEADING)]
    since: Option<Moment>,
    /// Died before TIME; a date alone means its start
    #[arg(long, value_name = "TIME", help_heading = HEADING)]
    until: Option<Moment>,
    /// Archived at or after TIME, whenever it died
    #[arg(long, value_name = "TIME", help_heading = HEADING)]
    archived_since: Option<Moment>,
    /// Drained from this kind of broker: rabbitmq, kafka or sqs
    #[arg(long, value_delimiter = ',', help_heading = HEADING)]
    source: Vec<SourceKind>,
    /// Drained from this vhost, or this [kafka.NAME] or [sqs.NAME] section; takes globs
    #[arg(long, help_heading = HEADING)]
    vhost: Vec<String>,
    /// Drained from this dead-letter queue; takes globs such as 'orders.*'
    #[arg(long, value_name = "QUEUE", help_heading = HEADING)]
    dlq: Vec<String>,
    /// Failed in this queue; takes globs
    #[arg(long, value_name = "QUEUE", help_heading = HEADING)]
    origin_queue: Vec<String>,
    /// Died for this reason: rejected, expired, maxlen or delivery_limit
    #[arg(long, help_heading = HEADING)]
    reason: Vec<String>,
    /// Has this message_id property, Kafka key or SQS message id
    #[arg(long, help_heading = HEADING)]
    message_id: Vec<String>,
    /// Has this archive id
    #[arg(long, value_delimiter = ',', help_heading = HEADING)]
    id: Vec<RecordId>,
    /// Has this header with this value; NAME alone takes any value
    #[arg(long, value_name = "NAME=VALUE", help_heading = HEADING)]
    header: Vec<String>,
    /// Has this failure signature, from `report`
    #[arg(long, value_delimiter = ',', help_heading = HEADING)]
    signature: Vec<Signature>,
    /// Is in this state
    #[arg(long, value_delimiter = ',', value_parser = state(), help_heading = HEADING)]
    state: Vec<State>,
    /// Was handled by this replay, dismissal or reopening, from `replay --history`
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = HEADING)]
    act: Vec<ActId>,
    /// The jq expression is true of the JSON body: '.total > 100'. It can use $headers and $record
    #[arg(long = "where", value_name = "JQ", help_heading = HEADING)]
    condition: Option<String>,
}

impl Filter {
    pub fn selection(&self) -> search::Filter {
        search::Filter {
            text: self.text.clone(),
            ignore_case: self.ignore_case,
            regex: self.regex,
            since: self.since,
            until: self.until,
            archived_since: self.archived_since,
            source: self.source.clone(),
            vhost: self.vhost.clone(),
            dlq: self.dlq.clone(),
            origin_queue: self.origin_queue.clone(),
            reason: self.reason.clone(),
            message_id: self.message_id.clone(),
            id: self.id.clone(),
            header: self.header.clone(),
            signature: self.signature.clone(),
            state: self.state.clone(),
            act: self.act.clone(),
            condition: self.condition.clone(),
        }
    }
}

fn state() -> impl TypedValueParser<Value = State> {
    let states = [
        (State::Open, "Neither replayed nor dismissed: work that is still owed"),
        (State::Replayed, "The broker confirmed a replay of it"),
        (State::Dismissed, "Somebody decided that it needs no replay"),
    ];
    let values = states.map(|(state, help)| PossibleValue::new(state.as_str()).help(help));
    PossibleValuesParser::new(values).try_map(|name| name.parse::<State>())
}
