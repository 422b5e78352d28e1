//! The aggregate functions, with their constant parameters and their types.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

use super::number::{LEAST_PLACES, Number};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// Of the rows where no argument is NULL.
    Count,
    Sum,
    Avg,
    Min,
    Max,
    /// The newest value, even if it is NULL. Over a frame that ends earlier, this is `LAG`.
    Last,
    /// The value at a place in a frame, where 1 is the first row and -1 the last.
    Nth {
        place: i32,
        skips_nulls: bool,
    },
    /// Its argument has been made NULL where it was false.
    CountIf,
    BoolAnd,
    BoolOr,
    Statistic(Statistic),
    Percentile(Percentile, Rank),
    ApproxCountDistinct,
    /// The least of the most frequent values.
    Mode,
    /// The least first argument among the rows with the least second one.
    ArgMin,
    /// The least first argument among the rows with the greatest second one.
    ArgMax,
    /// Of the first argument, in the order of the others and then of itself.
    InOrder(Pick, Order),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Variance(Of),
    Deviation(Of),
    Covariance(Of),
    Correlation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Of {
    Population,
    Sample,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Percentile {
    Continuous,
    Discrete,
    Approximate,
}

/// A fraction of the way through the sorted values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rank {
    /// Out of [`Self::WHOLE`], so that a fraction written in decimal is exact.
    pub parts: u64,
    pub descending: bool,
}

impl Rank {
    pub const PLACES: i8 = 18;
    pub const WHOLE: u64 = 10u64.pow(Self::PLACES as u32);
    pub const MIDDLE: Self = Self { parts: Self::WHOLE / 2, descending: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pick {
    First,
    Last,
    /// Joins arrays of one item each. For `skips_nulls`, those of a NULL have been made NULL.
    Array {
        skips_nulls: bool,
    },
    Text(Separator),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Separator(u8, [u8; Self::MOST_BYTES]);

impl Separator {
    pub const MOST_BYTES: usize = 32;
    pub const COMMA: Self = {
        let mut bytes = [0; Self::MOST_BYTES];
        bytes[0] = b',';
        Self(1, bytes)
    };

    pub fn new(text: &str) -> Option<Self> {
        let mut bytes = [0; Self::MOST_BYTES];
        bytes.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(Self(text.len() as u8, bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.1[..self.0.into()]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Order {
    /// The order in which rows are added, in place of keys.
    pub of_frame: bool,
    /// One bit for each key.
    pub descending: u16,
    pub nulls_first: u16,
    /// How many of the first items to take.
    pub limit: Option<u32>,
}

impl Order {
    pub const MOST_KEYS: usize = u16::BITS as usize;
    pub const ASCENDING: Self = Self { of_frame: false, descending: 0, nulls_first: 0, limit: None };
}

impl Function {
    /// `None` if the function cannot take these types.
    pub fn result_type(self, arguments: &[DataType]) -> Option<DataType> {
        let decimal = |scale| DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale);
        Some(match (self, arguments) {
            (Self::Count, _) | (Self::ApproxCountDistinct, [_, ..]) | (Self::CountIf, [DataType::Boolean]) => {
                DataType::Int64
            }
            (
                Self::Min
                | Self::Max
                | Self::Last
                | Self::Nth { .. }
                | Self::Mode
                | Self::Percentile(Percentile::Discrete, _),
                [value],
            )
            | (Self::BoolAnd | Self::BoolOr, [value @ DataType::Boolean])
            | (Self::ArgMin | Self::ArgMax, [value, _])
            | (Self::InOrder(Pick::First | Pick::Last, _), [value, ..])
            | (Self::InOrder(Pick::Array { .. }, _), [value @ DataType::List(_), ..])
            | (Self::InOrder(Pick::Text(_), _), [value @ DataType::Utf8View, ..]) => value.clone(),
            (Self::Sum | Self::Avg | Self::Percentile(Percentile::Continuous, _), [number]) => {
                match (self, Number::of(number)?) {
                    (Self::Sum, Number::Integer) => DataType::Int64,
                    (Self::Sum, Number::Decimal(scale)) => decimal(scale),
                    (_, Number::Decimal(scale)) => decimal(scale.max(LEAST_PLACES)),
                    _ => DataType::Float64,
                }
            }
            (Self::Statistic(Statistic::Variance(_) | Statistic::Deviation(_)), [_])
            | (Self::Statistic(Statistic::Covariance(_) | Statistic::Correlation), [_, _])
            | (Self::Percentile(Percentile::Approximate, _), [_])
                if arguments.iter().all(|each| Number::of(each).is_some()) =>
            {
                DataType::Float64
            }
            _ => return None,
        })
    }

    /// Whether the order of rows within an instant can change the result.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Last | Self::Nth { .. } | Self::InOrder(_, Order { of_frame: true, .. }))
    }
}
