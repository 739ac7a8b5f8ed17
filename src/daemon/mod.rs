//! Puts the cycle together with the real world.

pub mod clock;
mod execute;
pub mod host;
pub mod lock;
mod observe;
pub mod wake;
pub mod warden;
