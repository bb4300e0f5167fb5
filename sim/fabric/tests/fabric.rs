//! The fabric on its own, with the test in place of a card.

use std::{
    io,
    process::Command,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use mlx4_fabric::{
    Attachment, DEFAULT_TOPOLOGY, Fabric, Host, Inbox, Link, LinkState, Patience, Port, PortStatus,
    Relay, Tools,
};

const MAD: usize = 28;
const LONG_ENOUGH: Duration = Duration::from_secs(60);

struct Plug {
    arrived: mpsc::Sender<Vec<u8>>,
    status: Arc<Mutex<PortStatus>>,
}

impl Port for Plug {
    fn receive(&self, packet: &[u8]) {
        let _ = self.arrived.send(packet.to_vec());
    }

    fn status(&self) -> PortStatus {
        *self.status.lock().unwrap()
    }
}

struct NoDriver;

impl Host for NoDriver {
    fn attach(&self, _: Inbox) -> io::Result<Box<dyn Attachment>> {
        Err(io::Error::other("no driver"))
    }
}

fn plugged_in() -> (Link, mpsc::Receiver<Vec<u8>>, Arc<Mutex<PortStatus>>) {
    let fabric = Fabric::start(&Tools::find(), DEFAULT_TOPOLOGY).unwrap();
    let (arrived, packets) = mpsc::channel();
    let status = Arc::new(Mutex::new(PortStatus {
        state: LinkState::Init,
        ..PortStatus::default()
    }));
    let plug = Plug {
        arrived,
        status: status.clone(),
    };
    (Link::connect(&fabric, plug).unwrap(), packets, status)
}

/// Get(NodeInfo) by a directed route.
fn node_info_request(tid: u64, hop_pointer: u8, route: &[u8]) -> Vec<u8> {
    let mut packet = vec![0; MAD + 256];
    packet[..12].copy_from_slice(b"\xf0\x02\xff\xff\x00\x48\xff\xff\x64\x00\xff\xff");
    let mad = &mut packet[MAD..];
    mad[..8].copy_from_slice(&[1, 0x81, 1, 1, 0, 0, hop_pointer, route.len() as u8]);
    mad[8..16].copy_from_slice(&tid.to_be_bytes());
    mad[17] = 0x11;
    mad[32..36].fill(0xff);
    mad[129..][..route.len()].copy_from_slice(route);
    packet
}

#[test]
fn a_reply_keeps_the_whole_tid_and_a_bad_hop_pointer_gets_none() {
    let (link, packets, _) = plugged_in();
    link.transmit(&node_info_request(1, 0, &[1]));
    link.transmit(&node_info_request(2, 1, &[1, 7]));
    link.transmit(&node_info_request(0x1122_3344_5566_7788, 1, &[1, 3]));

    let reply = packets.recv_timeout(LONG_ENOUGH).unwrap();
    assert_eq!(reply.len(), 288);
    assert_eq!(reply[MAD + 3..MAD + 8], [0x81, 0x80, 0, 1, 2]);
    assert_eq!(
        reply[MAD + 8..][..8],
        0x1122_3344_5566_7788_u64.to_be_bytes()
    );
}

#[test]
fn a_route_back_to_the_card_reaches_the_card() {
    let (link, packets, _) = plugged_in();
    link.transmit(&node_info_request(1, 1, &[1, 2]));

    let request = packets.recv_timeout(LONG_ENOUGH).unwrap();
    assert_eq!(request[MAD + 3..MAD + 8], [1, 0, 0, 2, 2]);
    assert_eq!(request[MAD + 16..MAD + 20], [0, 0x11, 0, 0]);
    assert_eq!(request[MAD + 193..][..2], [2, 0], "the return path");
}

#[test]
fn a_program_on_another_node_gets_the_cards_answer() {
    let (link, packets, _) = plugged_in();
    let relay = Relay::start(&link, NoDriver, Patience::of(LONG_ENOUGH)).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let query = Command::new(Tools::find().program("smpquery").unwrap())
        .args(["-t", "60000", "-D", "nodeinfo", "0,1,2"])
        .envs(relay.environment())
        .env("SIM_HOST", "peer")
        .current_dir(&scratch)
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();

    let mut packet = packets.recv_timeout(LONG_ENOUGH).unwrap();
    let mad = &mut packet[MAD..];
    mad[3] = 0x81;
    mad[4] = 0x80;
    mad[76..84].copy_from_slice(&0x0123_4567_89ab_cdef_u64.to_be_bytes());
    mad[192 + 2] = 1;
    link.transmit(&packet);

    let output = query.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("0x0123456789abcdef"));
}

#[test]
fn a_bad_topology_is_explained() {
    let complaint = |text: &str| {
        Fabric::start(&Tools::find(), text)
            .err()
            .unwrap()
            .to_string()
    };
    let changed = |from, to| complaint(&DEFAULT_TOPOLOGY.replace(from, to));
    assert_eq!(complaint("hello\n"), "it describes no node");
    assert!(changed("dut", "other").contains("no node named \"dut\""));
    let bad_port = changed("[3] ", "[9] ");
    assert!(
        bad_port.starts_with("line 4: ibsim says: bad port num 9"),
        "{bad_port}"
    );
    let dangling = changed("Hca 1 \"peer\"", "Hca 1 \"pear\"");
    assert!(dangling.contains("peer"), "{dangling}");
}
