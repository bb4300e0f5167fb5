//! The ibsim process and its console.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{Mutex, mpsc},
};

use tempfile::TempDir;

use crate::{Error, Tools, lock, spawn};

const PROMPT: &[u8] = b"sim> ";
/// ibsim splits a longer console line in two.
const LONGEST_COMMAND: usize = 120;
const TOPOLOGY_FILE: &str = "topology";
const WARNINGS_FILE: &str = "warnings";

pub struct Ibsim {
    process: Mutex<Child>,
    socket_name: String,
    directory: TempDir,
    _parent: mpsc::Sender<()>,
}

impl Ibsim {
    pub fn start(tools: &Tools, topology: &str) -> Result<Self, Error> {
        let directory = tempfile::Builder::new().prefix("ibsim-").tempdir()?;
        let unique = directory.path().file_name().unwrap_or_default().display();
        let socket_name = format!("{unique}-{}", std::process::id());
        let topology_file = directory.path().join(TOPOLOGY_FILE);
        fs::write(&topology_file, topology)?;

        let mut command = Command::new(tools.program("ibsim")?);
        command
            .arg("--start")
            .arg(topology_file)
            .env("IBSIM_SOCKNAME", &socket_name)
            .env_remove("LD_PRELOAD")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(directory.path().join(WARNINGS_FILE))?)
            // Ctrl-C must not take the fabric away before its users have stopped.
            .process_group(0);
        let (process, parent) = spawn_bound_to_us(command)?;
        let ibsim = Self {
            process: Mutex::new(process),
            socket_name,
            directory,
            _parent: parent,
        };

        let mut output = Vec::new();
        if read_to_prompt(&mut lock(&ibsim.process), &mut output).is_err() {
            return Err(Error::Topology(ibsim.complaint(&output)));
        }
        // The first prompt comes before the sockets exist, the second after.
        ibsim.console("")?;
        Ok(ibsim)
    }

    pub fn socket_name(&self) -> &str {
        &self.socket_name
    }

    pub fn console(&self, command: &str) -> io::Result<String> {
        if command.len() > LONGEST_COMMAND || command.contains('\n') {
            return Err(io::Error::other(format!(
                "an ibsim command is one line of at most {LONGEST_COMMAND} bytes"
            )));
        }
        let mut process = lock(&self.process);
        let input = process.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all(format!("{command}\n").as_bytes())?;
        let mut output = Vec::new();
        read_to_prompt(&mut process, &mut output)?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// Picks the cause out of what ibsim said as it gave up.
    fn complaint(&self, output: &[u8]) -> String {
        let warnings = fs::read(self.directory.path().join(WARNINGS_FILE)).unwrap_or_default();
        let warnings = String::from_utf8_lossy(&warnings);
        if warnings.contains("sim_init failed, status -3") {
            return "it describes no node".into();
        }
        let cause = warnings
            .lines()
            // Every port line that lacks ibnetdiscover's trailing comment draws this warning.
            .find(|line| !line.contains("cannot parse remote lid"))
            .map_or("it ended without saying why", |line| {
                // The form is "ibwarn: [pid] function: message".
                line.splitn(3, ": ").last().unwrap_or(line)
            });
        let output = String::from_utf8_lossy(output);
        let line = output
            .lines()
            .find(|line| line.starts_with("fatal:"))
            .and_then(|line| line.split_whitespace().last());
        match line {
            Some(line) => format!("line {line}: ibsim says: {}", cause.trim()),
            None => format!("ibsim says: {}", cause.trim()),
        }
    }
}

impl Drop for Ibsim {
    fn drop(&mut self) {
        let mut process = lock(&self.process);
        let _ = process.kill();
        let _ = process.wait();
    }
}

fn read_to_prompt(process: &mut Child, output: &mut Vec<u8>) -> io::Result<()> {
    let pipe = process.stdout.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut chunk = [0; 4096];
    while !output.ends_with(PROMPT) {
        match pipe.read(&mut chunk) {
            Ok(0) => return Err(io::Error::other("ibsim has ended")),
            Ok(length) => output.extend_from_slice(&chunk[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    output.truncate(output.len() - PROMPT.len());
    Ok(())
}

/// Starts a process that is killed even if this one is: an orphaned ibsim spins for ever.
///
/// Linux sends that signal when the parent *thread* ends, so the parent is a thread of its own,
/// which lives as long as the returned sender.
fn spawn_bound_to_us(mut command: Command) -> io::Result<(Child, mpsc::Sender<()>)> {
    #[expect(unsafe_code, reason = "std has no safe way to ask for a death signal")]
    // SAFETY: the closure makes one system call, without pointers, locks or allocation.
    unsafe {
        command.pre_exec(
            || match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            },
        );
    }
    let (report, started) = mpsc::channel();
    let (keep_alive, released) = mpsc::channel();
    spawn("ibsim-parent", move || {
        let _ = report.send(command.spawn());
        drop(command);
        let _ = released.recv();
    })?;
    Ok((started.recv().map_err(io::Error::other)??, keep_alive))
}
