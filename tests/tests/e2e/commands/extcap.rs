//! `mlx4ctl` as an extcap program, run by tshark itself.

use mlx4_tests::{Outcome, Run, program, tool, tshark};

/// Wireshark takes its extcap folder from the environment only for an ordinary user. So if the
/// tests run as root, tshark runs as `nobody`, who is given this run's folder and socket.
fn with_tshark(run: Run, script: &str) -> Outcome {
    let (mlx4ctl, tshark) = (program("mlx4ctl"), tool("tshark"));
    let (mlx4ctl, tshark) = (mlx4ctl.display(), tshark.display());
    run.script(&format!(
        r#"export HOME="$PWD" TMPDIR="$PWD" WIRESHARK_EXTCAP_DIR="$PWD/extcap"; unset XDG_CONFIG_HOME
        mkdir extcap; ln -s '{mlx4ctl}' extcap/
        as_user=
        if [ $(id -u) = 0 ]; then
            as_user='setpriv --reuid=65534 --regid=65534 --clear-groups'
            chown 65534 . "$MLX4SIM_SOCKET" "$(dirname "$MLX4SIM_SOCKET")"
        fi
        tshark() {{ $as_user '{tshark}' "$@"; }}
        listens() {{ mlx4ctl status --json -a 0 | grep -q '"readers":1'; }}
        {script}"#
    ))
    .success()
}

#[test]
fn each_infiniband_port_is_in_the_list_and_captures_its_own_packets() {
    let run = with_tshark(
        Run::new().options("--node dut --node peer --ethernet 2"),
        "tshark -D >list; grep -q mlx4_bus list
        tshark -i mlx4_bus0p1 -L >link-types
        capture() {
            tshark -i mlx4_bus0p1 -c 2 -w $1 2>>messages & retry listens
            mlx4ctl smp NodeDescription 0,1 -a 1 -t 20000 >/dev/null
            mlx4ctl smp NodeInfo 0,1 --m-key 0x5ec2e7 -t 20000 >/dev/null
            wait $!; gone() { ! listens; }; retry gone
        }
        capture masked.pcapng
        # tshark can set only options that are saved, so this call is made as the dialog would.
        : >shown.pcapng
        mlx4ctl --capture --extcap-interface mlx4_bus0p1 --fifo shown.pcapng --show-keys &
        retry listens; mlx4ctl smp NodeInfo 0,1 --m-key 0x5ec2e7 -t 20000 >/dev/null
        kill $!; wait $!
        ! tshark -i mlx4_bus0p1 -f 'lid 3' -w filtered.pcapng 2>refusal",
    );
    let list = run.read("list");
    let ours: Vec<_> = list
        .lines()
        .filter_map(|line| line.split_once(". mlx4_bus"))
        .map(|it| it.1)
        .collect();
    assert_eq!(
        ours,
        [
            "0p1 (InfiniBand MADs of adapter 0 port 1)",
            "1p1 (InfiniBand MADs of adapter 1 port 1)"
        ]
    );
    assert!(run.read("link-types").contains("ERF"));
    for (file, key) in [
        ("masked.pcapng", 0x2a2a_2a2a_2a2a_2a2a),
        ("shown.pcapng", 0x5ec2e7),
    ] {
        let fields = ["mad.method", "mad.attributeid", "smplid.mkey"];
        let rows = tshark::read(&run.path(file), &fields);
        let rows: Vec<_> = rows
            .iter()
            .map(|row| fields.map(|field| row.number(field)))
            .collect();
        assert_eq!(
            (rows.len(), rows[0], &rows[1][..2]),
            (2, [0x01, 0x11, key], &[0x81, 0x11][..])
        );
    }
    assert!(
        !run.read("messages").to_lowercase().contains("error"),
        "{}",
        run.read("messages")
    );
    assert!(
        run.read("refusal").contains("use a display filter"),
        "{}",
        run.read("refusal")
    );
}

#[test]
fn without_a_driver_the_list_is_empty_and_no_error() {
    let run = Run::new()
        .script("unset MLX4SIM_SOCKET; mlx4ctl --extcap-interfaces --extcap-version=4.4")
        .success();
    assert!(run.stdout.starts_with("extcap {version=") && run.stdout.lines().count() == 1);
}
