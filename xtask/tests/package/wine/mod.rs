//! The package under Wine, which has SetupAPI, `reg` and overlapped I/O, but no KMDF.

mod live;
mod offline;
mod prefix;
mod registry;
mod stand_ins;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::umad;

/// One test, since making a prefix takes longer than most that is done in it.
#[test]
fn package_works_under_wine() {
    let wine = prefix::Wine::start();
    let mut failures = 0;
    let mut check = |part: &dyn Fn()| {
        failures += usize::from(catch_unwind(AssertUnwindSafe(part)).is_err());
    };
    check(&|| offline::mlx4ctl_does_all_that_needs_no_driver(&wine));

    let windows = stand_ins::Connected::new(&wine);
    check(&|| live::commands_print_what_they_do_on_linux(&windows));
    check(&|| live::waits_are_cancelled(&windows));
    check(&|| live::a_removal_ends_a_trace(&windows));
    check(&|| umad::every_export_works(&windows, "fat-tree-648.net", "n0-1"));
    check(&|| umad::a_program_outlasts_sleep_and_a_restart_but_not_removal(&windows));

    check(&|| registry::settings_reach_the_driver(&wine));
    assert_eq!(failures, 0);
}
