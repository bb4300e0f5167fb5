//! The registration of a TraceLogging provider.

use tracelogging::{Provider, ProviderEnableCallback};

use super::error::{Result, check};
use super::image;
use crate::Passive;
use crate::sync::Protection;

/// Keeps a provider registered until it is dropped. The driver's unloading waits for that.
///
/// Dropped above `PASSIVE_LEVEL`, it is leaked.
pub struct Registration {
    provider: &'static Provider,
    image: Option<Protection<'static>>,
}

impl Registration {
    /// `changed` runs whenever a session starts or stops listening, even before this returns.
    pub fn new(
        _: &Passive,
        provider: &'static Provider,
        changed: ProviderEnableCallback,
    ) -> Result<Self> {
        let image = Some(image::hold("EtwRegister")?);
        // SAFETY: the image stays until `drop` has unregistered the provider.
        let status = unsafe { provider.register_with_callback(changed, 0) };
        check("EtwRegister", status.cast_signed()).map(|()| Self { provider, image })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        match Passive::current() {
            Some(_) => _ = self.provider.unregister(),
            None => core::mem::forget(self.image.take()),
        }
    }
}
