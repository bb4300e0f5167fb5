//! `status`, `smp` and `trace`, and what all of mlx4ctl's commands have in common.

use std::process::Command;

use mlx4_card::Profile;
use mlx4_tests::{LID, Mlx4ctl, Run, active, finish, program};
use mlx4sim::Machine;
use serde_json::{Value, json};

fn without_driver(arguments: &str) -> mlx4_tests::Outcome {
    let mut command = Command::new(program("mlx4ctl"));
    command
        .args(arguments.split_whitespace())
        .env_remove(mlx4_client::frame::PATH_VARIABLE);
    finish(command)
}

#[test]
fn wrong_usage_exits_with_2_and_names_the_cause() {
    for (arguments, cause) in [
        ("flags lrh,nonsense", "item 2"),
        ("flags 0x10000", "mean nothing"),
        ("status --port 3", "--port"),
        ("filter --attribute Nonsense", "Nonsense"),
        ("filter --class 4 --attribute NodeInfo", "its class"),
        ("filter --clear --qp 0", "--clear"),
        ("smp Nonsense 1", "NodeInfo"),
        ("smp NodeInfo 1,2", "starts with 0"),
        ("capture", "--write"),
        ("counters --watch 0", "from 0.1"),
        ("counters --json --prometheus", "one of"),
        ("dump tcb 1", "mpt"),
        ("dump qp 1 -w file", "dump all"),
    ] {
        let refused = without_driver(arguments).exits(2);
        assert!(
            refused.stderr.contains(cause),
            "{arguments}: {}",
            refused.stderr
        );
    }
}

#[test]
fn without_a_driver_every_command_says_so() {
    for arguments in [
        "status",
        "flags",
        "filter",
        "trace",
        "capture -w file",
        "smp NodeInfo 0",
        "counters",
        "dump all",
    ] {
        let failed = without_driver(arguments).exits(1);
        assert!(
            failed.stderr.contains("not running any adapter"),
            "{}",
            failed.stderr
        );
        assert!(failed.stdout.is_empty() && !failed.path("file").exists());
    }
}

#[test]
fn bash_completes_with_the_completion_script() {
    let script = without_driver("completions bash").success().stdout;
    let mut bash = Command::new("bash");
    let press_tab = "COMP_WORDS=(mlx4ctl counters --pro) COMP_CWORD=2; _mlx4ctl mlx4ctl --pro counters; echo ${COMPREPLY[@]}";
    bash.arg("-c").arg(format!("{script}\n{press_tab}"));
    assert_eq!(finish(bash).success().stdout, "--prometheus\n");
}

#[test]
fn status_describes_the_modelled_card() {
    let machine = active(
        Machine::builder()
            .profile(Profile::Cx2)
            .intx(true)
            .set("StatFlags", 0x41),
    );
    let mlx4ctl = Mlx4ctl::on(&machine);
    let status = mlx4ctl.run("status --json").success().json("-");
    let adapter = &status["adapters"][0];
    let pick = |object: &Value, keys: &[&str]| {
        Value::from_iter(keys.iter().map(|&key| object[key].clone()))
    };
    assert_eq!(
        pick(
            adapter,
            &[
                "slot",
                "stat_flags",
                "device_id",
                "firmware",
                "board_id",
                "interrupt"
            ]
        ),
        json!([0, 0x41, 0x673c, "2.9.1200", "MODEL_CX2", "INTx"])
    );
    let guid = format!("{:#018x}", machine.adapter(0).port(1).unwrap().guid);
    let keys = ["port", "state", "lid", "sm_lid", "lanes", "speed", "guid"];
    assert_eq!(
        pick(&adapter["ports"][0], &keys),
        json!([1, "Active", LID, 1, 4, "QDR", guid])
    );
    assert_eq!(
        pick(&adapter["ports"][1], &keys[..6]),
        json!([2, "Down", 0, 0, null, null])
    );

    let text = mlx4ctl.run("status").success().stdout;
    let column = |word| text.lines().skip(3).find_map(|line| line.find(word));
    assert_eq!(
        (column("Active"), column("Down")),
        (column("STATE"), column("STATE")),
        "{text}"
    );
    assert!(!text.contains('\x1b'));
    let mut coloured = mlx4ctl.command("status");
    coloured.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR");
    assert!(finish(coloured).success().stdout.contains("\x1b[32mActive"));

    let missing = mlx4ctl.run("status --adapter 4").exits(1);
    assert!(
        missing.stderr.contains("there is no adapter 4"),
        "{}",
        missing.stderr
    );
}

#[test]
fn smp_reads_what_smpquery_reads() {
    let run = Run::new().script(
        "! mlx4ctl smp NodeInfo 1 2>no-lid
        mlx4ctl smp nodedesc 0,1,3 -t 20000 >peer
        opensm -o >/dev/null
        smpquery nodeinfo 1 >expected-lid;      mlx4ctl smp NodeInfo 1 -t 20000 --json >lid
        smpquery -D nodeinfo 0,1 >expected-route; mlx4ctl smp 0x11 0,1 -t 20000 --json >route
        smpquery -D nodeinfo 0 >expected-local; mlx4ctl smp nodeinfo 0 -t 20000 --json >local
        mlx4ctl smp NodeInfo 0,1,7 -t 50 2>silent || echo $? >>silent
        mlx4ctl smp SwitchInfo 0 -t 20000 >refused 2>&1 || echo $? >>refused",
    );
    let run = run.success();
    for name in ["lid", "route", "local"] {
        let expected = run.read(&format!("expected-{name}"));
        let field = |label| {
            expected
                .lines()
                .find_map(|line| line.strip_prefix(label))
                .unwrap()
                .trim_start_matches('.')
        };
        let data = &run.json(name)["data"];
        assert_eq!(data["NodeGUID"], field("Guid:"), "{data}");
        assert_eq!(data["NumPorts"].to_string(), field("NumPorts:"));
    }
    assert!(run.read("peer").contains("peer"));
    assert!(run.read("no-lid").contains("use a directed route"));
    let [silent, refused] = ["silent", "refused"].map(|name| run.read(name));
    assert!(
        silent.contains("no answer from route 0,1,7") && silent.ends_with("\n1\n"),
        "{silent}"
    );
    assert!(
        refused.contains("UnsupportedAttribute") && refused.ends_with("\n1\n"),
        "{refused}"
    );
}

#[test]
fn trace_pairs_replies_and_names_what_went_unanswered() {
    let run = Run::new().script(
        "mlx4ctl trace --json -- mlx4ctl smp NodeInfo 0,1 -t 20000 >answered
        mlx4ctl trace --show lrh,data -- mlx4ctl smp nodedesc 0,1 -t 20000 >text
        mlx4ctl trace >silent 2>ready & retry grep -qs Listening ready
        ! mlx4ctl smp NodeInfo 0,1,7 -t 20 --tries 1
        retry grep -q unanswered silent
        kill -INT $!; wait $!",
    );
    let run = run.success();
    let [request, reply] = &run.json_lines("answered")[..] else {
        panic!("{}", run.read("answered"));
    };
    assert_eq!(
        (&request["direction"], &request["attribute_name"]),
        (&json!("send"), &json!("NodeInfo"))
    );
    assert_eq!(
        (&reply["direction"], &reply["tid"]),
        (&json!("recv"), &request["tid"])
    );
    assert_eq!(reply["request_sequence"], request["sequence"]);
    let uptime = |object: &Value| object["uptime_ns"].as_u64().unwrap();
    assert_eq!(reply["round_trip_ns"], uptime(reply) - uptime(request));

    let text = run.read("text");
    assert!(
        text.contains("== LRH ==") && text.contains("\"sw\""),
        "{text}"
    );
    let silent = run.read("silent");
    assert!(
        silent.lines().any(|line| line.contains("unanswered"))
            && silent.matches("0,1,7").count() == 2,
        "{silent}"
    );
}

#[test]
fn a_reader_outlasts_sleep_and_stops_cleanly_on_a_closed_pipe_a_count_or_removal() {
    let run = Run::new().script(
        r#"query() { mlx4ctl smp NodeInfo 0,1 -t 20000 >/dev/null; }
        { mlx4ctl trace 2>ready; echo $? >piped; } | head -n 1 >/dev/null &
        retry grep -qs Listening ready; query; wait $!
        { mlx4ctl counters --watch 86400 2>&1; echo $? >>piped; } | head -n 1 >/dev/null

        mlx4ctl trace --json --count 1 >counted 2>ready2 & retry grep -qs Listening ready2
        mlx4sim event sleep; mlx4sim event wake; retry query; wait $!

        mlx4ctl capture -w cut.pcapng --wait 1 2>removed & retry grep -qs Listening removed
        query; mlx4sim event disable
        wait $! || echo $? >>removed
        mlx4ctl decode cut.pcapng >/dev/null 2>warnings"#,
    );
    let run = run.success();
    assert_eq!(run.read("piped"), "0\n0\n");
    assert_eq!(
        run.read("counted").matches(r#""event":"packet""#).count(),
        1
    );
    let removed = run.read("removed");
    assert!(
        removed.contains("has been removed") && removed.ends_with("\n1\n"),
        "{removed}"
    );
    assert_eq!(run.read("warnings"), "");
}
