//! Compares the compiler's errors with those that a source file expects.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

/// Fails unless `errors`, in cargo's short format, are exactly those that `source` marks with
/// `//~ CODE` at the ends of its lines. `name` ends its path.
pub fn compare(name: &str, source: &str, errors: &str) -> Result<()> {
    let marked = |(number, line): (usize, &str)| {
        Some(format!("{name}:{number} {}", line.rsplit_once("//~ ")?.1))
    };
    let expected: BTreeSet<String> = (1..).zip(source.lines()).filter_map(marked).collect();
    let reported = |line: &str| {
        let (place, rest) = line.split_once(": error")?;
        let place = place.rsplit('/').next()?.rsplit_once(':')?.0;
        let code = rest.split(':').next()?.trim_matches(['[', ']']);
        Some(format!("{place} {code}"))
    };
    let found: BTreeSet<String> = errors.lines().filter_map(reported).collect();
    let different: Vec<_> = expected.symmetric_difference(&found).collect();
    ensure!(
        different.is_empty() && !expected.is_empty(),
        "{errors}\nthese errors are missing, or were not expected: {different:?}"
    );
    Ok(())
}
