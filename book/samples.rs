//! Each page of the book as a module's documentation, so that `cargo test` runs its samples.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
