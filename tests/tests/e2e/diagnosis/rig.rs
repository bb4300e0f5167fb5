//! The walk on a simulated fabric in this process, with no driver and no waiting.

use anyhow::{Context, Result};
use fastrand::Rng;
use ib_diag::{Finding, Request, Session, Transport};
use ib_mad::{Mad, method};
use ib_topology::Topology;
use ib_wire::UdAddress;
use mlx4_fabric::{Fabric, Host};

const WINDOW: usize = 8;
const TRIES: usize = 3;

/// Sees each request with its reply, and may change the reply.
type Tamper = Box<dyn FnMut(&Request, &mut Option<Mad>)>;

pub struct Rig {
    fabric: Fabric,
    host: Host,
    /// Replies come back in any order.
    ended: Vec<(u64, Option<Mad>)>,
    pub rng: Rng,
    pub tamper: Tamper,
    pub m_keys: Vec<u64>,
    pub requests: usize,
    pub timeouts: usize,
}

impl Rig {
    /// On port 1 of `dut`, after `commands`.
    pub fn new(topology: &Topology, commands: &[&str]) -> Self {
        let fabric = Fabric::new(topology).unwrap();
        let rig = Self {
            host: Host::attach(&fabric, fabric.find("dut").unwrap(), || {}).unwrap(),
            fabric,
            ended: Vec::new(),
            rng: Rng::with_seed(1),
            tamper: Box::new(|_, _| {}),
            m_keys: Vec::new(),
            requests: 0,
            timeouts: 0,
        };
        commands.iter().for_each(|command| rig.command(command));
        rig
    }

    pub fn command(&self, command: &str) {
        self.fabric.command(command).unwrap();
    }

    pub fn walk(&mut self) -> ib_diag::Fabric {
        let m_keys = self.m_keys.clone();
        ib_diag::walk(&mut Session::new(self, WINDOW), &m_keys).unwrap()
    }
}

impl Transport for Rig {
    fn send(&mut self, tag: u64, request: &Request) -> Result<()> {
        assert_eq!(request.mad.method(), method::GET, "a walk only reads");
        assert!(!request.mad.is_smp() || self.ended.len() < WINDOW);
        let address = UdAddress {
            destination_lid: request.lid,
            ..UdAddress::default()
        };
        let mut tries = (0..TRIES).filter_map(|_| {
            if request.mad.hop_count() == 0 {
                return self.host.ask(1, &request.mad.0);
            }
            self.host.send(1, &address, 0, &request.mad.0);
            self.host.receive().map(|received| received.mad)
        });
        let mut reply = tries.next().map(Mad);
        (self.tamper)(request, &mut reply);
        self.requests += 1;
        self.timeouts += usize::from(reply.is_none());
        self.ended.push((tag, reply));
        Ok(())
    }

    fn receive(&mut self) -> Result<(u64, Option<Mad>)> {
        let index = self.rng.choice(0..self.ended.len());
        Ok(self
            .ended
            .swap_remove(index.context("this would wait for ever")?))
    }
}

/// The findings but for the two that every fabric without a manager has.
pub fn findings(fabric: &ib_diag::Fabric) -> Vec<Finding> {
    let mut findings = ib_diag::diagnose(fabric);
    findings.retain(|each| each.code != "no_master" && !each.message.starts_with("None of the"));
    findings
}

/// `code: message` of each.
pub fn lines(findings: &[Finding]) -> Vec<String> {
    findings
        .iter()
        .map(|each| format!("{}: {}", each.code, each.message))
        .collect()
}
