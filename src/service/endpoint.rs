//! Serves `/metrics` and `/healthz`.

use std::net::SocketAddr;

use tiny_http::{Header, Request, Response, Server};

use super::board::Board;
use super::metrics;

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// So that one scraper that reads slowly does not fail a health probe.
const THREADS: usize = 2;

pub fn serve(address: SocketAddr, environment: &str, board: &Board) -> anyhow::Result<()> {
    let server = Server::http(address).map_err(|error| {
        anyhow::anyhow!("cannot listen on {address}: {error}; free it or change metrics.listen")
    })?;
    tracing::info!(address = server.server_addr().to_string(), "serving /metrics and /healthz");
    let server = std::sync::Arc::new(server);
    for _ in 0..THREADS {
        let (server, environment, board) = (server.clone(), environment.to_owned(), board.clone());
        super::spawn("metrics", move || {
            server.incoming_requests().for_each(|request| answer(request, &environment, &board));
        })?;
    }
    Ok(())
}

fn answer(request: Request, environment: &str, board: &Board) {
    let (status, kind, body) = match request.url().split('?').next() {
        Some("/metrics") => {
            let state = board.lock().clone();
            match metrics::render(environment, state) {
                Ok(page) => (200, OPEN_METRICS, page),
                Err(error) => (500, TEXT, format!("{error}\n")),
            }
        }
        Some("/healthz") => match &board.lock().complaints()[..] {
            [] => (200, TEXT, "ok\n".to_owned()),
            complaints => (503, TEXT, complaints.join("\n") + "\n"),
        },
        _ => (404, TEXT, "try /metrics or /healthz\n".to_owned()),
    };
    let kind = Header::from_bytes("content-type", kind).expect("it is ASCII");
    let _ = request.respond(Response::from_string(body).with_status_code(status).with_header(kind));
}
