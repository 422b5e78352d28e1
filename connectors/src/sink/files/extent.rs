//! The files that hold exactly what a sink had been given at a checkpoint, though its job runs on.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, Name};
use super::seal::Sealed;
use crate::files::FileSet;
use crate::files::listing::Root;
use crate::options::Variables;
use crate::storage::Location;

/// How far a sink's files went at a checkpoint.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// As the checkpoint's [`Sealed`] names it.
    folder: String,
    job: u64,
    /// Files begun since have this serial or a greater one.
    next_serial: u64,
}

pub struct Committed {
    pub files: FileSet,
    /// A file that was still growing has been shown since, with the rows of any later checkpoint.
    pub may_be_ahead: bool,
}

impl Extent {
    pub(super) fn of(folder: &Folder) -> Result<Self> {
        Ok(Self { folder: folder.location.absolute()?, job: folder.writer.job, next_serial: folder.next_serial() })
    }

    /// The sink's folder is at `path`, and `sealed` is of the same checkpoint. Hidden pieces are
    /// copied into `scratch`, since the job removes them when it shows their file.
    pub fn find(&self, path: &str, variables: &Variables, sealed: &[Sealed], scratch: &Path) -> Result<Committed> {
        let location = Location::parse(path, variables)?;
        let copies = Location::parse(&scratch.to_string_lossy(), variables)?;
        let (mut files, mut copied, mut may_be_ahead) = (Vec::new(), HashSet::new(), false);
        for sealed in sealed.iter().filter(|sealed| sealed.folder == self.folder) {
            for file in &sealed.files {
                match sealed.copy(&location, file, &copies)? {
                    Some(copy) => {
                        files.extend(Root::new(&copy.to_string(), variables)?.list()?);
                        copied.extend(file.pieces.first().copied());
                    }
                    None => may_be_ahead |= !file.is_ended,
                }
            }
        }
        // Listed last, since a file is shown before its pieces go.
        let is_left_out =
            |name: Name| name.job == self.job && (name.serial >= self.next_serial || copied.contains(&name.serial));
        let shown = Root::new(path, variables)?.list()?.into_iter();
        files.extend(shown.filter(|file| !Name::parse(file.file_name()).is_some_and(is_left_out)));
        Ok(Committed { files: FileSet(files), may_be_ahead })
    }
}
