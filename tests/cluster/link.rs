//! A network link that a test can cut.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Whole,
    /// Nothing gets through and nobody is told. What was sent arrives once the link is whole.
    Silent,
    /// Every connection is closed.
    Broken,
}

type Shared = Arc<(Mutex<Wire>, Condvar)>;

pub struct Link {
    pub url: String,
    wire: Shared,
}

impl Link {
    pub fn to(url: &str) -> Self {
        let target = url.strip_prefix("http://").unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Arc::new((Mutex::new(Wire::Whole), Condvar::new()));
        let link = Self { url: format!("http://{}", listener.local_addr().unwrap()), wire: wire.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&target) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let wire = wire.clone();
                    thread::spawn(move || {
                        carry(&from, &to, &wire).ok();
                        from.shutdown(Shutdown::Both).and(to.shutdown(Shutdown::Both)).ok();
                    });
                }
            }
        });
        link
    }

    pub fn set(&self, wire: Wire) {
        *self.wire.0.lock().unwrap() = wire;
        self.wire.1.notify_all();
    }
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, shared: &Shared) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 16 << 10];
    loop {
        let read = from.read(&mut buffer);
        let wire = *shared.1.wait_while(shared.0.lock().unwrap(), |wire| *wire == Wire::Silent).unwrap();
        match read? {
            count if count == 0 || wire == Wire::Broken => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}
