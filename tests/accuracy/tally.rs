//! What is kept of many results.

/// The worst error among some results, and a checksum that does not depend on their order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    pub(crate) worst: f64,
    pub(crate) worst_at: [f64; 2],
    pub(crate) checksum: u64,
}

impl Tally {
    /// Counts the result that has the place `index` among all of its function's.
    #[inline]
    pub(crate) fn add(&mut self, index: u64, at: [f64; 2], got: f64, error: f64) {
        self.count += 1;
        // Each step can be undone, so a change to any one result changes the sum.
        let mixed = got.to_bits() ^ index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x6a09_e667_f3bc_c909);
        self.checksum = self.checksum.wrapping_add(mixed ^ mixed >> 29);
        if error > self.worst || error.is_nan() {
            (self.worst, self.worst_at) = (error, at);
        }
    }

    /// Takes in the results that come after these.
    pub(crate) fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.checksum = self.checksum.wrapping_add(later.checksum);
        if later.worst > self.worst || later.worst.is_nan() {
            (self.worst, self.worst_at) = (later.worst, later.worst_at);
        }
    }
}
