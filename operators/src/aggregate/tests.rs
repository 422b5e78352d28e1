//! However rows come, go, merge and are stored, the result is that of the remaining rows alone.

use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::sorted::Sorted;
use super::*;
use crate::packed::{Cell, Layout, Value, decimal_bytes, float_word, int_word};

const TYPES: [DataType; 4] = [DataType::Float64, DataType::Int64, DataType::Utf8View, DataType::Decimal128(38, 2)];
const FLOAT: usize = 0;
const INTEGER: usize = 1;
const TEXT: usize = 2;
const DECIMAL: usize = 3;

type Row = Vec<u64>;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn row() -> impl Strategy<Value = Row> {
    let float = prop_oneof![
        30 => (-300..300).prop_map(|tenths| f64::from(tenths) / 10.0),
        6 => select(&[0.0, -0.0, 1e16, 1e300, -1e300, 5e-324, f64::MAX][..]),
        1 => select(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY][..]),
    ];
    let integer = prop_oneof![10 => -4..5i64, 1 => any::<i64>()];
    let text = select(&["", "\0", "a", "a\0", "b", "longer than a value holds inline"][..]);
    let decimal = prop_oneof![10 => -500..500i128, 1 => Just(10i128.pow(38) - 1)];
    (float, integer, text, decimal, 0..24usize).prop_map(|(float, integer, text, decimal, null)| {
        let (layout, decimal, mut words) = (Layout::timed(TYPES), decimal_bytes(decimal), Vec::new());
        let words_first = [float_word(float), int_word(integer)].map(Cell::Word).into_iter();
        let cells = words_first.chain([text.as_bytes(), &decimal].map(Cell::Bytes)).enumerate();
        let mut writer = layout.begin(&mut words);
        cells.filter(|(column, _)| *column != null).for_each(|(column, cell)| writer.set(layout.slot(column), cell));
        words
    })
}

fn calls() -> Vec<Call> {
    let mut calls = Vec::new();
    let mut add = |function, arguments: &[usize]| {
        let call = |distinct| Call { function, distinct, arguments: arguments.into(), label: String::new() };
        calls.extend([false, true].map(call));
    };
    let rank = Rank { parts: Rank::WHOLE / 10 * 3, descending: false };
    for column in [FLOAT, INTEGER, DECIMAL] {
        let of_numbers = [
            Function::Sum,
            Function::Avg,
            Function::Statistic(Statistic::Variance(Of::Sample)),
            Function::Percentile(Percentile::Continuous, rank),
            Function::Percentile(Percentile::Approximate, rank),
        ];
        of_numbers.into_iter().for_each(|function| add(function, &[column]));
        add(Function::Statistic(Statistic::Covariance(Of::Population)), &[DECIMAL, column]);
        add(Function::Statistic(Statistic::Correlation), &[FLOAT, column]);
    }
    for column in [FLOAT, TEXT] {
        let discrete = Function::Percentile(Percentile::Discrete, rank);
        for function in [Function::Min, Function::Max, Function::Mode, Function::ApproxCountDistinct, discrete] {
            add(function, &[column]);
        }
        for function in [Function::Count, Function::ArgMin, Function::ArgMax, Function::ApproxCountDistinct] {
            add(function, &[column, INTEGER]);
        }
    }
    for limit in [None, Some(3)] {
        let order = Order { descending: 1, limit, ..Order::ASCENDING };
        add(Function::InOrder(Pick::Text(Separator::COMMA), order), &[TEXT, INTEGER, TEXT]);
    }
    add(Function::InOrder(Pick::Last, Order::ASCENDING), &[DECIMAL, TEXT, DECIMAL]);
    calls
}

struct Bound {
    aggregate: Aggregate,
    results: Layout,
}

impl Bound {
    fn new(call: &Call) -> Self {
        let (rows, all_types) = (Layout::timed(TYPES), TYPES);
        let arguments: Vec<_> = call.arguments.iter().map(|&column| (rows.slot(column), &all_types[column])).collect();
        let types: Vec<_> = arguments.iter().map(|&(_, data_type)| data_type.clone()).collect();
        let results = Layout::new([call.function.result_type(&types).unwrap(), DataType::Utf8View]);
        let aggregate = Aggregate {
            rule: Rule::new(call, &arguments),
            argument: Some(arguments[0].0),
            result: results.slot(0),
            failure: results.slot(1),
            label: String::new(),
        };
        Self { aggregate, results }
    }

    fn of<'a>(&self, rows: impl IntoIterator<Item = &'a Row>, removal: Removal) -> Accumulator {
        let mut accumulator = self.aggregate.empty(removal);
        rows.into_iter().for_each(|row| self.aggregate.add(&mut accumulator, row, 1));
        accumulator
    }

    fn result(&self, accumulator: &mut Accumulator) -> Row {
        let mut words = Vec::new();
        self.aggregate.write(accumulator, &mut self.results.begin(&mut words));
        words
    }

    /// Adds them backwards, as no other accumulator here gets them.
    fn expected<'a>(&self, rows: impl DoubleEndedIterator<Item = &'a Row>) -> Row {
        self.result(&mut self.of(rows.rev(), Removal::Never))
    }
}

fn restored(accumulator: &Accumulator) -> Accumulator {
    postcard::from_bytes(&postcard::to_stdvec(accumulator).unwrap()).unwrap()
}

proptest! {
    #![proptest_config(seeded(10))]

    #[test]
    fn rows_leave_in_any_order(steps in vec((vec(row(), 0..6), vec(any::<Index>(), 0..5), 0..3), 1..10)) {
        for call in calls() {
            let (bound, mut present) = (Bound::new(&call), Vec::<&Row>::new());
            let (aggregate, mut all) = (&bound.aggregate, bound.of([], Removal::Any));
            for (coming, leaving, way) in &steps {
                present.extend(coming);
                // Rows leave first, so some leave before they have come.
                let mut changes = if *way == 0 { bound.of([], Removal::Any) } else { all.clone() };
                for place in leaving.iter().take(present.len()) {
                    aggregate.add(&mut changes, present.remove(place.index(present.len())), -1);
                }
                coming.iter().for_each(|row| aggregate.add(&mut changes, row, 1));
                match way {
                    0 => aggregate.merge(&mut all, &changes, 1),
                    1 => all = restored(&changes),
                    _ => all = changes,
                }
                prop_assert_eq!(bound.result(&mut all), bound.expected(present.iter().copied()), "{:?}", call);
            }
        }
    }

    #[test]
    fn slices_merge_and_slide(slices in vec(vec(row(), 0..6), 1..10), width in 1..4usize) {
        for call in calls() {
            let (bound, mut parts) = (Bound::new(&call), VecDeque::new());
            let aggregate = &bound.aggregate;
            let [mut all, mut merged, mut added] =
                [Removal::Never, Removal::OldestFirst, Removal::OldestFirst].map(|removal| bound.of([], removal));
            for (place, slice) in slices.iter().enumerate() {
                let part = restored(&bound.of(slice, Removal::Never));
                aggregate.merge(&mut all, &part, 1);
                aggregate.merge(&mut merged, &part, 1);
                slice.iter().for_each(|row| aggregate.add(&mut added, row, 1));
                parts.push_back(part);
                if let Some(gone) = place.checked_sub(width) {
                    aggregate.merge(&mut merged, &parts.pop_front().unwrap(), -1);
                    slices[gone].iter().for_each(|row| aggregate.add(&mut added, row, -1));
                }
                let expected = bound.expected(slices[(place + 1).saturating_sub(width)..=place].iter().flatten());
                prop_assert_eq!(&bound.result(&mut merged), &expected, "{:?}", call);
                prop_assert_eq!(&bound.result(&mut added), &expected, "{:?}", call);
            }
            prop_assert_eq!(bound.result(&mut all), bound.expected(slices.iter().flatten()), "{:?}", call);
        }
    }

    #[test]
    fn ranks_are_found_among_many_runs(steps in vec((0..700u64, any::<Index>()), 3000), width in 200..1200usize) {
        let (mut sorted, mut naive) = (Sorted::default(), Vec::new());
        // The values drift upward, so runs both fill and empty.
        let value = |step: usize| steps[step].0 + step as u64 / 2;
        for (step, (_, rank)) in steps.iter().enumerate() {
            sorted.add(Cell::Word(value(step)), 1);
            naive.insert(naive.partition_point(|&known| known < value(step)), value(step));
            if let Some(gone) = step.checked_sub(width).map(value) {
                sorted.add(Cell::Word(gone), -1);
                naive.remove(naive.binary_search(&gone).unwrap());
            }
            let rank = rank.index(naive.len());
            prop_assert_eq!(sorted.at(rank as i64), Some(Value::Word(naive[rank])));
        }
    }
}

#[test]
fn the_distinct_count_is_close_and_its_memory_bounded() {
    let mut sketch = sketch::Sketch::new(false);
    for count in 1..=300_000u64 {
        sketch.add(Cell::Word(count), 1);
        if count.is_power_of_two() {
            let error = sketch.estimate() as f64 / count as f64 - 1.0;
            assert!(error.abs() < 3.0 * 0.0163, "{error} at {count}");
        }
    }
    assert_eq!(sketch.heap_bytes(), 32 << 10);
}

#[test]
fn a_narrow_sum_is_exact_at_the_edges_of_its_range() {
    for scale in [-1060, -1000, -30, 0, 60, 1010] {
        let near = |power: i32| (2.0 - f64::EPSILON) * 2f64.powi(scale / 2) * 2f64.powi(scale / 2 + power);
        let spread = (-60..=60).flat_map(|power| [near(power), near(power), -near(power) / 3.0]);
        let values: Vec<_> = spread.chain([0.0, -0.0, f64::NAN, f64::INFINITY]).collect();
        let column = std::sync::Arc::new(arrow::array::Float64Array::from(values.clone()));
        let batch = arrow::array::RecordBatch::try_from_iter([("v", column as _)]).unwrap();
        let (mut narrow, mut cells, mut refused) = (narrow::Narrow::FloatSum(0, None), [0; 3], Vec::new());
        let addends = narrow.addends(&batch);
        addends.check(|row| refused.push(row));
        let taken: Vec<_> = (0..values.len()).filter(|row| !refused.contains(row)).map(|row| (row as u32, 0)).collect();
        addends.add(&taken, &mut cells);
        let Accumulator::Sum(count, mut rest) = narrow.part(&cells) else { panic!("it is a sum") };
        taken.iter().for_each(|&(row, _)| rest.add_float(values[row as usize], -1));
        assert_eq!((count as usize, rest.rounded()), (taken.len(), 0.0), "around 2^{scale}");
        assert!(taken.len() > 60, "{} around 2^{scale}", taken.len());
    }
}
