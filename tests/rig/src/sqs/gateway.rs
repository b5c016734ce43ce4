//! An SQS endpoint that notes each request, and lets a test come between it and the server.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::spawn;
use std::time::Instant;

use serde_json::Value;

use super::Reply;
use super::rules::Rules;
use crate::proxy::read_head;

#[derive(Clone, Debug)]
pub struct Call {
    pub action: String,
    pub request: Value,
    pub at: Instant,
}

/// It is given the call, and a way to pass a request on. `None` cuts the connection.
type Handler = Arc<dyn Fn(&Call, &dyn Fn(&Value) -> Reply) -> Option<Reply> + Send + Sync>;

#[derive(Default)]
struct State {
    handler: Option<Handler>,
    calls: Vec<Call>,
}

/// It listens until the program ends.
pub struct Gateway {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Call {
    /// Empty if it is about no one queue.
    pub fn queue(&self) -> &str {
        let named = self.request["QueueUrl"].as_str().or(self.request["QueueName"].as_str());
        named.unwrap_or_default().rsplit('/').next().unwrap()
    }
}

impl Gateway {
    pub(super) fn start(rules: Arc<Rules>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        spawn(move || {
            for client in listener.incoming().flatten() {
                let (rules, state) = (rules.clone(), shared.clone());
                spawn(move || serve(&client, &rules, &state));
            }
        });
        Gateway { endpoint, state }
    }

    pub fn handle(
        &self,
        handler: impl Fn(&Call, &dyn Fn(&Value) -> Reply) -> Option<Reply> + Send + Sync + 'static,
    ) {
        self.state.lock().unwrap().handler = Some(Arc::new(handler));
    }

    /// Back to passing everything on.
    pub fn restore(&self) {
        self.state.lock().unwrap().handler = None;
    }

    /// Those whose action starts with `action`.
    pub fn calls(&self, action: &str) -> Vec<Call> {
        let state = self.state.lock().unwrap();
        state.calls.iter().filter(|call| call.action.starts_with(action)).cloned().collect()
    }
}

fn serve(mut client: &TcpStream, rules: &Rules, state: &Mutex<State>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut input = BufReader::new(client);
    while let Some(head) = read_head(&mut input)? {
        let mut body = vec![0; head.size as usize];
        input.read_exact(&mut body)?;
        let action =
            head.head.lines().find_map(|line| line.split_once("AmazonSQS.")).unwrap_or_default().1;
        let call = Call {
            action: action.to_owned(),
            request: serde_json::from_slice(&body)?,
            at: Instant::now(),
        };
        let handler = {
            let mut state = state.lock().unwrap();
            state.calls.push(call.clone());
            state.handler.clone()
        };
        let pass_on = |request: &Value| rules.call(action, request);
        let reply = handler
            .map_or_else(|| Some(pass_on(&call.request)), |handler| handler(&call, &pass_on));
        let Some((status, reply)) = reply else { break };
        let reply = reply.to_string();
        let head = format!(
            "HTTP/1.1 {status} Reply\r\ncontent-type: application/x-amz-json-1.0\r\ncontent-length: {}",
            reply.len()
        );
        client.write_all(format!("{head}\r\n\r\n{reply}").as_bytes())?;
    }
    Ok(())
}
