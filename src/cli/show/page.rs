//! One message, laid out for a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};
use itertools::Itertools;

use crate::archive::journal::{Event, Kind};
use crate::cli::terminal::{count, printable};
use crate::message::SourceKind;
use crate::show::detail::{Detail, Hop};
use crate::show::message_state::MessageState;
use crate::show::preview::{Format, Preview};

/// What fits on a screen or two; `--full` lifts these.
const MAX_LINES: usize = 40;
const MAX_HEX_LINES: usize = 12;
const MAX_VALUE_COLUMNS: usize = 300;
const MAX_LINE_COLUMNS: usize = 2000;
const MAX_LABEL_COLUMNS: usize = 44;

pub struct Page<W> {
    pub out: W,
    pub full: bool,
}

impl<W: Write> Page<W> {
    pub fn message(&mut self, detail: &Detail, message_state: &MessageState) -> io::Result<()> {
        let view = &detail.view;
        writeln!(self.out, "{}", style(format!("Message {}", detail.id)).bold())?;
        let copies = (message_state.copies > 1).then(|| message_state.copy_ids.iter().join(", "));
        let within = detail.source.locate(detail.vhost);
        let place = format!("from {} ({within}, {})", detail.dlq, detail.environment);
        self.fields([
            (
                "State",
                Some(message_state.state.map_or("unknown".into(), |state| state.to_string())),
            ),
            ("Cause", Some(detail.cause.clone())),
            ("Type", detail.message_type.clone()),
            ("Signature", text(view.signature)),
            ("Died", text(Some(view.died_at))),
            ("Archived", Some(format!("{:.0} {place}", detail.archived_at))),
            ("Copies", copies.map(|ids| format!("{}: {ids}", message_state.copies))),
        ])?;
        self.section("Note", detail.caveats.iter().map(|caveat| vec![caveat.clone()]))?;
        let arrival = route(
            (detail.source == SourceKind::RabbitMq).then_some(&view.exchange),
            Some(&view.routing_key),
            Some(detail.dlq),
        );
        self.section("Path", detail.path.iter().map(hop).chain([vec![arrival]]))?;
        self.section("History", message_state.history.iter().map(event))?;

        let properties = detail.properties().into_iter();
        self.section("Properties", properties.map(|(name, value)| vec![name.into(), value]))?;
        for (title, headers) in detail.headers_by_title() {
            let rows = headers.iter().map(|header| [&*header.name, header.kind, &header.value]);
            self.section(title, rows.map(|cells| cells.map(String::from).into()))?;
        }
        if let Some(trace) = detail.stack_trace.as_deref().or(view.exception_message) {
            self.heading(if detail.stack_trace.is_some() { "Stack trace" } else { "Exception" })?;
            self.block(trace, MAX_LINES)?;
        }
        Ok(())
    }

    pub fn body(&mut self, detail: &Detail, preview: &Preview) -> io::Result<()> {
        let format = preview.format();
        let notes = [
            Some(count(detail.size, "byte", "bytes")),
            preview.decoding.clone(),
            preview.json_error().map(|error| format!("malformed JSON: {error}")),
        ];
        self.heading(&format!("Body ({})", notes.into_iter().flatten().join("; ")))?;
        let max_lines = if format == Format::Hex { MAX_HEX_LINES } else { MAX_LINES };
        self.block(&preview.render(format), max_lines)?;
        if !preview.whole {
            self.aside("This is only its start; --body writes all of it.")?;
        }
        Ok(())
    }

    fn fields<const N: usize>(&mut self, fields: [(&str, Option<String>); N]) -> io::Result<()> {
        let known = fields.into_iter().filter_map(|(name, value)| Some(vec![name.into(), value?]));
        self.rows(known.collect())
    }

    fn section(&mut self, title: &str, rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
        let rows: Vec<_> = rows.collect();
        if !rows.is_empty() {
            self.heading(title)?;
        }
        self.rows(rows)
    }

    fn heading(&mut self, title: &str) -> io::Result<()> {
        writeln!(self.out, "\n{}", style(title).bold())
    }

    fn aside(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "  {}", style(text).dim())
    }

    /// Aligns every column but the last of each row.
    fn rows(&mut self, mut rows: Vec<Vec<String>>) -> io::Result<()> {
        rows.iter_mut().flatten().for_each(|cell| *cell = self.fit(cell, MAX_VALUE_COLUMNS));
        let width = |column: usize| {
            let cells = rows.iter().filter(|row| column + 1 < row.len()).map(|row| &row[column]);
            cells.map(|cell| measure_text_width(cell)).max().unwrap_or(0).min(MAX_LABEL_COLUMNS)
        };
        let widths = [0, 1, 2].map(width).into_iter().chain(std::iter::repeat(0));
        for row in &rows {
            let cells = row.iter().zip(widths.clone());
            let line =
                cells.map(|(cell, width)| pad_str(cell, width, Alignment::Left, None)).join("  ");
            writeln!(self.out, "  {}", line.trim_end())?;
        }
        Ok(())
    }

    fn block(&mut self, text: &str, max_lines: usize) -> io::Result<()> {
        let mut lines = text.lines();
        for line in lines.by_ref().take(if self.full { usize::MAX } else { max_lines }) {
            writeln!(self.out, "  {}", self.fit(&line.replace('\t', "    "), MAX_LINE_COLUMNS))?;
        }
        match lines.count() as u64 {
            0 => Ok(()),
            left => {
                self.aside(&format!("… {}; see --full", count(left, "more line", "more lines")))
            }
        }
    }

    fn fit(&self, text: &str, max_columns: usize) -> String {
        let text = printable(text);
        match self.full || text.len() <= max_columns {
            true => text.into_owned(),
            false => truncate_str(&text, max_columns, "… (see --full)").into_owned(),
        }
    }
}

fn text(value: Option<impl Display>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn route(exchange: Option<&str>, routing_key: Option<&str>, queue: Option<&str>) -> String {
    let exchange = exchange.map(|name| if name.is_empty() { "(default exchange)" } else { name });
    let key = routing_key.filter(|key| !key.is_empty()).map(|key| format!("[{key}]"));
    let queue = format!("→ {}", queue.unwrap_or("(unknown queue)"));
    [exchange, key.as_deref(), Some(&queue)].into_iter().flatten().join(" ")
}

fn hop(hop: &Hop) -> Vec<String> {
    let fate = [
        Some(hop.reason.to_string()),
        (hop.count > 1).then(|| format!("{} times, first", hop.count)),
        hop.time.map(|time| format!("at {time}")),
        hop.is_origin.then(|| "(origin)".to_owned()),
    ];
    let route = route(hop.exchange.as_deref(), hop.routing_key.as_deref(), hop.queue.as_deref());
    vec![route, fate.into_iter().flatten().join(" ")]
}

fn event(event: &Event) -> Vec<String> {
    let verb = match event.kind {
        Kind::Replay => "replayed",
        Kind::Dismiss => "dismissed",
        Kind::Reopen => "reopened",
        Kind::Erase => "erased",
    };
    let to = event.to.map(|to| format!(" to {}", to.describe(event.is_topic))).unwrap_or_default();
    let note = event.note.map(|note| format!(": {note}")).unwrap_or_default();
    vec![format!("{:.0}", event.at), format!("{verb}{to} by {}{note}", event.by)]
}
