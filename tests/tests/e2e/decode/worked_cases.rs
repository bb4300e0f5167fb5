//! Runs the cases of `docs/manual/tracing.md`, and compares what they print with what the page shows.

use std::fs;

use mlx4_tests::{Run, checkout, data};

/// The commands and the output in the `console` blocks under a heading.
fn transcript(heading: &str) -> (String, String) {
    let page = fs::read_to_string(checkout("docs/manual/tracing.md")).unwrap();
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with(heading))
        .unwrap();
    let blocks = section
        .split("```")
        .filter_map(|block| block.strip_prefix("console\n"));
    let (mut commands, mut output) = (String::new(), String::new());
    for line in blocks.flat_map(|block| block.split_inclusive('\n')) {
        match line.strip_prefix("$ ") {
            Some(command) => commands += command,
            None => output += line,
        }
    }
    (commands, output)
}

/// Lines of words, without what differs from run to run.
fn steady(text: &str) -> Vec<String> {
    let steady_line = |line: &str| {
        // Whether a request times out before the capture ends depends on the machine's speed.
        let line = line.replace(", then the input ends", "");
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_time =
            |word: &str| word.contains('.') && word.parse::<f64>().is_ok() && !word.ends_with('.');
        let kept = words.iter().enumerate().filter(|&(index, word)| {
            let follows_label = index > 0 && ["tid", "frame", "of"].contains(&words[index - 1]);
            let is_frame = index == 0 && words.get(1).is_some_and(|next| is_time(next));
            !(is_time(word) || follows_label || is_frame)
        });
        kept.map(|(_, word)| *word).collect::<Vec<_>>().join(" ")
    };
    text.lines().map(steady_line).collect()
}

fn reproduce(heading: &str, run: Run) {
    let (commands, expected) = transcript(heading);
    assert!(expected.contains("unanswered") || expected.contains("Unanswered"));
    // Long enough that a loaded machine adds no retry, and half the time that pairing waits for one.
    let outcome = run
        .options("--mad-timeout 1000")
        .script(&commands)
        .success();
    assert_eq!(
        steady(&outcome.stdout),
        steady(&expected),
        "\n{}{}",
        outcome.stdout,
        outcome.stderr
    );
}

#[test]
fn a_port_stuck_in_init() {
    reproduce("A port stuck in Init", Run::new());
}

#[test]
fn a_node_that_does_not_answer() {
    reproduce(
        "A node that does not answer",
        Run::new().option("--fabric", data("silent-node.net")),
    );
}

#[test]
fn a_p_key_mismatch() {
    reproduce("A P_Key mismatch", Run::new());
}
