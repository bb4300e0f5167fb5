//! How a nested `mlx4sim` asks the run around it for something.
//!
//! It sends one line of JSON, then any packets, and gets one line of JSON back.

use std::{
    env,
    io::{self, BufRead, BufReader, BufWriter, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use ib_capture::{Input, Reader};
use mlx4_fabric::Fabric;
use mlx4sim::Machine;
use serde::{Deserialize, Serialize};

use crate::{event, note, post};

/// The environment variable that names the socket.
pub const PATH_VARIABLE: &str = "MLX4SIM_CONTROL";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
enum Request {
    Event(event::Options),
    Post,
}

/// A warning to pass on, or the cause of the failure.
type Answer = Result<Option<String>, String>;

pub fn ask_for_event(options: event::Options) -> Result<()> {
    ask(&Request::Event(options), |_| Ok(()))
}

pub fn ask_to_post(file: &Path) -> Result<()> {
    let name = || file.display().to_string();
    let capture = match file.to_str() {
        Some("-") => Input::new(io::stdin()).and_then(Reader::new),
        _ => Reader::open(file),
    };
    let mut capture = capture.with_context(name)?;
    ask(&Request::Post, |output| {
        post::forward(&mut capture, output).with_context(name)
    })
}

/// Sends a request, with whatever `write_body` adds, and waits until it has been carried out.
fn ask(request: &Request, write_body: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let path = env::var_os(PATH_VARIABLE)
        .context("this works only inside a run: mlx4sim run -- mlx4sim ...")?;
    let stream = UnixStream::connect(path).context("the run has ended")?;
    let mut writer = BufWriter::new(&stream);
    writeln!(writer, "{}", serde_json::to_string(&(VERSION, request))?)?;
    let written = write_body(&mut writer).and_then(|()| Ok(writer.flush()?));
    drop(writer);
    let _ = stream.shutdown(Shutdown::Write);

    let mut line = String::new();
    let _ = BufReader::new(&stream).read_line(&mut line);
    let answer: Answer = serde_json::from_str(&line).map_err(|_| anyhow!("the run has ended"))?;
    // If the run gave up, its reason explains a failed write too.
    if let Some(warning) = answer.map_err(anyhow::Error::msg)? {
        note(warning);
    }
    written
}

/// Carries out one connection's request. `before_answer` runs once it has had its effect.
pub fn serve(
    machine: &Machine,
    fabric: &Fabric,
    stream: &UnixStream,
    before_answer: impl FnOnce(),
) {
    let answer: Answer =
        carry_out(machine, fabric, BufReader::new(stream)).map_err(|error| format!("{error:#}"));
    before_answer();
    if let Ok(line) = serde_json::to_string(&answer) {
        let _ = writeln!(&mut &*stream, "{line}");
    }
}

fn carry_out(
    machine: &Machine,
    fabric: &Fabric,
    mut input: impl BufRead,
) -> Result<Option<String>> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    let (version, request): (u32, serde_json::Value) = serde_json::from_str(&line)?;
    ensure!(version == VERSION, "the run is another version of mlx4sim");
    match serde_json::from_value(request)? {
        Request::Event(options) => event::carry_out(machine, fabric, &options).map(|()| None),
        Request::Post => post::carry_out(machine, input),
    }
}
