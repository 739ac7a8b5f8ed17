//! Serves `GET /metrics`. It shares a process with the daemon, so a client gets a fixed amount of memory and time.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers from a thread of its own, so also while a pass hangs. Returns the address that it got.
pub fn start(address: SocketAddr, registry: Registry) -> io::Result<SocketAddr> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    std::thread::Builder::new().name("metrics".into()).spawn(|| listen(listener, Arc::new(registry)))?;
    Ok(address)
}

#[tokio::main(flavor = "current_thread")]
async fn listen(listener: std::net::TcpListener, registry: Arc<Registry>) -> io::Result<()> {
    let (listener, mut clients) = (TcpListener::from_std(listener)?, JoinSet::new());
    loop {
        if clients.len() == MAX_CLIENTS {
            clients.join_next().await;
        }
        match listener.accept().await {
            Ok((client, _)) => _ = clients.spawn(timeout(PATIENCE, answer(client, registry.clone()))),
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
}

async fn answer(mut client: TcpStream, registry: Arc<Registry>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(MAX_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection.
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let mut metrics = String::new();
    let wanted = request.split([' ', '?']).take(2).eq(["GET", "/metrics"]);
    let (status, kind, body) = if wanted && encode(&mut metrics, &registry).is_ok() {
        ("200 OK", OPEN_METRICS, metrics.as_str())
    } else {
        ("404 Not Found", "text/plain", "The metrics are at /metrics.\n")
    };
    let headers = format!("Content-Type: {kind}\r\nContent-Length: {}\r\nConnection: close", body.len());
    client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_silent_or_odd_client_costs_the_others_nothing() {
        let address = start("127.0.0.1:0".parse().unwrap(), Registry::default()).unwrap();
        let ask = |request: &str| {
            let (mut stream, mut reply) = (std::net::TcpStream::connect(address).unwrap(), String::new());
            stream.write_all(request.as_bytes()).unwrap();
            stream.read_to_string(&mut reply).unwrap();
            reply
        };
        let _silent = std::net::TcpStream::connect(address).unwrap();
        assert!(ask("POST / HTTP/1.1\r\nContent-Length: 999999999999999\r\n\r\n").starts_with("HTTP/1.1 404"));
        for _ in 0..2 * MAX_CLIENTS {
            assert!(ask("GET /metrics?a=b HTTP/1.1\r\nHost: x\r\n\r\n").ends_with("\r\n\r\n# EOF\n"));
        }
    }
}
