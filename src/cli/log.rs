//! The log on standard error, as text or as JSON lines.

use std::io::Write;
use std::sync::{LazyLock, OnceLock};

use clap::ValueEnum;
use indicatif::{MultiProgress, ProgressDrawTarget};
use tracing::Level;

/// Hides itself where standard error is no terminal.
pub static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line, the summary and any error too
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        TERMINAL.suspend(|| std::io::stderr().write(text))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn start(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let log = tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(|| AboveBar);
    match FORMAT.get_or_init(|| format) {
        LogFormat::Text => log.init(),
        LogFormat::Json => {
            TERMINAL.set_draw_target(ProgressDrawTarget::hidden());
            log.json().flatten_event(true).init();
        }
    }
}

pub fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// The error that ends the command.
pub fn failure(error: &anyhow::Error) {
    if is_json() {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {error:#}");
    }
}
