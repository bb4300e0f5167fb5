//! The registration of a TraceLogging provider. `PASSIVE_LEVEL`.

use tracelogging::{Provider, ProviderEnableCallback};

use super::status::{Result, check};

/// Keeps a provider registered until it is dropped, which must happen before the image unloads.
pub struct Registration(&'static Provider);

impl Registration {
    /// `changed` runs whenever a session starts or stops listening, even before this returns.
    pub fn new(provider: &'static Provider, changed: ProviderEnableCallback) -> Result<Self> {
        // SAFETY: `drop` unregisters the provider.
        let status = unsafe { provider.register_with_callback(changed, 0) };
        check("EtwRegister", status.cast_signed()).map(|()| Self(provider))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.unregister();
    }
}
