//! Puts the cycle together with the real world.

pub mod clock;
pub mod host;
pub mod lock;
pub mod wake;
