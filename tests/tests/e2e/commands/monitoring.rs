//! What `counters` and `status` tell a monitoring system besides the totals.

use mlx4_card::Event;
use mlx4_tests::{Mlx4ctl, Run, active};
use mlx4sim::Machine;

#[test]
fn prometheus_text_has_each_ports_state_rate_and_link_layer_and_the_firmware() {
    let machine = active(Machine::builder().card(|card| card.ports[1].ethernet = true));
    let (adapter, mlx4ctl) = (machine.adapter(0), Mlx4ctl::on(&machine));
    let assert_lines = |starts: &[&str]| {
        let text = mlx4ctl.run("counters --prometheus").success().stdout;
        for start in starts {
            assert!(
                text.contains(&format!("\nmlx4_{start}")),
                "no {start} in {text}"
            );
        }
        assert_eq!(text.matches(r#"port="2""#).count(), 1, "{text}");
    };
    // The codes are PortInfo's, and ibstat gives 4x QDR as 40 Gb/s.
    assert_lines(&[
        "port_state{adapter=\"0\",port=\"1\"} 4\n",
        "port_physical_state{adapter=\"0\",port=\"1\"} 5\n",
        "port_rate_bytes_per_second{adapter=\"0\",port=\"1\"} 5000000000\n",
        r#"port_info{adapter="0",port="1",link_layer="InfiniBand","#,
        r#"port_info{adapter="0",port="2",link_layer="Ethernet","#,
        r#"adapter_info{adapter="0",model="ConnectX-3",firmware="2.11.500",board_id="MODEL_CX3","#,
        "adapter_up{adapter=\"0\"} 1\n",
    ]);
    adapter.inject(Event::LinkDown { port: 1 });
    adapter.settle().unwrap();
    assert_lines(&[
        "port_state{adapter=\"0\",port=\"1\"} 1\n",
        "port_rate_bytes_per_second{adapter=\"0\",port=\"1\"} 0\n",
    ]);
}

#[test]
fn ethernet_ports_have_a_reason_instead_of_counters() {
    let run = Run::new().options("--ethernet 1 --ethernet 2");
    let run = run.script("mlx4ctl counters; mlx4ctl counters --json >json; mlx4ctl counters --prometheus >metrics").success();
    for port in [1, 2] {
        let reason = format!("port {port} has no counters: it is an Ethernet port");
        assert!(run.stdout.contains(&reason), "{}", run.stdout);
    }
    assert!(
        run.stdout.contains("interrupts")
            && !(run.stdout.clone() + &run.read("metrics")).contains("xmit_bytes")
    );
    assert_eq!(
        run.json("json")["adapters"][0]["ethernet_ports"],
        serde_json::json!([1, 2])
    );
}
