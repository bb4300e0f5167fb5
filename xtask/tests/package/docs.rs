//! Every command that the docs give as a step for Windows exists there.
//!
//! A step is a line of a `bat` or `powershell` block, or code in the "Do" column of a checklist.

use std::path::Path;

use walkdir::WalkDir;

use crate::support::{all_text, built, limited, packaged, read_text, source};

/// From Microsoft's "Windows commands" reference, the tools that its driver docs call in-box, and
/// PowerShell's own cmdlets.
const IN_WINDOWS: &str = "bcdedit cd certutil copy findstr logman move pnputil powershell reg ren \
                          sc set shutdown tar tracerpt verifier wevtutil Copy-Item New-Item";

/// Pages that first say where to get further programs.
const FETCHED: [(&str, &str); 2] = [
    ("building.md", "cargo"),
    ("opensm.md", "opensm ibstat saquery"),
];

fn steps(page: &str) -> Vec<String> {
    let (mut steps, mut in_block, mut in_checklist) = (Vec::new(), false, false);
    for line in page.lines().map(str::trim) {
        if let Some(language) = line.strip_prefix("```") {
            in_block = matches!(language, "bat" | "cmd" | "powershell");
        } else if in_block {
            steps.extend(line.split(['|', ';']).map(|step| step.trim().to_owned()));
        } else if in_checklist && line.starts_with('|') {
            let cell = line.split('|').nth(2).unwrap();
            steps.extend(cell.split('`').skip(1).step_by(2).map(String::from));
        } else {
            in_checklist = line.starts_with("| # | Do |");
        }
    }
    steps.retain(|step| !step.is_empty());
    steps
}

/// Why the step would not run in the package's folder.
fn fault(step: &str, fetched: &str) -> Option<String> {
    let words: Vec<_> = step.split_whitespace().collect();
    let program = words[0].trim_start_matches(r".\").trim_end_matches(".exe");
    if step.contains("/dev/") {
        return Some("Windows has no /dev".into());
    }
    if program == "mlx4ctl" {
        let (own, child) = step.split_once(" -- ").unwrap_or((step, ""));
        let own = own
            .split_whitespace()
            .skip(1)
            .take_while(|&word| word != ">");
        let mut mlx4ctl = limited(&built("bin/mlx4ctl"));
        let output = mlx4ctl.args(own).arg("--help").output().unwrap();
        return match output.status.success() {
            true if child.is_empty() => None,
            true => fault(child, fetched),
            false => Some(all_text(&output)),
        };
    }
    let mut known = IN_WINDOWS.split_whitespace().chain(fetched.split(' '));
    if !known.any(|name| name == program) {
        return Some(format!("Windows has no {program}"));
    }
    let mut script = None;
    for word in words {
        let extension = word.rsplit_once('.').unwrap_or_default().1;
        if matches!(extension, "ps1" | "cer" | "inf" | "reg") {
            let file = packaged("").join(word.replace('\\', "/"));
            if !file.exists() {
                return Some(format!("the package has no {word}"));
            }
            script = (extension == "ps1").then(|| read_text(&file));
        } else if let (Some(script), Some(name)) = (&script, word.strip_prefix('-'))
            && !matches!(name, "WhatIf" | "Confirm")
            && !script.contains(&format!("] ${name}"))
        {
            return Some(format!("the script has no parameter {word}"));
        }
    }
    None
}

#[test]
fn every_step_for_windows_exists_there() {
    let docs = WalkDir::new(source("docs")).into_iter();
    let mut pages: Vec<_> = docs.map(|entry| entry.unwrap().into_path()).collect();
    pages.retain(|page| page.extension() == Some("md".as_ref()));
    pages.push(source("README.md"));
    let (mut checked, mut faults) = (0, Vec::new());
    for page in pages {
        let fetched = FETCHED
            .iter()
            .find(|(name, _)| page.ends_with(Path::new(name)));
        for step in steps(&read_text(&page)) {
            checked += 1;
            let fault = fault(&step, fetched.map_or("", |(_, programs)| programs));
            faults.extend(fault.map(|why| format!("{}: `{step}`: {why}", page.display())));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(checked > 30, "only {checked} steps were found");
}

#[test]
fn a_step_that_needs_linux_or_is_misspelt_is_caught() {
    for step in [
        "perfquery 3 1",
        "mlx4ctl capture -w sweep.pcapng -- opensm -o",
        "mlx4ctl status 2>/dev/null",
        "mlx4ctl stats",
        "reg import registry\\header.reg",
        "powershell -File install.ps1 -Disconnected",
    ] {
        assert!(fault(step, "").is_some(), "{step}");
    }
    let page = "```bat\nmlx4ctl status | tail\n```\n| # | Do |\n| 1 | `a` and `b` | `c` |";
    assert_eq!(steps(page), ["mlx4ctl status", "tail", "a", "b"]);
}
