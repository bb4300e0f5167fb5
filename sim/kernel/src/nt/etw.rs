//! Event Tracing for Windows, with one session that listens to every provider.

use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::{Host, State};
use crate::image::Backtrace;
use crate::scheduler::Signal;
use crate::{EtwEvent, Guid, Irql, memory};

const MOST_DESCRIPTORS: u32 = 128;
const LARGEST_EVENT: usize = 64 * 1024;
// The types of an EVENT_DATA_DESCRIPTOR.
const EVENT_METADATA: u8 = 1;
const PROVIDER_METADATA: u8 = 2;

pub const FUNCTIONS: &[Function] = &[
    blocking!("EtwRegister", Irql::PASSIVE, register).allocates(),
    blocking!("EtwUnregister", Irql::PASSIVE, unregister),
    Function::new("EtwSetInformation", Irql::PASSIVE, |state, call| {
        state.nt.etw.provider(call.arg(0)).and(SUCCESS)
    })
    .allocates(),
    Function::new("EtwWriteTransfer", Irql::HIGH, write),
];

#[derive(Default)]
pub struct Etw {
    providers: Vec<Provider>,
    /// The session's level and keyword mask.
    session: Option<(u8, u64)>,
    pub events: Vec<EtwEvent>,
}

struct Provider {
    handle: u64,
    guid: Guid,
    callback: u64,
    context: u64,
    callbacks_running: u32,
    origin: Backtrace,
}

impl Etw {
    fn provider(&mut self, handle: u64) -> Step<&mut Provider> {
        let provider = self
            .providers
            .iter_mut()
            .find(|provider| provider.handle == handle);
        provider.ok_or_else(|| broken!(Handle, "{handle:#x} is not a registered provider"))
    }

    pub fn origins(&self) -> impl Iterator<Item = &Backtrace> {
        self.providers.iter().map(|provider| &provider.origin)
    }
}

impl Host {
    pub async fn set_etw_session(&self, session: Option<(u8, u64)>) -> Step<()> {
        self.state().nt.etw.session = session;
        let handles: Vec<u64> = self
            .state()
            .nt
            .etw
            .providers
            .iter()
            .map(|p| p.handle)
            .collect();
        for handle in handles {
            self.tell_provider(handle).await?;
        }
        Ok(())
    }

    async fn tell_provider(&self, handle: u64) -> Step<()> {
        static NO_SOURCE: [u8; 16] = [0; 16];
        let session = self.state().nt.etw.session;
        let (callback, context) = match self.state().nt.etw.provider(handle) {
            Ok(provider) => {
                provider.callbacks_running += 1;
                (provider.callback, provider.context)
            }
            Err(_) => return Ok(()),
        };
        let (level, keywords) = session.unwrap_or_default();
        let source = NO_SOURCE.as_ptr() as u64;
        let arguments = [
            source,
            session.is_some().into(),
            level.into(),
            keywords,
            0,
            0,
            context,
        ];
        self.call_optional("an ETW enable callback", callback, &arguments)
            .await?;
        let mut state = self.state();
        state.nt.etw.provider(handle)?.callbacks_running -= 1;
        state.scheduler.wake(Signal::Object(handle));
        Ok(())
    }
}

async fn register(host: &Host, call: &Call<'_>) -> Step<u64> {
    let handle = host.state().wdf.new_handle();
    let provider = Provider {
        handle,
        guid: Guid(memory::read_array(call.arg(0))?),
        callback: call.arg(1),
        context: call.arg(2),
        callbacks_running: 0,
        origin: host.state().origin(call),
    };
    host.state().nt.etw.providers.push(provider);
    if host.state().nt.etw.session.is_some() {
        host.tell_provider(handle).await?;
    }
    memory::write_u64(call.arg(3), handle).and(SUCCESS)
}

async fn unregister(host: &Host, call: &Call<'_>) -> Step<u64> {
    let handle = call.arg(0);
    // Windows ignores the null handle that a failed registration leaves.
    if handle != 0 {
        let quiet = |state: &mut State| Ok(state.nt.etw.provider(handle)?.callbacks_running == 0);
        host.wait_until(Signal::Object(handle), "the enable callback", quiet)
            .await?;
        host.state()
            .nt
            .etw
            .providers
            .retain(|provider| provider.handle != handle);
    }
    SUCCESS
}

fn write(state: &mut State, call: &Call) -> Step<u64> {
    let (descriptor, count, data) = (call.arg(1), call.u32(4), call.arg(5));
    let etw = &mut state.nt.etw;
    let mut event = EtwEvent {
        provider: etw.provider(call.arg(0))?.guid,
        level: memory::read_u8(descriptor + 4)?,
        keyword: memory::read_u64(descriptor + 8)?,
        provider_metadata: Vec::new(),
        event_metadata: Vec::new(),
        data: Vec::new(),
    };
    ensure!(
        count <= MOST_DESCRIPTORS,
        Parameter,
        "{count} data descriptors"
    );
    for entry in (0..u64::from(count)).map(|index| data + 16 * index) {
        let length = memory::read_u32(entry + 8)? as usize;
        ensure!(
            event.data.len() + length <= LARGEST_EVENT,
            Parameter,
            "the event is over 64 KiB"
        );
        let part = match memory::read_u8(entry + 12)? {
            EVENT_METADATA => &mut event.event_metadata,
            PROVIDER_METADATA => &mut event.provider_metadata,
            _ => &mut event.data,
        };
        part.extend(memory::read_vec(memory::read_u64(entry)?, length)?);
    }
    let wanted = etw.session.is_some_and(|(level, keywords)| {
        (level == 0 || event.level <= level)
            && (keywords == 0 || event.keyword == 0 || event.keyword & keywords != 0)
    });
    etw.events.extend(wanted.then_some(event));
    SUCCESS
}
