//! Sweep specs.
