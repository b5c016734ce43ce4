//! Enough of S3, in memory, to hold an archive that a real server would take an hour to fill.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use jiff::Timestamp;
use rig::{BUCKET, millis};

#[derive(Default)]
pub struct MemoryStore {
    objects: RwLock<BTreeMap<String, (Vec<u8>, Timestamp)>>,
    pub requests: AtomicU64,
    /// Added to each request.
    pub delay_millis: AtomicU64,
}

impl MemoryStore {
    /// Returns its port.
    pub fn serve(self: &Arc<Self>) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 1024).unwrap();
        let (port, store) = (listener.local_addr().unwrap().port(), self.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let store = store.clone();
                std::thread::spawn(move || store.attend(&client));
            }
        });
        port
    }

    pub fn put(&self, key: String, bytes: Vec<u8>) {
        self.objects.write().unwrap().insert(key, (bytes, Timestamp::now()));
    }

    pub fn delete(&self, key: &str) {
        self.objects.write().unwrap().remove(key);
    }

    pub fn bytes_under(&self, prefix: &str) -> usize {
        let objects = self.objects.read().unwrap();
        objects.iter().filter(|it| it.0.starts_with(prefix)).map(|it| it.1.0.len()).sum()
    }

    fn attend(&self, mut client: &TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut input = BufReader::new(client);
        loop {
            let lines = input.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(first) = head.first() else { return Ok(()) };
            let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
            let mut body = vec![0; header("content-length: ").map_or(0, |it| it.parse().unwrap())];
            input.read_exact(&mut body)?;
            self.requests.fetch_add(1, Relaxed);
            std::thread::sleep(millis(self.delay_millis.load(Relaxed)));
            let (status, body) = self.answer(first, header("range: bytes="), body);
            let head = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n", body.len());
            client.write_all(&[head.as_bytes(), &body].concat())?;
        }
    }

    fn answer(&self, request: &str, range: Option<&str>, body: Vec<u8>) -> (u16, Vec<u8>) {
        let mut words = request.split(' ');
        let (method, target) = (words.next().unwrap(), words.next().unwrap());
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let key = path[1 + BUCKET.len()..].trim_start_matches('/');
        match method {
            "PUT" => self.put(key.to_owned(), body),
            "DELETE" => self.delete(key),
            _ if key.is_empty() => return (200, self.list(query).into()),
            _ => {
                let objects = self.objects.read().unwrap();
                let Some((bytes, _)) = objects.get(key) else {
                    return (404, b"<Error><Code>NoSuchKey</Code></Error>".into());
                };
                let ends = range.and_then(|range| range.split_once('-'));
                let (first, last) = ends
                    .map_or((0, usize::MAX), |it| (it.0.parse().unwrap(), it.1.parse().unwrap()));
                return (200, bytes[first..=last.min(bytes.len() - 1)].to_vec());
            }
        }
        (200, Vec::new())
    }

    fn list(&self, query: &str) -> String {
        let query = BTreeMap::from_iter(url::form_urlencoded::parse(query.as_bytes()));
        let get = |name| query.get(name).map(|value| &**value);
        let prefix = get("prefix").unwrap_or_default();
        let mut after =
            get("continuation-token").or(get("start-after")).unwrap_or(prefix).to_owned();
        let objects = self.objects.read().unwrap();
        let mut xml = String::from("<ListBucketResult>");
        let most = get("max-keys").map_or(1000, |most| most.parse().unwrap());
        for count in 0.. {
            let next = objects.range::<str, _>((Bound::Excluded(&*after), Bound::Unbounded)).next();
            let Some((key, (bytes, time))) = next.filter(|it| it.0.starts_with(prefix)) else {
                break;
            };
            if count == most {
                xml += &format!("<NextContinuationToken>{after}</NextContinuationToken>");
                break;
            }
            if let Some(length) = get("delimiter").and_then(|it| key[prefix.len()..].find(it)) {
                let folder = &key[..=prefix.len() + length];
                xml += &format!("<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>");
                after = format!("{folder}{}", char::MAX);
            } else {
                let size = bytes.len();
                xml += &format!("<Contents><Key>{key}</Key><Size>{size}</Size>");
                xml += &format!("<LastModified>{time:.0}</LastModified></Contents>");
                after.clone_from(key);
            }
        }
        xml + "</ListBucketResult>"
    }
}
