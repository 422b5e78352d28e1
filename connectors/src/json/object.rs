//! Sends an object's fields to their columns.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::Result;
use arrow::array::ArrayRef;
use arrow::datatypes::{Fields, TimeUnit};

use super::column::Column;
use super::scan::{Problem, Scanner};

const MOST_HINTS: usize = 1024;

/// Where a field goes.
#[derive(Clone, Copy)]
enum Target {
    Unread,
    Exact(usize),
    /// Spelt in another case, so it gives way to an exact one.
    Loose(usize),
}

/// The text of a key in an earlier row, up to its colon. Rows mostly repeat their order of keys, so
/// one comparison both passes the key and finds its column.
#[derive(Clone)]
struct Hint {
    text: Box<[u8]>,
    target: Target,
}

#[derive(Clone)]
pub struct Object {
    names: Vec<String>,
    pub columns: Vec<Column>,
    /// Which columns some row had a field for.
    pub seen: Vec<bool>,
    /// Declared but unread names, which must not be taken for another case of a read one.
    pub unread: Vec<String>,
    /// Undeclared keys, kept while some column is unseen.
    pub strangers: BTreeSet<Vec<u8>>,
    hints: Vec<Hint>,
}

pub fn key<'a>(json: &mut Scanner<'a>) -> Result<Cow<'a, [u8]>, Problem> {
    if json.peek() != b'"' {
        return Err(json.expected("a quoted key"));
    }
    let key = json.string()?;
    if json.eat(b':') { Ok(key) } else { Err(json.expected("`:`")) }
}

impl Object {
    pub fn new(fields: &Fields, number_unit: Option<TimeUnit>) -> Result<Self> {
        Ok(Self {
            names: fields.iter().map(|field| field.name().clone()).collect(),
            columns: fields.iter().map(|field| Column::new(field.data_type(), number_unit)).collect::<Result<_>>()?,
            seen: vec![false; fields.len()],
            unread: Vec::new(),
            strangers: BTreeSet::new(),
            hints: Vec::new(),
        })
    }

    /// Reads the object that starts here as row number `row`.
    #[inline]
    pub fn read(&mut self, json: &mut Scanner, row: usize) -> Result<(), Problem> {
        json.at += 1;
        let (mut more, mut place, mut filled) = (!json.eat(b'}'), 0, 0);
        while more {
            let target = match self.hints.get(place) {
                Some(hint) if starts_with(&json.text[json.at..], &hint.text) => {
                    json.at += hint.text.len();
                    hint.target
                }
                _ => self.learn(json, place)?,
            };
            match target {
                Target::Loose(index) if self.columns[index].len() > row => drop(json.skip()?),
                Target::Exact(index) | Target::Loose(index) => {
                    let column = &mut self.columns[index];
                    if column.len() > row {
                        column.resize(row);
                    } else {
                        filled += 1;
                    }
                    column.read(json).map_err(|mut problem| {
                        problem.path.push(self.names[index].clone());
                        problem
                    })?;
                }
                Target::Unread => drop(json.skip()?),
            }
            place += 1;
            more = json.more(b'}')?;
        }
        if filled < self.columns.len() {
            self.resize(row + 1);
        }
        Ok(())
    }

    fn learn(&mut self, json: &mut Scanner, place: usize) -> Result<Target, Problem> {
        let start = json.at;
        let key = key(json)?;
        let loose = |name: &String| name.as_bytes().eq_ignore_ascii_case(&key);
        let target = match self.names.iter().position(|name| name.as_bytes() == &*key) {
            Some(index) => Target::Exact(index),
            None if self.unread.iter().any(loose) => Target::Unread,
            None => self.names.iter().position(loose).map_or(Target::Unread, Target::Loose),
        };
        if let Target::Exact(index) | Target::Loose(index) = target {
            self.seen[index] = true;
        } else if self.seen.contains(&false)
            && self.strangers.len() < MOST_HINTS
            && !self.strangers.contains(&*key)
            && !self.unread.iter().any(loose)
        {
            self.strangers.insert(key.to_vec());
        }
        let hint = Hint { text: json.text[start..json.at].into(), target };
        match self.hints.get_mut(place) {
            Some(old) => *old = hint,
            None if place < MOST_HINTS => self.hints.push(hint),
            None => {}
        }
        Ok(target)
    }

    pub fn resize(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.resize(rows));
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.columns.into_iter().map(Column::finish).collect()
    }
}

/// Keys are short, and two overlapping loads beat a call to memcmp.
#[inline]
fn starts_with(text: &[u8], prefix: &[u8]) -> bool {
    let Some(text) = text.get(..prefix.len()) else { return false };
    match prefix.len() {
        4..8 => text.first_chunk::<4>() == prefix.first_chunk() && text.last_chunk::<4>() == prefix.last_chunk(),
        8..=16 => text.first_chunk::<8>() == prefix.first_chunk() && text.last_chunk::<8>() == prefix.last_chunk(),
        _ => text == prefix,
    }
}
