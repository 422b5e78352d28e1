//! Where a job listens, and the token that it asks for.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use crate::UsageError;

const LEAST_TOKEN_BYTES: usize = 16;

/// A bound socket, for [`Settings::listener`](crate::Settings::listener).
#[derive(Clone)]
pub struct Listener {
    pub(super) socket: Arc<TcpListener>,
    pub(super) token: Option<Token>,
    pub(crate) answers_in: Option<String>,
    address: SocketAddr,
}

impl Listener {
    /// `address` is `HOST:PORT`, or a port on loopback. Any other than loopback needs a token.
    pub fn bind(address: &str, token: Option<String>) -> Result<Self> {
        let token = token.as_deref().map(Token::new).transpose()?;
        let places: Vec<_> = match address.trim_start_matches(':').parse::<u16>() {
            Ok(port) => vec![(Ipv4Addr::LOCALHOST, port).into()],
            Err(_) => {
                let unknown =
                    |error| UsageError(format!("cannot listen on `{address}`: {error}; give PORT or HOST:PORT"));
                address.to_socket_addrs().map_err(unknown)?.collect()
            }
        };
        ensure!(
            token.is_some() || places.iter().all(|place| place.ip().is_loopback()),
            UsageError(format!(
                "other machines could reach {address}, so it needs a token: set SAMESTREAM_TOKEN, or pass --token-file"
            ))
        );
        let socket = TcpListener::bind(&places[..]).with_context(|| format!("cannot listen on {address}"))?;
        socket.set_nonblocking(true)?;
        Ok(Self { address: socket.local_addr()?, socket: Arc::new(socket), token, answers_in: None })
    }

    /// Has every score logged as Parquet, in `SINK/` below this path or URL.
    pub fn log_answers(self, folder: impl Into<String>) -> Self {
        Self { answers_in: Some(folder.into()), ..self }
    }

    /// With the port that the system chose, if it was asked to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// Only a hash is kept, so the time that a comparison takes does not even tell the length.
#[derive(Clone, Copy)]
pub(super) struct Token(Digest);

impl Token {
    fn new(text: &str) -> Result<Self, UsageError> {
        let text = text.trim();
        if text.len() < LEAST_TOKEN_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(UsageError(format!(
                "the token must be {LEAST_TOKEN_BYTES} or more ASCII characters, with no spaces; `openssl rand -hex 16` makes one"
            )));
        }
        Ok(Self(digest(&SHA256, text.as_bytes())))
    }

    pub fn is(&self, offered: &str) -> bool {
        self.0.as_ref().ct_eq(digest(&SHA256, offered.as_bytes()).as_ref()).into()
    }
}
