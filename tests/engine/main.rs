//! The engine as its users meet it: through the library, the binary and a real Kafka.

mod aggregates;
mod archive;
mod cli;
mod comparisons;
mod files;
mod functions;
mod joins;
mod json;
mod kafka;
mod life;
mod operating;
mod options;
mod oracle;
mod over;
mod patterns;
mod released;
mod resumed_replay;
mod s3;
mod serving;
mod simulation;
mod sinks;
mod state;
mod support;
mod unnest;
mod updating;
mod windows;
