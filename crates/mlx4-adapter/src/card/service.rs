//! One turn of the service thread: what events, completions and clients have left to do.

use connectx::entry::EventType;
use mlx4_stats::AdapterCounter;

use super::{Card, Complaint, of_port};
use crate::events::PortNews;
use crate::{Fault, Platform, Qp, State};

/// MADs of one port in one turn, so that neither the other port nor a power-down waits long.
const AGENT_BUDGET: usize = 16;

impl<P: Platform> Card<'_, P> {
    /// Work that is left over asks for another turn by itself.
    pub fn serve(&mut self) {
        if self.is_running()
            && let Err(fault) = self.take_turn()
        {
            self.fail(fault);
        }
    }

    pub fn is_running(&self) -> bool {
        self.adapter.state() == State::Running
    }

    /// Fails only if the card must be restarted.
    fn take_turn(&mut self) -> Result<(), Fault> {
        self.control.fault.map_or(Ok(()), Err)?;
        let mut news = self.adapter.events.take_news();
        if let Some(fault) = news.overrun {
            self.adapter
                .statistics
                .add(AdapterCounter::EventOverflows, 1);
            return Err(fault);
        }
        if let Some((kind, count)) = news.remark {
            (0..count).for_each(|_| self.complain(Complaint::Event(kind)));
            if kind == EventType::DEVICE_FATAL {
                self.check_alive("the health check")?;
            }
        }
        self.mask_storms(news.storms)?;

        for port in self.served_ports() {
            self.serve_port(port, *of_port(&mut news.ports, port))?;
        }
        self.watch()
    }

    fn serve_port(&mut self, port: u8, news: PortNews) -> Result<(), Fault> {
        let adapter = self.adapter;
        for (qp, has_failed) in Qp::ALL.into_iter().zip(news.failed_qps) {
            self.recover_from_errors(port, qp, has_failed)?;
        }
        if news.tables_changed {
            self.attempt(|card| card.read_tables(port))?;
        }
        if news.info_changed {
            self.attempt(|card| card.read_port_info(port))?;
        }
        self.attempt(|card| card.announce_capabilities(port))?;
        for _ in 0..AGENT_BUDGET {
            let had_job = self.is_running()
                && self.attempt(|card| Ok(card.do_agent_job(port)? | card.loop_back(port)?))?
                    != Some(false);
            adapter.on_port(port, |port| port.poll_backlog(adapter));
            if !had_job {
                break;
            }
        }
        // A queue that has recovered has room again.
        adapter.on_port(port, |port| port.run_mad_service(adapter));
        Ok(())
    }
}
