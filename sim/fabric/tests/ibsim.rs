//! ibsim as the judge: on the same file, after the same commands, the same SMPs get the same answers.

use std::{
    collections::{BTreeSet, VecDeque},
    fs,
    hash::{BuildHasher, RandomState},
    io::{BufRead, BufReader, Write},
    ops::Range,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use ib_wire::UdAddress;
use mlx4_fabric::{Fabric, Host, Tools};

type Mad = [u8; 256];

const GET: u8 = 1;
const SET: u8 = 2;
const DESCRIPTION: u8 = 0x10;
const NODE_INFO: u8 = 0x11;
const SWITCH_INFO: u8 = 0x12;
const PORT_INFO: u8 = 0x15;
const LINEAR_TABLE: u8 = 0x19;
const PERMISSIVE: u16 = 0xffff;
const DATA: usize = 64;

/// An ibsim process, with one client.
struct Ibsim {
    process: Child,
    console: BufReader<ChildStdout>,
    socket: UnixDatagram,
}

impl Ibsim {
    fn start(file: &Path, node: &str) -> Self {
        let base = format!("judge-{}", RandomState::new().hash_one(file));
        let mut process = Command::new(Tools::find().program("ibsim").unwrap())
            .arg("--start")
            .arg(file)
            .env("IBSIM_SOCKNAME", &base)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // ibsim counts the final NUL as part of a name.
        let address =
            |name: &str| SocketAddr::from_abstract_name(format!("{base}:{name}\0")).unwrap();
        let bind = |name| {
            let socket = UnixDatagram::bind_addr(&address(name)).unwrap();
            socket
                .set_read_timeout(Some(Duration::from_secs(120)))
                .unwrap();
            socket
        };
        let mut this = Self {
            console: BufReader::new(process.stdout.take().unwrap()),
            process,
            socket: bind("in1"),
        };
        // The first prompt comes before its sockets exist, the second after.
        this.wait_for_prompt();
        this.command("");

        // The magic, the client, "connect" and the length; then our sockets' number, QP and IsSM.
        let mut request = [0xdead_beef_u32, 0, 1, 64, 1, 0, 0]
            .map(u32::to_ne_bytes)
            .concat();
        request.extend(node.bytes());
        request.resize(80, 0);
        let control = bind("ctl1");
        control.send_to_addr(&request, &address("ctl")).unwrap();
        control.recv(&mut request).unwrap();
        this.socket.connect_addr(&address("out0")).unwrap();
        this
    }

    fn wait_for_prompt(&mut self) {
        let mut output = Vec::new();
        while !output.ends_with(b"sim>") {
            let length = self.console.read_until(b'>', &mut output).unwrap();
            assert_ne!(length, 0, "{}", String::from_utf8_lossy(&output));
        }
    }

    fn command(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.wait_for_prompt();
    }

    fn exchange(&self, lid: u16, smp: &Mad) -> Option<Mad> {
        // The destination LID at 0, the source LID at 4, a status at 16, and the length at 24.
        let mut datagram = [&[0; 32][..], smp].concat();
        datagram[..2].copy_from_slice(&lid.to_be_bytes());
        if lid == PERMISSIVE {
            datagram[4..6].fill(0xff);
        }
        datagram[30] = 1;
        self.socket.send(&datagram).unwrap();
        self.socket.recv(&mut datagram).unwrap();
        (datagram[16..20] == [0; 4]).then(|| datagram[32..].try_into().unwrap())
    }
}

impl Drop for Ibsim {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

struct Both {
    ibsim: Ibsim,
    fabric: Fabric,
    host: Host,
    port: u8,
}

impl Both {
    fn start(name: &str, node: &str, port: u8) -> Self {
        let file = PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "../../tests/data", name]);
        let fabric = Fabric::parse(&fs::read(&file).unwrap()).unwrap();
        Self {
            ibsim: Ibsim::start(&file, node),
            host: Host::attach(&fabric, fabric.find(node).unwrap(), || {}).unwrap(),
            fabric,
            port,
        }
    }

    fn command(&mut self, line: &str) {
        self.ibsim.command(line);
        self.fabric.command(line).unwrap();
    }

    /// Asserts that both answer or neither, alike in the status and in `fields` of the data.
    fn exchange(&self, lid: u16, smp: &Mad, fields: &[Range<usize>]) -> Option<[u8; 64]> {
        let address = UdAddress {
            destination_lid: lid,
            ..UdAddress::default()
        };
        self.host.send(self.port, &address, 0, smp);
        let ours = self.host.receive().map(|received| received.mad);
        let compared = |mad: Mad| {
            let data = fields
                .iter()
                .map(|field| mad[DATA..][field.clone()].to_vec());
            (mad[3..6].to_vec(), Vec::from_iter(data))
        };
        assert_eq!(
            ours.map(compared),
            self.ibsim.exchange(lid, smp).map(compared),
            "attribute {:#x}, modifier {}, LID {lid}, route {:?}",
            smp[17],
            smp[23],
            &smp[129..][..smp[7].into()]
        );
        ours.map(|mad| mad[DATA..][..64].try_into().unwrap())
    }

    fn get(
        &self,
        route: &[u8],
        attribute: u8,
        modifier: u8,
        fields: &[Range<usize>],
    ) -> Option<[u8; 64]> {
        self.exchange(PERMISSIVE, &smp(GET, attribute, modifier, route), fields)
    }

    /// Compares every node and port that can be reached, and returns the number of nodes.
    fn walk(&self) -> usize {
        let (mut seen, mut routes) = (BTreeSet::new(), VecDeque::from([vec![self.port]]));
        while let Some(route) = routes.pop_front() {
            // The type, the ports, the node's and the port's GUID, and the port of entry.
            let Some(node) = self.get(&route, NODE_INFO, 0, &[2..4, 12..28, 36..37]) else {
                continue;
            };
            if !seen.insert(node[12..20].to_vec()) {
                continue;
            }
            self.get(&route, DESCRIPTION, 0, &[0..32, 32..64]);
            let is_switch = node[2] == 2;
            for port in if is_switch {
                1..=node[3]
            } else {
                node[36]..=node[36]
            } {
                // The LID, the port of entry, and the physical state.
                let info = self.get(&route, PORT_INFO, port, &[16..18, 28..29, 33..34]);
                let is_up = info.is_some_and(|info| info[33] >> 4 == 5);
                if is_up {
                    self.get(&route, PORT_INFO, port, &[28..29, 31..32]);
                }
                if is_switch {
                    routes.push_back([&route[..], &[port]].concat());
                }
            }
        }
        seen.len()
    }

    fn change(&self, route: &[u8], attribute: u8, modifier: u8, edit: impl Fn(&mut [u8])) {
        let mut set = smp(SET, attribute, modifier, route);
        set[DATA..][..64].copy_from_slice(&self.get(route, attribute, modifier, &[]).unwrap());
        edit(&mut set[DATA..]);
        self.exchange(PERMISSIVE, &set, &[]).unwrap();
    }
}

fn smp(method: u8, attribute: u8, modifier: u8, route: &[u8]) -> Mad {
    let mut mad = [0; 256];
    mad[..8].copy_from_slice(&[1, 0x81, 1, method, 0, 0, 0, route.len() as u8]);
    (mad[17], mad[23]) = (attribute, modifier);
    mad[32..36].fill(0xff);
    mad[129..][..route.len()].copy_from_slice(route);
    mad
}

#[test]
fn each_test_fabric_looks_the_same() {
    for (file, node, port, count) in [
        ("three-hosts.net", "dut", 1, 4),
        ("faults/narrow.net", "dut", 1, 3),
        ("faults/both-ports.net", "peer", 1, 3),
        ("faults/dump.net", "H-0002c90300000b10", 1, 3),
        ("fat-tree-648.net", "dut", 1, 648 + 54),
    ] {
        assert_eq!(Both::start(file, node, port).walk(), count, "{file}");
    }
}

#[test]
fn console_commands_have_the_same_effects() {
    let mut both = Both::start("three-hosts.net", "dut", 1);
    for (command, count) in [
        (r#"Baselid "peer"[1] 77"#, 4),
        (r#"Unlink "sw"[3]"#, 3),
        (r#"ReLink "sw"[3]"#, 4),
        (r#"Unlink "sm""#, 3),
        (r#"Link "sm"[1] "sw"[7]"#, 4),
        (r#"Error "peer" 100"#, 3),
        (r#"Error "peer" 0"#, 4),
    ] {
        both.command(command);
        assert_eq!(both.walk(), count, "{command}");
    }
}

#[test]
fn a_written_table_routes_the_same() {
    let both = Both::start("three-hosts.net", "dut", 1);
    for (route, port, lid) in [
        (&[][..], 1, 2),
        (&[1], 0, 4),
        (&[1, 1], 1, 1),
        (&[1, 3], 1, 3),
    ] {
        both.change(route, PORT_INFO, port, |info| {
            (info[17], info[32], info[33]) = (lid, 0, 0)
        });
    }
    // ibsim, unlike a switch, routes SMPs by LID only over active links.
    for state in [3, 4] {
        let hosts = [(&[][..], 1), (&[1, 1], 1), (&[1, 3], 1)];
        for (route, port) in hosts
            .into_iter()
            .chain((1..=3).map(|port| (&[1][..], port)))
        {
            both.change(route, PORT_INFO, port, |info| {
                (info[32], info[33]) = (state, 0)
            });
        }
    }
    both.change(&[1], SWITCH_INFO, 0, |info| info[7] = 5);
    both.change(&[1], LINEAR_TABLE, 0, |table| {
        table[1..5].copy_from_slice(&[1, 2, 3, 0])
    });
    both.get(&[1], LINEAR_TABLE, 0, &[0..32, 32..64]).unwrap();
    let mut by_lid = smp(GET, NODE_INFO, 0, &[]);
    by_lid[1] = 1;
    let answers = [1, 3, 4, 5].map(|lid| both.exchange(lid, &by_lid, &[2..4, 12..28]).is_some());
    assert_eq!(answers, [true, true, true, false]);
}
