//! The `[alerts]` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use super::{Patterns, secret, values};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [alerts] section")]
pub struct AlertsConfig {
    webhook_url: Option<String>,
    webhook_url_file: Option<PathBuf>,
    #[serde(deserialize_with = "values::duration::<_, 100, 86_400_000>")]
    pub min_interval: Duration,
    #[serde(deserialize_with = "values::duration::<_, 100, 86_400_000>")]
    pub stuck_after: Duration,
    #[serde(deserialize_with = "values::duration::<_, 1000, 2_592_000_000>")]
    pub quiet_after: Duration,
    #[serde(deserialize_with = "values::duration::<_, 1000, 86_400_000>")]
    pub retry_grace: Duration,
    routes: BTreeMap<String, Route>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [alerts.routes.NAME] section")]
struct Route {
    queues: Patterns,
    webhook_url: Option<String>,
    webhook_url_file: Option<PathBuf>,
}

/// Whoever has the URL can post, so logs and metrics show only the name.
pub struct Webhook {
    pub name: String,
    pub url: Url,
    /// `None` takes what no route does.
    pub queues: Option<Patterns>,
}

impl Default for AlertsConfig {
    fn default() -> Self {
        AlertsConfig {
            webhook_url: None,
            webhook_url_file: None,
            min_interval: Duration::from_secs(60),
            stuck_after: Duration::from_secs(120),
            quiet_after: Duration::from_secs(3600),
            retry_grace: Duration::from_secs(900),
            routes: BTreeMap::new(),
        }
    }
}

const DEFAULT_ROUTE: &str = "default";

impl AlertsConfig {
    pub(super) fn settle(&mut self, base: &Path) -> Result<(), String> {
        values::anchor(&mut self.webhook_url_file, base);
        for (name, route) in &mut self.routes {
            values::anchor(&mut route.webhook_url_file, base);
            if name == DEFAULT_ROUTE || !values::is_label(name) {
                let rule = values::LABEL_RULE;
                return Err(format!(
                    "alerts.routes.{name}: rename it; {rule}, and not \"default\""
                ));
            }
            if route.queues.is_empty() {
                return Err(format!("alerts.routes.{name}.queues: list at least one"));
            }
        }
        Ok(())
    }

    pub(super) fn webhooks(&self) -> Result<Vec<Webhook>, String> {
        let mut webhooks = Vec::new();
        for (name, Route { queues, webhook_url, webhook_url_file }) in &self.routes {
            let section = format!("alerts.routes.{name}");
            let secret = format!("webhook-url-{name}");
            let url = find_url(&section, &secret, webhook_url, webhook_url_file)?
                .ok_or_else(|| format!("{section}: add webhook_url or webhook_url_file"))?;
            webhooks.push(Webhook { name: name.clone(), url, queues: Some(queues.clone()) });
        }
        let url = find_url("alerts", "webhook-url", &self.webhook_url, &self.webhook_url_file)?;
        webhooks.extend(url.map(|url| Webhook { name: DEFAULT_ROUTE.into(), url, queues: None }));
        Ok(webhooks)
    }
}

fn find_url(
    section: &str,
    secret: &str,
    written: &Option<String>,
    file: &Option<PathBuf>,
) -> Result<Option<Url>, String> {
    let found = secret::find(secret, &format!("{section}.webhook_url_file"), file.as_deref())?;
    let Some(text) = found.or_else(|| written.clone()) else { return Ok(None) };
    let advice = || format!("{section}.webhook_url: write it as \"https://host/path\"");
    values::http_url(&text).map(Some).ok_or_else(advice)
}
