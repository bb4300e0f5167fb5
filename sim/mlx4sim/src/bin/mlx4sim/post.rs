//! `mlx4sim post`: the nested program reads the capture, and the run plays the child driver.

use std::{
    io::{BufRead, Write},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use ib_capture::{Link, Reader};
use ib_wire::UdHeader;
use mlx4_abi::bus::{COMPLETION_SENT, SEND_IMMEDIATE, SEND_SIGNALED, SEND_SOLICITED, status};
use mlx4_abi::mad::{Address, GlobalRoute, MAD_SIZE};
use mlx4_kernel::{Kernel, Status};
use mlx4sim::{Buffer, ChildDriver, Machine, Work};

use crate::{event::find_adapter, note};

const PORT: u8 = 1;
/// The most sends in one chain.
const CHAIN: usize = 32;
/// By then the driver's watchdog has given up on a stalled queue.
const COMPLETION_LIMIT: Duration = Duration::from_secs(60);

/// Writes each MAD as a 16-bit length, its headers and its payload.
pub fn forward(capture: &mut Reader<'_>, output: &mut dyn Write) -> Result<()> {
    let (mut mads, mut others) = (0, 0);
    loop {
        let packet = match capture.next_packet() {
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            Err(cut @ ib_capture::Error::CutOff { .. }) => {
                note(format_args!("{cut}; posting what comes before"));
                break;
            }
            Err(error) => return Err(error.into()),
        };
        let Some(mad) = packet
            .management()
            .filter(|mad| packet.link == Link::InfiniBand && mad.payload.len() <= MAD_SIZE)
        else {
            others += 1;
            continue;
        };
        let length = mad.header.packed_len() + mad.payload.len();
        output.write_all(&(length as u16).to_le_bytes())?;
        output.write_all(&packet.data[..length])?;
        mads += 1;
    }
    if others > 0 || mads == 0 {
        note(format_args!(
            "the capture has {mads} MADs; {others} other packets were left out"
        ));
    }
    Ok(())
}

/// Posts what [`ask`] sends. Returns a warning if the card did not send them all.
pub fn carry_out(machine: &Machine, mut input: impl BufRead) -> Result<Option<String>> {
    let mut poster = Poster::new(machine).context("adapter 0 cannot send")?;
    let mut packet = Vec::new();
    while !input.fill_buf()?.is_empty() {
        let mut length = [0; 2];
        input.read_exact(&mut length)?;
        packet.resize(u16::from_le_bytes(length).into(), 0);
        input.read_exact(&mut packet)?;
        let (header, payload) = UdHeader::parse(&packet)?;
        poster.add(&header, payload)?;
    }
    poster.flush()?;
    let Poster { posted, failed, .. } = poster;
    Ok((failed > 0).then(|| format!("{failed} of {posted} sends completed with an error")))
}

struct Poster<'a> {
    kernel: &'a Kernel,
    child: ChildDriver,
    buffer: Buffer,
    pkeys: Vec<u16>,
    /// Sends that wait to be posted together, all on `qp`.
    chain: Vec<Work>,
    qp: u32,
    posted: usize,
    failed: usize,
}

impl<'a> Poster<'a> {
    fn new(machine: &'a Machine) -> Result<Self> {
        let child = find_adapter(machine, 0)?.child_driver(PORT)?;
        let pkeys = (0..=u16::MAX).map_while(|index| child.query_pkey(index).ok());
        Ok(Self {
            kernel: machine.kernel(),
            buffer: child.allocate_buffer((CHAIN * MAD_SIZE) as u32)?,
            pkeys: pkeys.collect(),
            child,
            chain: Vec::new(),
            qp: 0,
            posted: 0,
            failed: 0,
        })
    }

    fn add(&mut self, header: &UdHeader, payload: &[u8]) -> Result<()> {
        let qp = header.deth.source_qpn.min(1);
        if qp != self.qp || self.chain.len() == CHAIN {
            self.flush()?;
            self.qp = qp;
        }
        let offset = self.chain.len() * MAD_SIZE;
        let segments = match payload {
            [] => Vec::new(),
            _ => vec![self.child.stage(self.buffer, offset, payload)?],
        };
        let option = |is_set, bit| if is_set { bit } else { 0 };
        self.chain.push(Work {
            id: (self.posted + self.chain.len() + 1) as u64,
            options: SEND_SIGNALED
                | option(header.immediate.is_some(), SEND_IMMEDIATE)
                | option(header.bth.solicited_event, SEND_SOLICITED),
            immediate: header.immediate.unwrap_or(0),
            to: self.destination(header),
            segments,
        });
        Ok(())
    }

    fn destination(&self, header: &UdHeader) -> Address {
        let pkey_index = self.pkeys.iter().position(|&key| key == header.bth.pkey);
        let route = header.grh.map(|grh| GlobalRoute {
            source_gid: grh.source_gid,
            destination_gid: grh.destination_gid,
            flow_label: grh.flow_label,
            traffic_class: grh.traffic_class,
            hop_limit: grh.hop_limit,
            reserved: 0,
        });
        Address {
            qpn: header.bth.destination_qpn,
            qkey: header.deth.qkey,
            lid: header.lrh.destination_lid,
            pkey_index: pkey_index.filter(|_| self.qp == 1).unwrap_or(0) as u16,
            service_level: header.lrh.service_level,
            has_route: route.is_some().into(),
            route: route.unwrap_or_default(),
            ..Address::default()
        }
    }

    /// Posts the chain, and waits until its payloads can be overwritten.
    fn flush(&mut self) -> Result<()> {
        while !self.chain.is_empty() {
            let posted = self.child.post(self.qp, &self.chain)?;
            self.chain.drain(..posted.count);
            self.posted += posted.count;
            self.collect(posted.count)?;
            let is_progress = posted.status == status::QUEUE_FULL && posted.count > 0;
            if posted.status != status::SUCCESS && !is_progress {
                let status = Status(posted.status.cast_unsigned());
                bail!("the driver refused MAD {} with {status}", self.posted + 1);
            }
        }
        Ok(())
    }

    fn collect(&mut self, mut outstanding: usize) -> Result<()> {
        let deadline = self.kernel.now() + COMPLETION_LIMIT;
        let mut pause = Duration::from_micros(10);
        while outstanding > 0 {
            if let Some(completion) = self.child.next_completion()? {
                outstanding -= 1;
                self.failed += usize::from(completion.outcome != COMPLETION_SENT);
                continue;
            }
            ensure!(
                self.kernel.now() < deadline,
                "{outstanding} sends did not complete"
            );
            self.kernel.advance(pause)?;
            pause = (2 * pause).min(Duration::from_millis(100));
        }
        Ok(())
    }
}
