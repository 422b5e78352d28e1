//! What lies outside a running job. A simulation puts its own logs and stores in their place.

use anyhow::Result;
use samestream_connectors::sink::{Publish, Publishing, SinkKind};
use samestream_connectors::source::{Opening, Request, Source, SourceKind};

pub trait Host: Send + Sync {
    fn source(&self, kind: SourceKind, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
        kind.open(request, opening)
    }

    /// The half of a sink that talks to its peer.
    fn connect(&self, kind: SinkKind, publishing: &Publishing) -> Result<Box<dyn Publish>> {
        publishing.connect(kind)
    }
}

pub struct Connectors;

impl Host for Connectors {}
