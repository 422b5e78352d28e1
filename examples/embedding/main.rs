//! Embeds the library, gives a job a function written in Rust, and replays it.

use std::sync::Arc;

use samestream::arrow::array::{AsArray, BooleanArray};
use samestream::arrow::datatypes::DataType;
use samestream::{Function, Job, ReplayOptions, Settings, Variables};

const JOB: &str = "
    CREATE TABLE payments (card STRING) WITH (
      'connector' = 'datagen', 'number-of-rows' = '1000',
      'fields.card.values' = '4111111111111111, 4111111111111112, 378282246310005, 4111-1111'
    );
    SELECT DISTINCT card, is_valid_card(card) AS is_valid FROM payments ORDER BY card";

/// Whether the last digit of a card number is the checksum of the others.
fn passes_luhn(number: &str) -> bool {
    let weigh = |(place, character): (usize, char)| {
        let product = character.to_digit(10)? << (place % 2);
        Some(product / 10 + product % 10)
    };
    let sum: Option<u32> = number.chars().rev().enumerate().map(weigh).sum();
    !number.is_empty() && sum.is_some_and(|sum| sum % 10 == 0)
}

fn main() -> anyhow::Result<()> {
    let is_valid = Function::new("is_valid_card", &[DataType::Utf8View], DataType::Boolean, |columns| {
        let numbers = columns[0].as_string_view();
        Ok(Arc::new(BooleanArray::from_unary(numbers, passes_luhn)))
    });
    let job = Job::plan_with("job.sql", JOB, Variables::default(), &[is_valid.version(1).into()])?;

    let folder = tempfile::tempdir()?;
    let options = ReplayOptions::into_folder(folder.path());
    samestream::replay(&job, &options, &Settings::default())?;
    Ok(())
}
