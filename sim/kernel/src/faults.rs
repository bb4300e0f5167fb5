//! Fault injection.

use crate::Fault;

#[derive(Default)]
pub struct Faults {
    armed: Vec<Fault>,
    fired: Vec<&'static str>,
}

impl Faults {
    pub fn arm(&mut self, fault: Fault) {
        self.armed.push(fault);
    }

    /// Disarms everything, and returns the functions that were made to fail.
    pub fn clear(&mut self) -> Vec<&'static str> {
        self.armed.clear();
        std::mem::take(&mut self.fired)
    }

    /// Counts a call of a fallible function, and says whether it must fail.
    pub fn strikes(&mut self, function: &'static str, allocates: bool) -> bool {
        let before = self.armed.len();
        self.armed.retain_mut(|fault| {
            let remaining = match fault {
                Fault::Allocation(remaining) if allocates => remaining,
                Fault::Call(remaining) => remaining,
                Fault::Function(name, remaining) if *name == function => remaining,
                _ => return true,
            };
            *remaining = remaining.saturating_sub(1);
            *remaining > 0
        });
        let strikes = self.armed.len() < before;
        self.fired.extend(strikes.then_some(function));
        strikes
    }
}
