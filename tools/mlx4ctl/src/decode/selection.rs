//! The user's conditions. They mean what the driver's filter does.

use ib_mad::exchange::Outcome;
use ib_mad::{Mad, method};
use mlx4_trace::Filter;

use super::entry::{Body, Entry};
use super::exchanges::Verdict;

pub struct Selection {
    pub adapter: Option<u32>,
    pub filter: Filter,
}

#[inline]
fn meets<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
    wanted.is_none() || wanted == actual
}

impl Selection {
    /// Whether there is a condition on what only our own recordings say.
    pub fn needs_origin(&self) -> bool {
        self.adapter.is_some() || self.filter.port.is_some()
    }

    /// The conditions on which all packets of an exchange agree.
    #[inline]
    pub fn passes_exchange(&self, entry: &Entry<'_>) -> bool {
        let (filter, origin) = (&self.filter, entry.place.origin);
        let port = origin.map(|origin| origin.port);
        meets(self.adapter, origin.map(|origin| origin.adapter))
            && (meets(filter.port, port) || port == Some(0))
            && meets(filter.qp, Some(entry.qp))
            && entry
                .datagram()
                .is_none_or(|it| meets(filter.class, Some(it.mad.class())))
    }

    /// The other conditions. A failed completion meets them all, and an event none that is about MADs.
    #[inline]
    pub fn passes_entry(&self, entry: &Entry<'_>) -> bool {
        let filter = &self.filter;
        match &entry.body {
            _ if entry.is_hidden => false,
            Body::Datagram(it) => filter.passes_mad(it.mad) && filter.passes_lids(it.lids()),
            Body::Failed(_) => true,
            Body::Event(event) => {
                let on_mads = Filter {
                    port: None,
                    errors_only: false,
                    ..*filter
                };
                on_mads == Filter::default() && (!filter.errors_only || event.is_error())
            }
        }
    }

    /// An exchange passes if its request does. A response's method stands for the request's, and
    /// with `--errors` only an exchange that did not succeed passes.
    pub fn passes_verdict(&self, verdict: &Verdict<'_>) -> bool {
        let (filter, request) = (&self.filter, &verdict.exchange.request);
        let mad = &request.mad;
        meets(filter.attribute, Some(mad.attribute()))
            && filter.passes_lids(request.lids())
            && (meets(filter.method, Some(mad.method()))
                || filter.method == Some(reply_method(mad)))
            && !(filter.errors_only && matches!(verdict.outcome, Outcome::Answered | Outcome::Late))
    }
}

fn reply_method(request: &Mad) -> u8 {
    match request.method() {
        method::SET => method::GET_RESP,
        method::TRAP => method::TRAP_REPRESS,
        method::GET_TRACE_TABLE => method::GET_TABLE_RESP,
        other => other | method::RESPONSE,
    }
}
