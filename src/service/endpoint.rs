//! Serves `/metrics` and `/healthz`.

use std::net::{SocketAddr, TcpListener};

use anyhow::anyhow;

use super::metrics;
use super::status::SharedStatus;
use crate::http::server::{self, Body, Limits, Request, Response};

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const LIMITS: Limits = Limits { connections: 64, threads: 2, body_bytes: 0 };

pub fn serve(address: SocketAddr, environment: &str, service: &SharedStatus) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; free it or change metrics.listen")
    })?;
    tracing::info!(address = listener.local_addr()?.to_string(), "serving /metrics and /healthz");
    let environment = environment.to_owned();
    let shared = service.clone();
    let work = server::prepare(listener, LIMITS, move |it| answer(&it, &environment, &shared))?;
    Ok(service.spawn("metrics", work)?)
}

fn answer(request: &Request, environment: &str, service: &SharedStatus) -> Response {
    let (status, kind, body) = match request.head.uri.path() {
        "/metrics" => {
            let state = service.lock().clone();
            match metrics::render(environment, state) {
                Ok(page) => (200, OPEN_METRICS, page),
                Err(error) => (500, TEXT, format!("{error}\n")),
            }
        }
        "/healthz" => match &service.lock().complaints()[..] {
            [] => (200, TEXT, "ok\n".to_owned()),
            complaints => (503, TEXT, complaints.join("\n") + "\n"),
        },
        _ => (404, TEXT, "try /metrics or /healthz\n".to_owned()),
    };
    let response = hyper::Response::builder().status(status).header("content-type", kind);
    response.body(Body::Bytes(body.into())).expect("the status and the header are valid")
}
