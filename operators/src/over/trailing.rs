//! Frames that only look back. A row is answered as soon as the watermark passes it, and only the
//! columns that the frames read are kept.

use anyhow::Result;

use super::Over;
use super::frames::{Frames, History, Place};
use crate::keyed::{Copier, Keyed, Output, PerKey, Shape, Turn, Wanted};
use crate::time::Time;
use crate::{Operator, Resources};

pub fn start(over: &Over, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
    let (shape, mut wanted) =
        (Shape::answers(over.schema.clone(), 0, over.input.schema.fields().len()), Wanted::default());
    let logic = Trailing(Frames::bind(over, &mut wanted, &shape));
    Keyed::start(id, resources, vec![(over.input.clone(), wanted)], shape, logic)
}

struct Trailing(Frames);

impl PerKey for Trailing {
    type State = History;

    const COPY: Option<Copier<History>> = Some(History::clone);

    fn update(&self, state: &mut Option<History>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let (frames, history) = (&self.0, state.get_or_insert_with(|| self.0.empty()));
        frames.answer(history, turn.rows, Place::back, turn.pages, out)?;
        let wake = frames.expire(history, turn.rows.last().map(|newest| newest.time), turn.watermark);
        Ok(wake.inspect(|_| frames.trim(history, None)))
    }
}
