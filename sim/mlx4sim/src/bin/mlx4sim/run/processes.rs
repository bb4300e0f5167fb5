//! Runs the command, passes signals on to it, and leaves none of its processes behind.

use std::{
    fs, io,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

/// How often the caller is asked whether to keep going.
const TICK: Duration = Duration::from_millis(100);
/// A terminal sends Ctrl-C to the command too. Only one that seems not to have had it gets ours.
const FORWARD_INTERRUPT_AFTER: Duration = Duration::from_millis(500);
/// How long a process has to end by itself before it is killed.
const GRACE: Duration = Duration::from_secs(3);
const KILLED_BY_SIGNAL: i32 = 128;

pub struct Supervisor {
    signals: Receiver<i32>,
    command_runs: Arc<AtomicBool>,
}

impl Supervisor {
    /// Takes over Ctrl-C: the first lets the run end in good order, and a second cuts that short.
    pub fn new() -> io::Result<Self> {
        // Orphans become our children, so that they can be found.
        process::set_child_subreaper(Some(process::getpid()))?;
        let mut incoming = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGTERM])?;
        let (sender, signals) = mpsc::channel();
        let command_runs = Arc::new(AtomicBool::new(false));
        let is_for_command = command_runs.clone();
        thread::spawn(move || {
            let mut asked_before = false;
            for signal in &mut incoming {
                let is_repeat = signal != SIGCHLD && std::mem::replace(&mut asked_before, true);
                if is_repeat && !is_for_command.load(Ordering::SeqCst) {
                    std::process::exit(KILLED_BY_SIGNAL + signal);
                }
                let _ = sender.send(signal);
            }
        });
        Ok(Self {
            signals,
            command_runs,
        })
    }

    /// Runs the command to its end, or until `keep_going` says no. Returns its status as a shell would.
    pub fn run(&self, command: &mut Command, keep_going: impl Fn() -> bool) -> io::Result<u8> {
        if let Some(signal) = self.signals.try_iter().find(|&signal| signal != SIGCHLD) {
            return Ok((KILLED_BY_SIGNAL + signal) as u8);
        }
        let bystanders = descendants(&[]);
        let mut family = Family {
            head: Pid::from_child(&command.spawn()?),
            bystanders,
            status: None,
        };
        self.command_runs.store(true, Ordering::SeqCst);
        self.wait_for_head(&mut family, keep_going);
        for signal in [Signal::TERM, Signal::KILL] {
            family.signal(signal);
            let deadline = Instant::now() + GRACE;
            while !family.reap().is_empty() && Instant::now() < deadline {
                let _ = self.signals.recv_timeout(TICK);
            }
        }
        self.command_runs.store(false, Ordering::SeqCst);
        Ok(family.status.unwrap_or(u8::MAX))
    }

    fn wait_for_head(&self, family: &mut Family, keep_going: impl Fn() -> bool) {
        let mut forward_interrupt_at = None;
        while family.status.is_none() && keep_going() {
            match self.signals.recv_timeout(TICK) {
                Ok(SIGCHLD) => drop(family.reap()),
                Ok(SIGINT) => forward_interrupt_at = Some(Instant::now() + FORWARD_INTERRUPT_AFTER),
                Ok(_) => return,
                Err(_) => {}
            }
            if forward_interrupt_at
                .take_if(|time| *time <= Instant::now())
                .is_some()
            {
                family.signal(Signal::INT);
            }
        }
    }
}

/// The command and every process that it has started.
struct Family {
    head: Pid,
    /// Our own children, from before the command.
    bystanders: Vec<Pid>,
    status: Option<u8>,
}

impl Family {
    fn signal(&self, signal: Signal) {
        for pid in descendants(&self.bystanders) {
            let _ = process::kill_process(pid, signal);
        }
    }

    /// Collects those that have ended, and returns the rest.
    fn reap(&mut self) -> Vec<Pid> {
        let mut members = descendants(&self.bystanders);
        // Without /proc, the command itself can still be waited for.
        if self.status.is_none() && !members.contains(&self.head) {
            members.push(self.head);
        }
        members.retain(|&pid| {
            let Ok(Some((_, status))) = process::waitpid(Some(pid), WaitOptions::NOHANG) else {
                return true;
            };
            if pid == self.head {
                let killed = status.terminating_signal();
                let status = killed
                    .map(|signal| KILLED_BY_SIGNAL + signal)
                    .or(status.exit_status());
                self.status = status.map(|status| status as u8);
            }
            false
        });
        members
    }
}

/// Every process below this one, but for `except` and those below them.
fn descendants(except: &[Pid]) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let parents: Vec<(Pid, i32)> = entries
        .filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = fs::read(entry.path().join("stat")).ok()?;
            // "pid (name) state parent ...", where the name can hold anything.
            let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
            Some((pid, fields.split_whitespace().nth(1)?.parse().ok()?))
        })
        .filter(|(pid, _)| !except.contains(pid))
        .collect();
    let mut found = Vec::new();
    let mut unvisited = vec![process::getpid()];
    while let Some(ancestor) = unvisited.pop() {
        for &(pid, parent) in &parents {
            if parent == ancestor.as_raw_pid() && !found.contains(&pid) {
                found.push(pid);
                unvisited.push(pid);
            }
        }
    }
    found
}
