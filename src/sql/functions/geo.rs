//! Geohash cells.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{Float64Type, Int64Type};
use geohash::Coord;
use itertools::izip;

use super::native::{BIGINT, DOUBLE, Function, TEXT, texts};

fn encode(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let degrees = |place: usize| columns[place].as_primitive::<Float64Type>();
    let rows = izip!(degrees(0), degrees(1), columns[2].as_primitive::<Int64Type>());
    texts(rows.map(|(y, x, length)| Some((x?, y?, length?))), |(x, y, length), out| {
        ensure!(y.abs() <= 90.0 && x.abs() <= 180.0, "latitude {y} and longitude {x} are no place on Earth");
        ensure!((1..=12).contains(&length), "a cell has 1 to 12 characters, not {length}");
        // The last cell includes its far edge.
        *out = geohash::encode(Coord { x: x.min(180.0 - 1e-9), y: y.min(90.0 - 1e-9) }, length as usize)?;
        Ok(())
    })
}

fn centre(name: &str, pick: fn(Coord) -> f64) -> Function {
    Function::new(name, &[TEXT], DOUBLE, move |columns| {
        let decode = |cell: &str| {
            ensure!((1..=12).contains(&cell.len()), "a cell has 1 to 12 characters, not {}", cell.len());
            Ok(pick(geohash::decode(cell)?.0))
        };
        let degrees = columns[0].as_string_view().iter().map(|cell| cell.map(decode).transpose());
        Ok(Arc::new(degrees.collect::<Result<Float64Array>>()?))
    })
}

pub fn functions() -> Vec<Function> {
    vec![
        Function::new("geohash", &[DOUBLE, DOUBLE, BIGINT], TEXT, encode),
        centre("geohash_latitude", |place| place.y),
        centre("geohash_longitude", |place| place.x),
    ]
}
