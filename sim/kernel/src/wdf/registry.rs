//! The service's `Parameters` key.

use super::driver::Driver;
use super::object::Kind;
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking, status};
use crate::host::{Host, State};
use crate::{Irql, RegistryKey, Status, memory};

/// `KEY_READ` and `GENERIC_READ`. Driver isolation makes `Parameters` read-only.
const READ_ACCESS: u32 = 0x0002_0019 | 0x8000_0000;

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfDriverOpenParametersRegistryKey", Irql::PASSIVE, open)
        .wdf(119)
        .allocates(),
    blocking!("WdfRegistryClose", Irql::PASSIVE, close).wdf(231),
    Function::new("WdfRegistryQueryValue", Irql::PASSIVE, query)
        .wdf(235)
        .allocates(),
];

struct Key(RegistryKey);

impl Kind for Key {
    const NAME: &'static str = "WDFKEY";
    const DELETABLE: bool = true;
}

fn open(state: &mut State, call: &Call) -> Step<u64> {
    state.wdf.get::<Driver>(call.arg(0))?;
    ensure!(
        call.u32(1) & !READ_ACCESS == 0,
        Parameter,
        "a driver may only read its Parameters"
    );
    let handle = state.create_loose_object(Key(RegistryKey::Parameters), call, call.arg(2))?;
    memory::write_u64(call.arg(3), handle).and(SUCCESS)
}

async fn close(host: &Host, call: &Call<'_>) -> Step<u64> {
    host.state().wdf.get::<Key>(call.arg(0))?;
    host.delete_object(call.arg(0)).await.and(SUCCESS)
}

fn query(state: &mut State, call: &Call) -> Step<u64> {
    let key = state.wdf.get::<Key>(call.arg(0))?.0;
    let name = memory::read_unicode_string(call.arg(1))?.to_lowercase();
    let Some(value) = state.wdf.registry.get(&(key, name)) else {
        return status(Status::OBJECT_NAME_NOT_FOUND);
    };
    memory::write_optional(call.arg(4), &(value.data.len() as u32).to_le_bytes())?;
    memory::write_optional(call.arg(5), &value.kind.to_le_bytes())?;
    if value.data.len() > call.u32(2) as usize {
        return status(Status::BUFFER_OVERFLOW);
    }
    memory::write_optional(call.arg(3), &value.data).and(SUCCESS)
}
