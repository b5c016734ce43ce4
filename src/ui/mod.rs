//! The web console (docs/console.md): a second face on `search`, `report`, `replay` and `check`.
//!
//! A request passes the [`guard`], which decides whether it is ours. The page and its scripts hold
//! no data, and are all that is served without the token.

mod actions;
mod assets;
mod broker;
mod filter;
mod guard;
mod history;
mod http;
mod message;
mod routes;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Context;

use crate::config::Config;
use crate::http::server;
use guard::Guard;
use routes::Routes;

pub struct Settings {
    pub listen: SocketAddr,
    /// Names by which it may be reached, besides `localhost` and any IP address.
    pub hosts: Vec<String>,
    pub allow_replay: bool,
}

/// It serves from threads of its own until the program ends.
pub struct Console {
    /// With the token.
    pub link: String,
    routes: Arc<Routes>,
}

impl Console {
    pub fn start(config: &Config, settings: Settings) -> anyhow::Result<Self> {
        let guard = Guard::new(settings.hosts)?;
        let public = TcpListener::bind(settings.listen).with_context(|| {
            format!("cannot listen on {}; --listen takes another address", settings.listen)
        })?;
        let link = guard.link(public.local_addr()?);
        let routes = Arc::new(Routes::new(config, guard, settings.allow_replay)?);

        let shared = routes.clone();
        let handler = move |request| http::serve(request, |asked| shared.answer(asked));
        std::thread::spawn(server::prepare(public, http::LIMITS, handler)?);
        Ok(Console { link, routes })
    }

    /// Cancels a running replay and starts no other. A second call stops waiting for confirms.
    pub fn wind_down(&self) {
        self.routes.actions.pending.close();
    }

    pub fn is_replaying(&self) -> bool {
        self.routes.actions.pending.running().is_some()
    }
}
