//! Who acts: the person, and the process that holds a claim.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, getuid, test_kill_process};
use serde::{Deserialize, Serialize};

/// Who does something.
#[derive(Clone, Debug, PartialEq)]
pub struct Actor {
    pub name: String,
    pub verified: Option<Verified>,
}

/// Who vouched for a name, in a shared console.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verified {
    pub issuer: String,
    /// The provider's own id of the person, which outlasts a change of name.
    pub subject: Option<String>,
    /// Those that gave the right to do it.
    pub teams: Vec<String>,
    /// They could not read the messages, so nothing that they wrote quotes one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub without_read: bool,
}

impl Actor {
    pub fn local() -> Self {
        Actor { name: local_user(), verified: None }
    }

    pub fn for_teams(&self, teams: Vec<String>, without_read: bool) -> Self {
        let verified = self.verified.clone().map(|it| Verified { teams, without_read, ..it });
        Actor { name: self.name.clone(), verified }
    }

    pub fn is_without_read(&self) -> bool {
        self.verified.as_ref().is_some_and(|it| it.without_read)
    }

    pub fn teams(&self) -> &[String] {
        self.verified.as_ref().map_or(&[], |it| &it.teams)
    }

    /// Tells people apart, even two of one name.
    pub fn key(&self) -> &str {
        self.verified.as_ref().and_then(|it| it.subject.as_deref()).unwrap_or(&self.name)
    }
}

/// Lets a rerun on the same machine see at once that a replay was killed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// Equal only where process ids mean the same.
    space: String,
    pid: u32,
}

impl Owner {
    /// `None` on a system that does not say which process ids it shares.
    pub fn this_process() -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
        let space = format!("{}/{}/{}", host(), boot.trim(), namespace.display());
        Some(Owner { space, pid: std::process::id() })
    }

    /// Only when that is certain.
    pub fn is_gone(&self) -> bool {
        let pid = self.pid.try_into().ok().and_then(Pid::from_raw);
        Self::this_process().is_some_and(|us| us.space == self.space)
            && pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
    }
}

/// `user@host`, as the system reports them. It is a courtesy, not proof.
pub fn local_user() -> String {
    let variable = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(variable);
    format!("{}@{}", user.unwrap_or_else(|| format!("uid {}", getuid().as_raw())), host())
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
