//! Sources, sinks and formats. Nothing here knows of operators or of state.

mod avro;
mod blocks;
mod csv;
mod datagen;
pub mod files;
pub mod format;
#[cfg(test)]
mod fuzz;
pub mod infer;
mod json;
mod kafka;
mod layout;
mod lines;
pub mod memory;
pub mod options;
mod protobuf;
pub mod sink;
pub mod source;
mod stdin;
pub mod storage;
pub mod time_pattern;
pub mod timestamp;

pub use json::{Decoder as JsonDecoder, encode_rows, from_text};
