//! What reaches the debugger.

use debug_lines::in_calls;

fn calls(text: &str) -> Vec<String> {
    let mut calls = Vec::new();
    in_calls(&mut |call| calls.push(call.to_owned()), |out| {
        out.write_str(text)
    });
    calls
}

fn line(length: usize) -> String {
    "x".repeat(length - 1) + "\n"
}

#[test]
fn whole_lines_share_a_call_up_to_511_bytes() {
    assert_eq!(calls(""), [""; 0]);
    assert_eq!(calls(&(line(500) + &line(11))), [line(500) + &line(11)]);
    assert_eq!(calls(&(line(500) + &line(12))), [line(500), line(12)]);
    assert_eq!(
        calls(&(line(1) + &line(511) + &line(1))),
        [line(1), line(511), line(1)]
    );
}

#[test]
fn a_longer_line_is_broken_and_loses_nothing() {
    assert_eq!(calls(&line(512)), [line(511), line(2)]);
    assert_eq!(
        calls(&(line(5) + &line(1100))),
        [line(5), line(511), line(511), line(80)]
    );
}

#[test]
fn the_last_line_is_ended_and_only_plain_text_passes() {
    assert_eq!(calls("a\n\tb\x1b[2J\0é"), ["a\n\tb?[2J???\n"]);
}
