//! Instance metadata on a loopback port. Like an instance that requires IMDSv2, it wants a token.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use super::rig::Rig;

#[derive(Clone, Default)]
pub struct Imds {
    items: Arc<Mutex<BTreeMap<String, String>>>,
    pub asked: Arc<Mutex<Vec<String>>>,
}

impl Imds {
    pub fn serve(rig: &mut Rig) -> Self {
        let (imds, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        rig.set_env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &format!("http://{}", listener.local_addr().unwrap()));
        rig.set_env("AWS_EC2_METADATA_DISABLED", "false");
        let server = imds.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| server.answer(&stream)));
        imds
    }

    fn answer(&self, mut stream: &TcpStream) {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        let path = request.split(' ').nth(1).unwrap_or_default();
        self.asked.lock().unwrap().push(path.to_owned());
        let (status, body) = match self.items.lock().unwrap().get(path) {
            _ if request.starts_with("PUT /latest/api/token ") => (200, "secret".to_owned()),
            _ if !request.contains("x-aws-ec2-metadata-token: secret") => (401, String::new()),
            Some(value) => (200, value.clone()),
            None => (404, String::new()),
        };
        let headers = "x-aws-ec2-metadata-token-ttl-seconds: 21600\r\nconnection: close";
        let _ = write!(stream, "HTTP/1.1 {status} \r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    }

    pub fn set(&self, item: &str, value: &str) {
        self.items.lock().unwrap().insert(format!("/latest/meta-data/{item}"), value.to_owned());
    }
}
