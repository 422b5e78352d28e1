//! The options of `run` for its HTTP server.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use samestream::{Listener, UsageError};

/// No option takes the token itself, since other users can read a command line and logs keep it.
const TOKEN_VARIABLE: &str = "SAMESTREAM_TOKEN";

#[derive(Args)]
pub struct Listen {
    /// Serve HTTP on this port of 127.0.0.1, or on HOST:PORT, which needs a token unless it is loopback
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "8080")]
    listen: Option<String>,
    /// The file with the token that requests must bring [default: $SAMESTREAM_TOKEN]
    #[arg(long, value_name = "FILE", requires = "listen")]
    token_file: Option<PathBuf>,
    /// Log every score as Parquet, in DIR/SINK/
    #[arg(long, value_name = "DIR|URL", requires = "listen")]
    log_answers: Option<String>,
}

impl Listen {
    pub fn bind(&self) -> Result<Option<Listener>> {
        let Some(address) = &self.listen else { return Ok(None) };
        // The path stays out of the message, lest it be the token by mistake.
        let unreadable = |error| UsageError(format!("cannot read the --token-file: {error}"));
        let token = match &self.token_file {
            Some(path) => Some(std::fs::read_to_string(path).map_err(unreadable)?),
            None => std::env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().into_owned()),
        };
        Ok(Some(self.log_answers.iter().fold(Listener::bind(address, token)?, Listener::log_answers)))
    }
}
