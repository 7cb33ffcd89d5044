//! Switches for comparing designs in one benchmark run.

use std::sync::LazyLock;

pub(crate) struct Knobs {
    pub(crate) overlap: u64,
    pub(crate) order: u64,
    pub(crate) burst: u64,
    pub(crate) fresh: u64,
    pub(crate) near: u64,
    pub(crate) gap: u64,
    pub(crate) margin: u64,
    pub(crate) chunk: u64,
    pub(crate) copiers: u64,
}

pub(crate) static KNOBS: LazyLock<Knobs> = LazyLock::new(|| {
    let get = |name: &str, default| {
        std::env::var(format!("MS_{name}")).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
    };
    Knobs {
        overlap: get("OVERLAP", 1),
        order: get("ORDER", 0),
        burst: get("BURST", 12_000),
        fresh: get("FRESH", 1_500),
        near: get("NEAR", 100_000),
        gap: get("GAP", 2_000),
        margin: get("MARGIN", 6_000),
        chunk: get("CHUNK", 2 << 20),
        copiers: get("COPIERS", 8),
    }
});
