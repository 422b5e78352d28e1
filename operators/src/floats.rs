//! Floats as SQL compares them: the two zeros are equal, and so are all NaNs, above every number.
//!
//! Arrow compares their bits, and the sign of a computed NaN differs between processors.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, make_array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion_common::float_semantics::has_float_leaf;
use itertools::Itertools;
use num_traits::{Float, Zero};

/// The column with one zero and one NaN, however deep its floats are nested.
pub fn comparable(column: &ArrayRef) -> Result<ArrayRef> {
    merged::<true>(column)
}

/// The column with one NaN. For ties, which must order rows that differ only in a zero's sign.
pub fn with_one_nan(column: &ArrayRef) -> Result<ArrayRef> {
    merged::<false>(column)
}

fn merged<const ZEROS: bool>(column: &ArrayRef) -> Result<ArrayRef> {
    fn plain<T: ArrowPrimitiveType<Native: Float>, const ZEROS: bool>(column: &ArrayRef) -> ArrayRef {
        let one = |value: T::Native| match value.is_nan() {
            true => Float::nan(),
            false if ZEROS => value + Zero::zero(),
            false => value,
        };
        Arc::new(column.as_primitive::<T>().unary::<_, T>(one))
    }
    Ok(match column.data_type() {
        DataType::Float32 => plain::<Float32Type, ZEROS>(column),
        DataType::Float64 => plain::<Float64Type, ZEROS>(column),
        nested if has_float_leaf(nested) => {
            let data = column.to_data();
            let children = data.child_data().iter().map(|child| merged::<ZEROS>(&make_array(child.clone())));
            let children = children.map_ok(|child| child.to_data()).try_collect()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => column.clone(),
    })
}
