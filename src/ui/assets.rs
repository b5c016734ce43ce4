//! The page, its styles and its scripts, built into the binary.

use super::http::Reply;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "act.js",
    "actions.js",
    "activity.js",
    "api.js",
    "base.css",
    "body.js",
    "broker.js",
    "causes.js",
    "dom.js",
    "filters.js",
    "format.js",
    "history.js",
    "icon.svg",
    "keys.js",
    "main.js",
    "message.js",
    "messages.js",
    "narrow.css",
    "overview.js",
    "parts.js",
    "place.js",
    "plan.js",
    "position.js",
    "progress.js",
    "results.js",
    "selection.js",
    "teams.js",
    "timeline.js",
    "views.css",
];

pub fn find(path: &str) -> Option<Reply> {
    if matches!(path, "/" | "/messages" | "/history") || path.starts_with("/messages/") {
        return Some(Reply::of("text/html; charset=utf-8", include_str!("assets/index.html")));
    }
    let wanted = path.strip_prefix("/assets/")?;
    let &(name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(Reply::of(content_type, text))
}
