//! What lies outside a running job. A simulation puts its own logs and stores in their place.

use anyhow::Result;
use samestream_connectors::files::FileSet;
use samestream_connectors::options::Variables;
use samestream_connectors::sink::{Publish, Publishing, SinkKind};
use samestream_connectors::source::{Opening, Request, Source, SourceKind};
use samestream_connectors::storage::Location;

#[doc(hidden)]
pub trait Host: Send + Sync {
    /// The folder of the state or of a file sink.
    fn locate(&self, text: &str, variables: &Variables) -> Result<Location> {
        Location::patient(text, variables)
    }

    /// Whether a run tends its state folder by the wall clock: stores its status, and expires rejected rows.
    fn keeps_house(&self) -> bool {
        true
    }

    /// The files that an archive shows, for an edited job to be warmed from.
    fn archive(&self, text: &str, variables: &Variables) -> Result<FileSet> {
        FileSet::find(text, variables)
    }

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
