//! What the hardware allows, measured through the broker's own IO path.

mod floor;

pub use floor::Floor;
