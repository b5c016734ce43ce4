//! The web console (docs/console.md): a second face on `search`, `report`, `replay` and `check`.
//!
//! Every request for data passes the [`gate`]. The page and its scripts hold no data, and are all
//! that is served without a token.

mod actions;
mod assets;
mod broker;
mod filter;
mod gate;
mod guard;
mod history;
mod http;
mod lists;
mod message;
mod routes;
mod sign_in;
mod turns;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Context;

use crate::config::Config;
use crate::http::server;
use gate::{Gate, Mode};
use guard::Guard;
pub use routes::ROUTES;
use sign_in::SignIn;

pub struct Settings {
    pub listen: SocketAddr,
    /// Names by which it may be reached, besides `localhost` and any IP address. A shared console
    /// answers to any, and its teams say who may replay.
    pub hosts: Vec<String>,
    pub allow_replay: bool,
    /// Hears of trouble that the operator must mend.
    pub complain: fn(&str),
}

/// It serves from threads of its own until the program ends.
pub struct Console {
    /// With the token, unless it is shared.
    pub link: String,
    gate: Arc<Gate>,
}

impl Console {
    pub fn start(config: &Config, settings: Settings) -> anyhow::Result<Self> {
        let Settings { listen, hosts, allow_replay, complain } = settings;
        let public = TcpListener::bind(listen).with_context(|| {
            format!(
                "cannot listen on {listen}; --listen takes another address, as does console.listen"
            )
        })?;
        let address = public.local_addr()?;
        let (link, mode, limits) = match &config.console.sign_in {
            Some(sign_in) => {
                let sign_in = SignIn::start(&config.console, sign_in, complain);
                (format!("http://{address}"), Mode::Shared(sign_in.into()), http::SHARED_LIMITS)
            }
            None => {
                let guard = Guard::new(hosts)?;
                (guard.link(address), Mode::Token { guard, allow_replay }, http::LIMITS)
            }
        };
        let gate = Arc::new(Gate::new(config, mode, complain)?);

        let shared = gate.clone();
        let handler = move |request| http::serve(request, |asked| routes::answer(&shared, asked));
        std::thread::spawn(server::prepare(public, limits, handler)?);
        Ok(Console { link, gate })
    }

    /// Cancels the running replays and starts no other. A second call stops waiting for confirms.
    pub fn wind_down(&self) {
        self.gate.pending.close();
    }

    pub fn is_replaying(&self) -> bool {
        self.gate.pending.is_running()
    }
}
