//! `--tap`: Linux's IP stack on top of two miniports.

use std::process::Command;

use mlx4_tests::{finish, program};

/// `ib1` moves to a namespace of its own, where it is renamed. The carrier is read from `LOWER_UP`:
/// Linux updates `NO-CARRIER` up to a second later.
const SCRIPT: &str = r#"
retry() { tries=0; until "$@"; do tries=$((tries + 1)); [ $tries -lt 1200 ] || exit 99; sleep 0.05; done; }
has_carrier() { busybox ip link show ib0 | grep -q LOWER_UP; }
far() { nsenter -t $far -n busybox "$@"; }
busybox ip link show ib0 > before
unshare -n sh -c 'touch ready; exec sleep 1000' & far=$!
retry test -e ready
busybox ip link set ib1 netns $far
far ip link set ib1 name eth7
far ip link set eth7 up
busybox ip address add 10.0.0.1/24 dev ib0; busybox ip address add fd00::1/64 dev ib0
far ip address add 10.0.0.2/24 dev eth7; far ip address add fd00::2/64 dev eth7
SIM_HOST=sm opensm >/dev/null &
retry has_carrier
for size in 56 5000; do
    retry busybox ping -c 1 -W 2 -s $size 10.0.0.2
    retry busybox ping6 -c 1 -W 2 -s $size fd00::2
    retry far ping6 -c 1 -W 2 -s $size fd00::1
done
mlx4sim event link-down; retry eval '! has_carrier'
mlx4sim event link-up; retry has_carrier
retry far ping -c 1 -W 2 10.0.0.1
"#;

#[test]
#[ignore = "needs /dev/net/tun and user namespaces"]
fn two_tap_devices_carry_ip() {
    let mut command = Command::new("unshare");
    command.arg("-rn").arg(program("mlx4sim"));
    command.args("run --node dut --node peer --tap ib --mad-timeout 20000".split(' '));
    command.args(["--", "sh", "-ec", SCRIPT]);
    let before = finish(command).success().read("before");
    assert!(
        before.contains(",UP") && !before.contains("LOWER_UP") && before.contains("mtu 2044"),
        "{before}"
    );
    // From the GUID of port 1, 0x0002c90300a1b2c1.
    assert!(before.contains("02:02:c9:a1:b2:c1"), "{before}");
}
