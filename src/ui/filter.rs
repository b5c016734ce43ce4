//! The filter bar's side of a filter: what was meant, what is wrong, and a form of it that lasts.

use jiff::Timestamp;

use super::gate::Call;
use super::http::{Answer, Query, Refusal, Reply};
use crate::archive::Archive;
use crate::config::Right;
use crate::report::wording::clock;
use crate::search::{Filter, Moment, Search};

const TIMES: [&str; 3] = ["since", "until", "archived_since"];
/// The filters whose values the console shows, and people paste into the search box.
const IDENTIFIERS: [&str; 3] = ["id", "signature", "act"];

/// What was typed or pasted, as the filter that was meant.
pub fn interpret(call: &Call) -> Answer {
    let mut query = call.query();
    let is_regex = query.has("regex");
    for (name, value) in &mut query.0 {
        match name.as_str() {
            "text" if is_regex => {}
            "header" => *value = header(value.trim()),
            _ => *value = value.trim().to_owned(),
        }
    }
    query.0.retain(|(_, value)| !value.is_empty());
    check(&call.archive, &query)?;
    call.scan(&Filter::default(), false, |archive| {
        if let Some(text) = query.filter()?.text
            && let Some(name) = identifier(archive, &text)?
        {
            query.0.retain(|pair| pair.0 != "text" && pair.0 != name);
            query.0.push((name.to_owned(), text));
        }
        check_right(call, &query)?;
        Reply::json(&query.to_string())
    })
}

/// The filter of a link, once it is known to be usable.
pub fn pin(call: &Call) -> Answer {
    let query = call.query();
    check_right(call, &query)?;
    check(&call.archive, &query)?;
    Reply::json(&pinned(query).to_string())
}

/// The gate would refuse it too, but could not point to the box.
fn check_right(call: &Call, query: &Query) -> Result<(), Refusal> {
    let tests_contents = |(name, value): &&(String, String)| {
        Filter::from_pairs([(name, value)]).is_ok_and(|filter| filter.tests_contents())
    };
    let Some((name, value)) = query.0.iter().find(tests_contents) else { return Ok(()) };
    call.require(Right::Read)
        .map_err(|it| Refusal { field: Some((name.clone(), value.clone())), ..it })
}

/// `tenant: acme` and `tenant = acme` mean `tenant=acme`.
fn header(text: &str) -> String {
    // A name may hold a colon, and a value anything.
    let separators = [": ", "="].into_iter().filter_map(|it| text.find(it));
    match separators.min().or_else(|| text.find(':')) {
        Some(at) => format!("{}={}", text[..at].trim_end(), text[at + 1..].trim_start()),
        None => text.to_owned(),
    }
}

/// The archive decides, because an order number can look like a signature.
fn identifier(archive: &Archive, text: &str) -> Result<Option<&'static str>, Refusal> {
    for name in IDENTIFIERS {
        if let Ok(filter) = Filter::from_pairs([(name, text)])
            && Search::new(archive, &filter)?.count()?.0.total > 0
        {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Tries each value alone, so that a mistake can be shown beside its box. It reads nothing.
fn check(archive: &Archive, query: &Query) -> Result<(), Refusal> {
    for (name, value) in &query.0 {
        let regex = query.0.iter().filter(|pair| pair.0 == "regex").map(|pair| (&pair.0, &pair.1));
        let filter = Filter::from_pairs(regex.chain([(name, value)]));
        if let Err(error) = filter.and_then(|filter| Search::new(archive, &filter).map(drop)) {
            let cause = error.to_string();
            return Err(Refusal::of_field(name, value, without_subject(&cause, name, value)));
        }
    }
    let Filter { since, until, .. } = query.filter()?;
    match query.0.iter().find(|pair| pair.0 == "until") {
        Some((name, value)) if since.zip(until).is_some_and(|(since, until)| since >= until) => {
            Err(Refusal::of_field(name, value, "this must be later than “Died since”"))
        }
        _ => Ok(()),
    }
}

/// The cause begins with the command line's name for the box.
fn without_subject<'a>(cause: &'a str, name: &str, value: &str) -> &'a str {
    let option = match name {
        "text" => "TEXT".to_owned(),
        _ => format!("--{}", name.replace('_', "-")),
    };
    let subjects = [
        format!("{name}: "),
        format!("{option}: "),
        format!("{option} {value}: "),
        format!("{option} is "),
    ];
    subjects.iter().find_map(|subject| cause.strip_prefix(subject)).unwrap_or(cause)
}

/// With times such as `6h` written out, so that it selects the same messages tomorrow.
pub fn pinned(mut query: Query) -> Query {
    let mut runs_up_to_now = false;
    for (name, value) in query.0.iter_mut().filter(|pair| TIMES.contains(&pair.0.as_str())) {
        let has_date = value.get(..10).is_some_and(|it| it.parse::<jiff::civil::Date>().is_ok());
        if !has_date && let Ok(Moment(time)) = value.parse() {
            *value = clock(whole_second(time));
            runs_up_to_now |= name != "until";
        }
    }
    if runs_up_to_now { ending_now(query) } else { query }
}

/// Leaves out what dies from now on, unless `query` has an end of its own.
pub fn ending_now(mut query: Query) -> Query {
    if !query.has("until") {
        query.0.push(("until".to_owned(), clock(whole_second(Timestamp::now()))));
    }
    query
}

/// Rounds up. Deaths are in whole seconds, so as a limit it selects what `time` does.
pub fn whole_second(time: Timestamp) -> Timestamp {
    let up = jiff::TimestampRound::new().smallest(jiff::Unit::Second).mode(jiff::RoundMode::Ceil);
    time.round(up).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_as_people_write_it() {
        for (typed, meant) in [
            ("tenant: acme", "tenant=acme"),
            ("tenant:acme", "tenant=acme"),
            ("tenant = acme", "tenant=acme"),
            ("tenant", "tenant"),
            ("query: a=b", "query=a=b"),
            ("error=cause: none", "error=cause: none"),
            ("app:tenant=acme", "app:tenant=acme"),
        ] {
            assert_eq!(header(typed), meant);
        }
    }
}
