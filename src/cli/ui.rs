//! `dlq-sink ui`

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Outcome;
use super::terminal::{complain, count};
use crate::config::Config;
use crate::ui::{Console, Settings};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9420);

#[derive(clap::Args)]
pub struct Arguments {
    /// The IP address and port; port 0 picks a free one [default: console.listen, or else
    /// 127.0.0.1:9420]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Let it replay and dismiss messages; without this it is read-only. With [console.sign_in],
    /// each team's `may` decides instead
    #[arg(long)]
    allow_replay: bool,
    /// Also answer to this host name, as behind a proxy
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let listen = arguments.listen.or(config.console.listen).unwrap_or(DEFAULT_ADDRESS);
    let (allow_replay, hosts) = (arguments.allow_replay, arguments.allow_host.clone());
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let settings = Settings { listen, allow_replay, hosts, complain: |trouble| complain(trouble) };
    let console = Console::start(config, settings)?;
    let is_shared = config.console.sign_in.is_some();
    if !listen.ip().is_loopback() {
        complain(match is_shared {
            true => {
                "tokens and messages cross the network unencrypted; a proxy on this machine is safer"
            }
            false => {
                "the token and the messages cross the network unencrypted; an SSH tunnel is safer"
            }
        });
    }
    if is_shared && allow_replay {
        complain("--allow-replay changes nothing in a shared console; each team's `may` decides");
    }
    let teams = count(config.console.teams.len() as u64, "team", "teams");
    let who = match allow_replay {
        _ if is_shared => &format!("It admits the people of {teams}, through a sign-in proxy"),
        true => "Whoever has this link can read, replay and dismiss messages",
        false => {
            "Whoever has this link can read every message (--allow-replay lets it replay and dismiss too)"
        }
    };
    let (environment, link) = (&config.environment, &console.link);
    writeln!(
        io::stdout(),
        "The console of {environment} is at\n\n  {link}\n\n{who}. Ctrl-C stops it."
    )?;

    signals.forever().next();
    console.wind_down();
    if !console.is_replaying() {
        return Ok(Outcome::Done);
    }
    complain(
        "cancelling the replay, once what was sent is confirmed and recorded; \
         signal again to stop now, at the risk of duplicates",
    );
    while console.is_replaying() {
        // A terminal that closes can send its signal twice, and nobody is there to insist.
        if signals.pending().any(|signal| signal != SIGHUP) {
            console.wind_down();
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(Outcome::Incomplete)
}
