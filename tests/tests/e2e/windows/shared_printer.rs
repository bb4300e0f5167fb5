//! One thread prints for all adapters.

use std::time::Duration;

use mlx4_abi::mad::Address;
use mlx4_tests::active;
use mlx4sim::{Machine, Work};

#[test]
fn busy_adapters_take_turns_on_a_serial_debugger() {
    const ADAPTERS: usize = 3;
    let builder = Machine::builder().adapters(ADAPTERS).set("StatFlags", 0x7f);
    let machine = active(builder.kernel(|kernel| kernel.debugger_baud = Some(115_200)));
    let send = Work {
        to: Address {
            lid: 9,
            qpn: 1,
            ..Address::default()
        },
        ..Work::default()
    };
    for adapter in machine.adapters() {
        let child = adapter.child_driver(1).unwrap();
        assert_eq!(child.post(1, &vec![send.clone(); 50]).unwrap().count, 50);
    }
    // At 5% of the line's time, that is enough for about twenty packets.
    machine.kernel().advance(Duration::from_secs(25)).unwrap();
    let text = machine.take_debug_text();
    let printed: Vec<_> = (0..ADAPTERS)
        .map(|slot| {
            text.matches(&format!("mlx4_bus[{slot}] port 1 QP1 send"))
                .count()
        })
        .collect();
    let (fewest, most) = (printed.iter().min().unwrap(), printed.iter().max().unwrap());
    assert!(*fewest >= 3 && most - fewest <= 2, "{printed:?}");
    machine.finish().unwrap();
}
