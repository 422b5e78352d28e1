//! What a replay reads each table from: `--input`, else its archive, else its own files.

use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use samestream_connectors::files::FileSet;
use samestream_connectors::options::likely;
use samestream_connectors::source::{Opening, Request, Source, SourceKind};
use samestream_operators::time::Time;
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use super::intake::{Intake, Limit, TableRecord};
use super::reference::{self, Shelf, Version};
use super::{UsageError, archive, period};
use crate::graph::{ArchivePlan, BadRowLimit, Job, SourcePlan};

/// Tables, and the file, folder or glob to read each from.
pub type Given = [(String, PathBuf)];

pub fn check_names(job: &Job, given: &Given) -> Result<()> {
    check_tables(job, given, "--input")
}

pub fn check_tables(job: &Job, given: &Given, option: &str) -> Result<()> {
    let names = || job.sources.iter().map(|source| source.name.as_str());
    if let Some((table, _)) = given.iter().find(|(table, _)| !names().any(|name| name.eq_ignore_ascii_case(table))) {
        bail!(UsageError(format!(
            "{option} names `{table}`, which the job does not read; it reads `{}`",
            likely(table, names()).map_or_else(|| names().join("`, `"), str::to_owned)
        )));
    }
    Ok(())
}

/// Where a table's rows are.
pub enum Place {
    Given(String),
    Archive(String),
    Own(String),
    /// The versions of a reference table that a job has read.
    Kept(Shelf, Vec<Version>),
    Generated,
}

impl Place {
    pub fn of(plan: &SourcePlan, given: &Given) -> Result<Self> {
        let mut given = given.iter().filter(|(table, _)| table.eq_ignore_ascii_case(&plan.name));
        let options = &plan.request.options;
        Ok(match (given.next(), plan.kind) {
            (Some(_), _) if given.next().is_some() => {
                bail!(UsageError("it has two --input options; give one folder or glob".into()))
            }
            (Some((_, path)), _) => Self::Given(path.to_string_lossy().into_owned()),
            _ if plan.archive.is_some() => Self::Archive(options.required(ArchivePlan::PATH)?),
            _ if options.values.is_empty() => {
                bail!(UsageError(format!("it has no 'connector', so pass --input {}=PATH", plan.name)))
            }
            (None, SourceKind::Files) => Self::Own(options.required("path")?),
            (None, SourceKind::Datagen) => Self::Generated,
            (None, SourceKind::Kafka | SourceKind::Stdin) => bail!(UsageError(format!(
                "a replay reads files: pass --input {}=PATH, or run the job with an 'archive'",
                plan.name
            ))),
        })
    }

    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Given(path) | Self::Archive(path) | Self::Own(path) => Some(path),
            Self::Kept(shelf, _) => Some(&shelf.name),
            Self::Generated => None,
        }
    }

    pub fn list(&self, plan: &SourcePlan) -> Result<Input> {
        let find = |path| FileSet::find(path, &plan.request.options.variables);
        Ok(match self {
            Self::Given(path) => Input::of(find(path)?),
            Self::Archive(path) => {
                let other = || format!("cannot read its archive (--input {}=PATH names other files)", plan.name);
                Input::Archive(find(path).with_context(other)?)
            }
            Self::Own(path) => Input::Files(find(path)?),
            Self::Kept(shelf, versions) => reference::input(plan, shelf, versions)?,
            Self::Generated => Input::Generated,
        })
    }
}

#[derive(Clone)]
pub enum Input {
    Archive(FileSet),
    /// All of their rows count.
    Files(FileSet),
    /// Of a refreshed table.
    Versions(Shelf, Vec<Version>),
    Generated,
}

/// How much of an input counts.
pub struct Scope {
    pub include_late: bool,
    /// Rows of other event times may be left out.
    pub times: Range<Time>,
    pub limit: Limit,
}

impl Scope {
    pub fn request(&self, plan: &SourcePlan) -> Request {
        Request { times: self.times.clone(), ..plan.request.clone() }
    }

    pub fn up_to(limit: Limit) -> Self {
        Self { include_late: false, times: period::ALWAYS, limit }
    }
}

impl Input {
    /// Files that the user has named, which may be an archive.
    pub fn of(files: FileSet) -> Self {
        if files.has_folder(archive::DATE) { Self::Archive(files) } else { Self::Files(files) }
    }

    pub fn source(
        &self,
        plan: &SourcePlan,
        request: &Request,
        include_late: bool,
        opening: &Opening,
    ) -> Result<Box<dyn Source>> {
        match self {
            Self::Archive(files) => archive::open(files, plan, request, include_late, opening),
            Self::Files(files) => files.open(request, opening),
            Self::Versions(..) => bail!("the versions of a reference table can only be joined"),
            Self::Generated => plan.kind.open(request, opening),
        }
    }

    /// Changes with its files.
    pub fn stamp(&self) -> u64 {
        match self {
            Self::Archive(files) | Self::Files(files) => files.stamp(),
            Self::Versions(_, versions) => Xxh3DefaultBuilder.hash_one(versions),
            Self::Generated => 0,
        }
    }

    pub fn open<'a>(&self, plan: &'a SourcePlan, scope: &Scope, opening: &Opening) -> Result<Intake<'a>> {
        self.resume(plan, scope, opening, None)
    }

    /// Goes on from `record`, if there is one.
    pub fn resume<'a>(
        &self,
        plan: &'a SourcePlan,
        scope: &Scope,
        opening: &Opening,
        record: Option<&TableRecord>,
    ) -> Result<Intake<'a>> {
        let opening = &Opening { position: record.and_then(|record| record.position.as_ref()), ..*opening };
        let open = || match self {
            Self::Versions(shelf, versions) => reference::replayed(plan, (shelf, versions), &scope.times, opening)
                .map(|(source, reference)| (source, Some(reference))),
            _ => Ok((
                reference::always(plan, self.source(plan, &scope.request(plan), scope.include_late, opening)?),
                None,
            )),
        };
        let (source, reference) = (record.is_none() || opening.position.is_some()).then(open).transpose()?.unzip();
        let mut intake = Intake::new(plan, source, record.cloned().unwrap_or_default());
        reference.flatten().into_iter().for_each(|reference| intake.keep(reference));
        // A version that is still to come can change no result that is final.
        intake.limit = if plan.refresh.is_some() && scope.limit == Limit::CaughtUp { Limit::None } else { scope.limit };
        if let Self::Archive(_) = self {
            // The live job went on past them.
            intake.max_bad_rows = Some(BadRowLimit::Percent(100.0));
        }
        Ok(intake)
    }
}
