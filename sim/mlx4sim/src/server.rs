//! A Unix socket with a thread for each connection.

use std::{
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};

use crate::{Machine, ioctl_server};

/// Dropping it hangs up on every client, and waits for their threads.
pub struct Server {
    path: PathBuf,
    stopping: Arc<AtomicBool>,
    acceptor: Option<JoinHandle<()>>,
}

impl Server {
    /// Serves mlx4ctl, which finds the socket through `MLX4SIM_SOCKET`.
    pub fn for_ioctls(path: &Path, machine: &Machine) -> Result<Self> {
        let machine = machine.clone();
        Self::start(path, move |stream| {
            ioctl_server::serve(&machine, None, stream)
        })
    }

    /// Listens at `path`, and calls `serve` for each connection.
    pub fn start(path: &Path, serve: impl Fn(&UnixStream) + Send + Sync + 'static) -> Result<Self> {
        let listener =
            UnixListener::bind(path).with_context(|| format!("listening on {}", path.display()))?;
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        Ok(Self {
            path: path.into(),
            stopping,
            acceptor: Some(thread::spawn(move || accept_all(&listener, &stop, &serve))),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // Only a connection wakes the acceptor.
        if let (Ok(_), Some(acceptor)) = (UnixStream::connect(&self.path), self.acceptor.take()) {
            let _ = acceptor.join();
        }
    }
}

fn accept_all(listener: &UnixListener, stop: &AtomicBool, serve: &(impl Fn(&UnixStream) + Sync)) {
    thread::scope(|scope| {
        let mut clients: Vec<Weak<UnixStream>> = Vec::new();
        while let Ok((stream, _)) = listener.accept() {
            if stop.load(Ordering::SeqCst) {
                break;
            }
            let stream = Arc::new(stream);
            clients.retain(|client| client.strong_count() > 0);
            clients.push(Arc::downgrade(&stream));
            scope.spawn(move || serve(&stream));
        }
        for client in clients.iter().filter_map(Weak::upgrade) {
            let _ = client.shutdown(Shutdown::Both);
        }
    });
}
