//! The engine as its users meet it: through the library, the binary and a real Kafka.

mod kafka;
mod oracle;
mod support;
