//! Answers as irqbalance's `sock_handle` does: it cuts a command at 500 bytes, and shows a ban only after a scan.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::{fs, thread};

use numapod_topology::CpuSet;

use crate::mask;

#[derive(Default)]
struct State {
    from_environment: CpuSet,
    from_socket: Option<CpuSet>,
    shown: CpuSet,
    banned_interrupts: Vec<u32>,
    bans_received: usize,
    has_ended: bool,
}

/// Dropping it ends it and removes its socket.
pub struct Irqbalance {
    socket: PathBuf,
    state: Arc<Mutex<State>>,
    server: Option<JoinHandle<()>>,
}

impl Irqbalance {
    /// With `IRQBALANCE_BANNED_CPULIST` and `--banirq`.
    pub fn start(folder: &Path, banned_cpus: &str, banned_interrupts: &[u32]) -> Self {
        let socket = folder.join("irqbalance700.sock");
        let listener = fs::create_dir_all(folder).and_then(|()| UnixListener::bind(&socket)).expect("a socket");
        let cpus: CpuSet = banned_cpus.parse().expect("a CPU list");
        let banned_interrupts = banned_interrupts.into();
        let state = State { from_environment: cpus.clone(), shown: cpus, banned_interrupts, ..State::default() };
        let mut irqbalance = Self { socket, state: Arc::new(Mutex::new(state)), server: None };
        let state = irqbalance.state.clone();
        irqbalance.server = Some(thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !lock(&state).has_ended) {
                answer(stream, &state);
            }
        }));
        irqbalance
    }

    /// Takes up the latest command, and gives the ban as a list.
    pub fn scan(&self) -> String {
        let mut state = lock(&self.state);
        state.shown = state.from_socket.as_ref().unwrap_or(&state.from_environment).clone();
        state.shown.to_string()
    }

    /// As an administrator would through the socket.
    pub fn ban(&self, list: &str) {
        lock(&self.state).from_socket = Some(list.parse().expect("a CPU list"));
    }

    pub fn bans_received(&self) -> usize {
        lock(&self.state).bans_received
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn answer(mut stream: UnixStream, state: &Mutex<State>) {
    let mut buffer = [0; 500];
    let len = stream.read(&mut buffer).unwrap_or(0);
    let (command, mut state) = (String::from_utf8_lossy(&buffer[..len]), lock(state));
    if let Some(list) = command.strip_prefix("settings cpus ") {
        let list = list.strip_suffix(' ').expect("a space that ends the list");
        state.from_socket = (list != "NULL").then(|| list.parse().expect("a CPU list"));
        state.bans_received += 1;
    } else if command == "setup" {
        let banned = state.banned_interrupts.iter().map(|number| format!("IRQ {number} LOAD 0 DIFF 0 CLASS 0 "));
        let reply = format!("SLEEP 10 {}BANNED {}", String::from_iter(banned), mask::format(&state.shown));
        let _hung_up = stream.write_all(reply.as_bytes());
    }
}

impl Drop for Irqbalance {
    fn drop(&mut self) {
        lock(&self.state).has_ended = true;
        if UnixStream::connect(&self.socket).is_ok() {
            let _ended = self.server.take().map(JoinHandle::join);
        }
        let _gone = fs::remove_file(&self.socket);
    }
}
