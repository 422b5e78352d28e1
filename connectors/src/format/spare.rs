//! Spare columns: those that are decoded only for a table's archive, and so cannot make a row bad.
//!
//! Records are decoded once, with every column. Only those that fail are decoded again, without
//! the spare columns and then with each in turn, so no format has to know of them.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use arrow::array::ArrayRef;
use arrow::compute::interleave;
use arrow::datatypes::Field;
use itertools::Itertools;

use super::{Decode, columns};
use crate::json::Faults;
use crate::source::{Fault, Request};

const SPARE: &str = "spare";

/// The mark holds the declared name, which a key's prefix may differ from.
pub fn mark(field: &Field) -> Field {
    field.clone().with_metadata(std::collections::HashMap::from([(SPARE.to_owned(), field.name().clone())]))
}

/// The column's declared name, if it is spare.
pub fn name_of(field: &Field) -> Option<&String> {
    field.metadata().get(SPARE)
}

pub(crate) fn any_in(request: &Request) -> bool {
    request.schema.fields().iter().any(|field| name_of(field).is_some())
}

/// Decodes every column of the request, with decoders from `make`.
pub(crate) fn decoder<Make>(request: &Request, make: Make) -> Result<Box<dyn Decode>>
where
    Make: Fn(&Request) -> Result<Box<dyn Decode>> + Send + Sync + 'static,
{
    let whole = make(request)?;
    if !any_in(request) {
        return Ok(whole);
    }
    let fields = request.schema.fields();
    let (needed, spare): (Vec<_>, Vec<_>) = (0..fields.len()).partition(|&place| name_of(&fields[place]).is_none());
    let narrow = |places: Vec<usize>| Narrow { places, decoder: OnceLock::new() };
    let with = |place: usize| (place, narrow(needed.iter().copied().chain([place]).sorted().collect()));
    let spare = spare.into_iter().map(with).collect();
    Ok(Box::new(Sparing { request: request.clone(), make, whole, needed: narrow(needed), spare }))
}

/// A decoder of some of the columns, made when a record first needs it.
struct Narrow {
    places: Vec<usize>,
    decoder: OnceLock<Arc<dyn Decode>>,
}

struct Sparing<Make> {
    request: Request,
    make: Make,
    whole: Box<dyn Decode>,
    needed: Narrow,
    /// Each spare column's place, and a decoder of it with the needed ones.
    spare: Vec<(usize, Narrow)>,
}

impl<Make: Fn(&Request) -> Result<Box<dyn Decode>>> Sparing<Make> {
    fn decode_some(&self, narrow: &Narrow, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        let new = || (self.make)(&self.request.only(&narrow.places)?).map(Arc::from);
        let decoder = narrow.decoder.get().cloned().map_or_else(new, Ok)?;
        narrow.decoder.get_or_init(|| decoder).decode(records)
    }
}

impl<Make: Fn(&Request) -> Result<Box<dyn Decode>> + Send + Sync> Decode for Sparing<Make> {
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        let (mut columns, mut faults) = self.whole.decode(records)?;
        let failed = faults.extract_if(.., |(_, fault)| matches!(fault, Fault::Unreadable(_)));
        let failed = failed.map(|(row, _)| row).collect_vec();
        if failed.is_empty() {
            return Ok((columns, faults));
        }
        let again = failed.iter().map(|&row| records[row]).collect_vec();
        let (needed, unreadable) = self.decode_some(&self.needed, &again)?;
        if unreadable.len() < failed.len() {
            let mut origins = (0..records.len()).map(|row| (0, row)).collect_vec();
            failed.iter().enumerate().for_each(|(within, &row)| origins[row] = (1, within));
            let mut mend = |place: usize, column: &ArrayRef| {
                interleave(&[&*columns[place], &**column], &origins).map(|mended| columns[place] = mended)
            };
            self.needed.places.iter().zip(&needed).try_for_each(|(&place, column)| mend(place, column))?;
            for (place, narrow) in &self.spare {
                let (found, own) = self.decode_some(narrow, &again)?;
                mend(*place, &found[narrow.places.partition_point(|other| other < place)])?;
                let names = name_of(self.request.schema.field(*place)).into_iter().cloned().collect_vec();
                faults.extend(own.into_iter().map(|(within, _)| (failed[within], Fault::Undecoded(names.clone()))));
            }
        }
        faults.extend(unreadable.into_iter().map(|(within, fault)| (failed[within], fault)));
        Ok((columns, columns::in_order(faults)))
    }

    fn notes(&self) -> Vec<String> {
        self.whole.notes()
    }
}
