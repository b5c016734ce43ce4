//! The web console (docs/console.md): a second face on `search`, `report`, `replay` and `check`.
//!
//! A request passes the [`gate`], which bounds it, and the [`guard`], which decides whether it is
//! ours. The page and its scripts hold no data, and are all that is served without the token.

mod assets;
mod broker;
mod gate;
mod guard;
mod http;
mod message;
mod pages;
mod rescue;
mod routes;

use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use tempfile::TempDir;

use crate::config::Config;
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
    _socket_home: TempDir,
}

impl Console {
    pub fn start(config: &Config, settings: Settings) -> anyhow::Result<Self> {
        let guard = Guard::new(settings.hosts)?;
        let public = TcpListener::bind(settings.listen).with_context(|| {
            format!("cannot listen on {}; --listen takes another address", settings.listen)
        })?;
        let link = guard.link(public.local_addr()?);
        let routes = Arc::new(Routes::new(config, guard, settings.allow_replay)?);

        let home = gate::private_folder().context("cannot make a temporary directory")?;
        let socket = home.path().join("http");
        let inner = UnixListener::bind(&socket)
            .with_context(|| format!("cannot make the socket {}", socket.display()))?;
        let server = tiny_http::Server::from_listener(inner, None).map_err(|it| anyhow!(it))?;
        std::thread::spawn(move || gate::run(&public, &socket));
        let shared = routes.clone();
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let routes = shared.clone();
                std::thread::spawn(move || http::serve(request, |asked| routes.answer(asked)));
            }
        });
        Ok(Console { link, routes, _socket_home: home })
    }

    /// Cancels a running replay and starts no other. A second call stops waiting for confirms.
    pub fn wind_down(&self) {
        self.routes.rescues.wind_down();
    }

    pub fn is_replaying(&self) -> bool {
        self.routes.rescues.running().is_some()
    }
}
