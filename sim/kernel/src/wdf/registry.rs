//! The registry: the service's `Parameters` key, and the computer's name.

use super::driver::Driver;
use super::object::Kind;
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking, status};
use crate::host::{Host, State};
use crate::pnp::PCI_SERVICE;
use crate::{Irql, RegistryKey, Status, memory};

/// `KEY_READ` and `GENERIC_READ`. Driver isolation makes `Parameters` read-only.
const READ_ACCESS: u32 = 0x0002_0019 | 0x8000_0000;
const ACTIVE_COMPUTER_NAME: &str =
    r"\Registry\Machine\System\CurrentControlSet\Control\ComputerName\ComputerName";

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfRegistryOpenKey", Irql::PASSIVE, open_path)
        .wdf(229)
        .allocates(),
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
    let key = match state.wdf_caller(call) {
        PCI_SERVICE => RegistryKey::Parameters,
        _ => RegistryKey::ChildParameters,
    };
    open_key(state, call, key, 1)
}

fn open_path(state: &mut State, call: &Call) -> Step<u64> {
    ensure!(
        call.arg(0) == 0,
        Unimplemented,
        "the host lacks paths below an open key"
    );
    if !memory::read_unicode_string(call.arg(1))?.eq_ignore_ascii_case(ACTIVE_COMPUTER_NAME) {
        return status(Status::OBJECT_NAME_NOT_FOUND);
    }
    open_key(state, call, RegistryKey::ComputerName, 2)
}

/// The arguments from `access` on are the access mask, the attributes and the place for the handle.
fn open_key(state: &mut State, call: &Call, key: RegistryKey, access: usize) -> Step<u64> {
    ensure!(
        call.u32(access) & !READ_ACCESS == 0,
        Parameter,
        "a driver may only read this key"
    );
    let handle = state.create_loose_object(Key(key), call, call.arg(access + 1))?;
    memory::write_u64(call.arg(access + 2), handle).and(SUCCESS)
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
