//! Functions of text that cannot be said with DataFusion's.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, AsArray, ListBuilder, MapBuilder, MapFieldNames, StringViewArray, StringViewBuilder};
use arrow::datatypes::{DataType, Int64Type};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::{Either, Itertools, izip};
use md5::{Digest, Md5};
use regex::Regex;
use ring::digest::{self, Algorithm};
use url::form_urlencoded;

use super::native::{BIGINT, Function, TEXT, texts};
use crate::sql::syntax::types::map_of;

/// The most that a function may repeat or count out, so that one row cannot exhaust memory.
const LONGEST_RUN: i64 = 100_000;

/// RFC 3986's split into scheme, authority, path, query and fragment. Unlike a URL parser, it changes no text.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    let authority = r"(?<AUTHORITY>(?:(?<USERINFO>[^/?#]*)@)?(?<HOST>\[[^\]/?#]*\]|[^:/?#]*)(?::[0-9]*)?)";
    let file = r"(?<FILE>(?<PATH>(?:/[^?#]*)?)(?:\?(?<QUERY>[^#]*))?)";
    Regex::new(&format!(r"(?s)^(?<PROTOCOL>[A-Za-z][A-Za-z0-9+.-]*)://{authority}{file}(?:#(?<REF>.*))?$"))
        .expect("the pattern is valid")
});

fn pieces<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    match separator.chars().at_most_one() {
        Ok(None) => Either::Left(text.split_inclusive(|_| true)),
        // A search for text has to be set up, which takes longer than most searches.
        Ok(Some(letter)) => Either::Right(Either::Left(text.split(letter))),
        Err(_) => Either::Right(Either::Right(text.split(separator))),
    }
}

fn lists<'a>(rows: impl Iterator<Item = Option<impl Iterator<Item = Option<&'a str>>>>) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    lists.extend(rows);
    Ok(Arc::new(lists.finish()))
}

fn split(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let rows = izip!(columns[0].as_string_view(), columns[1].as_string_view());
    lists(rows.map(|(text, separator)| Some(pieces(text?, separator?).map(Some))))
}

fn split_index(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let rows = izip!(columns[0].as_string_view(), columns[1].as_string_view(), columns[2].as_primitive::<Int64Type>());
    let pieces = rows.map(|(text, separator, index)| {
        pieces(text.filter(|text| !text.is_empty())?, separator?).nth(index?.try_into().ok()?)
    });
    Ok(Arc::new(pieces.collect::<StringViewArray>()))
}

fn str_to_map(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let names = MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
    let mut maps = MapBuilder::new(Some(names), StringViewBuilder::new(), StringViewBuilder::new());
    let mut pairs = Vec::new();
    for row in izip!(columns[0].as_string_view(), columns[1].as_string_view(), columns[2].as_string_view()) {
        let (Some(text), Some(between), Some(within)) = row else {
            maps.append(false)?;
            continue;
        };
        let pair = |pair| str::split_once(pair, within).map_or((pair, None), |(key, value)| (key, Some(value)));
        pairs.extend(pieces(text, between).filter(|pair| !pair.is_empty()).map(pair));
        pairs.sort_by_key(|pair| pair.0);
        // Of equal keys, the last wins.
        for (key, value) in
            pairs.drain(..).coalesce(|one, next| if one.0 == next.0 { Ok(next) } else { Err((one, next)) })
        {
            maps.keys().append_value(key);
            maps.values().append_option(value);
        }
        maps.append(true)?;
    }
    Ok(Arc::new(maps.finish()))
}

fn groups<'a>(
    rows: impl Iterator<Item = Option<(&'a str, usize)>>,
    pattern: &Regex,
) -> impl Iterator<Item = Option<&'a str>> {
    let mut places = pattern.capture_locations();
    rows.map(move |row| {
        let (text, group) = row?;
        pattern.captures_read(&mut places, text)?;
        places.get(group).map(|(start, end)| &text[start..end])
    })
}

fn with_groups(columns: &[ArrayRef]) -> impl Iterator<Item = Option<(&str, usize)>> {
    let rows = izip!(columns[0].as_string_view(), columns[1].as_primitive::<Int64Type>());
    rows.map(|(text, group)| Some((text?, group?.try_into().ok()?)))
}

fn regexp_extract(columns: &[ArrayRef], pattern: &Regex) -> Result<ArrayRef> {
    Ok(Arc::new(groups(with_groups(columns), pattern).collect::<StringViewArray>()))
}

fn regexp_extract_all(columns: &[ArrayRef], pattern: &Regex) -> Result<ArrayRef> {
    lists(with_groups(columns).map(|row| {
        let (text, group) = row.filter(|(_, group)| *group < pattern.captures_len())?;
        Some(pattern.captures_iter(text).map(move |found| Some(found.get(group)?.as_str())))
    }))
}

/// Every match, with Java's replacements: `$1` is a group, and a backslash makes the next character plain.
fn regexp_replace(columns: &[ArrayRef], pattern: &Regex) -> Result<ArrayRef> {
    let rows = izip!(columns[0].as_string_view(), columns[1].as_string_view());
    texts(rows.map(|(text, new)| text.zip(new)), |(text, new), out| {
        if !new.contains(['$', '\\']) {
            out.extend(Itertools::intersperse(pattern.split(text), new));
            return Ok(());
        }
        let mut copied = 0;
        for found in pattern.captures_iter(text) {
            *out += &text[copied..found.get_match().start()];
            copied = found.get_match().end();
            let mut rest = new.chars().peekable();
            while let Some(next) = rest.next() {
                match (next, rest.peek().and_then(|digit| digit.to_digit(10))) {
                    ('\\', _) => out.extend(rest.next()),
                    ('$', Some(group)) => {
                        *out += found.get(group as usize).map_or("", |group| group.as_str());
                        rest.next();
                    }
                    _ => out.push(next),
                }
            }
        }
        Ok(out.write_str(&text[copied..])?)
    })
}

fn url_part(name: &str) -> Result<usize> {
    let group = URL.capture_names().position(|known| known == Some(name));
    group.ok_or_else(|| anyhow::anyhow!("'{name}' is no part: write {}", URL.capture_names().flatten().join(", ")))
}

fn parse_url(columns: &[ArrayRef], group: &usize) -> Result<ArrayRef> {
    let rows = columns[0].as_string_view().iter().map(|url| Some((url?, *group)));
    Ok(Arc::new(groups(rows, &URL).collect::<StringViewArray>()))
}

fn query_value(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let values = izip!(columns[0].as_string_view(), columns[1].as_string_view())
        .map(|(query, key)| query?.split('&').find_map(|pair| pair.strip_prefix(key?)?.strip_prefix('=')));
    Ok(Arc::new(values.collect::<StringViewArray>()))
}

fn bounded(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let most = arrow::compute::max(columns[0].as_primitive::<Int64Type>()).unwrap_or(0);
    ensure!(most <= LONGEST_RUN, "a length or a count may be at most {LONGEST_RUN}, not {most}");
    Ok(columns[0].clone())
}

fn of_text(name: &str, write: impl Fn(&str, &mut String) -> Result<()> + Send + Sync + 'static) -> Function {
    Function::new(name, &[TEXT], TEXT, move |columns| texts(columns[0].as_string_view().iter(), &write))
}

fn write_hex(bytes: &[u8], out: &mut String) -> Result<()> {
    Ok(bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?)
}

fn sha(name: &str, algorithm: &'static Algorithm) -> Function {
    of_text(name, move |text, out| write_hex(digest::digest(algorithm, text.as_bytes()).as_ref(), out))
}

pub fn functions() -> Vec<Function> {
    let (list, regex) = (DataType::new_list(TEXT, true), |pattern: &str| Ok(Regex::new(pattern)?));
    vec![
        Function::new("split", &[TEXT, TEXT], list.clone(), split),
        Function::new("split_index", &[TEXT, TEXT, BIGINT], TEXT, split_index),
        Function::new("str_to_map", &[TEXT, TEXT, TEXT], map_of(TEXT, TEXT), str_to_map),
        Function::prepared("_regexp_extract", &[TEXT, BIGINT], TEXT, regex, regexp_extract),
        Function::prepared("_regexp_extract_all", &[TEXT, BIGINT], list, regex, regexp_extract_all),
        Function::prepared("_regexp_replace", &[TEXT, TEXT], TEXT, regex, regexp_replace),
        Function::prepared("parse_url", &[TEXT], TEXT, url_part, parse_url),
        Function::new("_query_value", &[TEXT, TEXT], TEXT, query_value),
        Function::new("_limit", &[BIGINT], BIGINT, bounded),
        Function::new("bin", &[BIGINT], TEXT, |columns| {
            texts(columns[0].as_primitive::<Int64Type>().iter(), |number, out| Ok(write!(out, "{number:b}")?))
        }),
        of_text("url_encode", |text, out| {
            out.extend(form_urlencoded::byte_serialize(text.as_bytes()));
            Ok(())
        }),
        of_text("_url_decode", |text, out| {
            Ok(out.write_str(&percent_encoding::percent_decode_str(text).decode_utf8()?)?)
        }),
        of_text("to_base64", |text, out| {
            BASE64_STANDARD.encode_string(text, out);
            Ok(())
        }),
        of_text("from_base64", |text, out| Ok(out.write_str(str::from_utf8(&BASE64_STANDARD.decode(text)?)?)?)),
        of_text("md5", |text, out| write_hex(&Md5::digest(text), out)),
        Function::new("_sha2", &[BIGINT], BIGINT, |columns| {
            let mut lengths = columns[0].as_primitive::<Int64Type>().iter().flatten();
            ensure!(lengths.all(|bits| [256, 384, 512].contains(&bits)), "the length must be 256, 384 or 512");
            Ok(columns[0].clone())
        }),
        sha("sha1", &digest::SHA1_FOR_LEGACY_USE_ONLY),
        sha("sha256", &digest::SHA256),
        sha("sha384", &digest::SHA384),
        sha("sha512", &digest::SHA512),
    ]
}
