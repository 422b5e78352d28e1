//! Which topics a table reads, and where it starts in them.

use std::collections::BTreeMap;

use itertools::Itertools;
use regex::Regex;

use crate::options::{OptionError, Options};

#[derive(Clone)]
pub enum Topics {
    Named(Vec<String>),
    Matching(Regex),
}

impl Topics {
    pub fn of(options: &Options) -> Result<Self, OptionError> {
        let whole_name = |pattern: &str| Regex::new(&format!("^(?:{pattern})$")).ok();
        if let Some(pattern) = options.read("topic-pattern", "a regular expression", whole_name)? {
            return Ok(Self::Matching(pattern));
        }
        let names = |text: &str| {
            let names = text.split(';').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).unique();
            Some(names.collect_vec()).filter(|names| !names.is_empty() && !text.contains(','))
        };
        Ok(Self::Named(options.read("topic", "names with `;` between them", names)?.unwrap_or_default()))
    }

    pub fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name == topic),
            // Kafka's own topics are read only by name.
            Self::Matching(pattern) => pattern.is_match(topic) && !topic.starts_with("__"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Earliest,
    Latest,
}

pub enum Start {
    At(Edge),
    /// With where to start if the group has no offset.
    Group(Option<Edge>),
    Timestamp(i64),
    /// By partition. The others start at their earliest.
    Offsets(BTreeMap<i32, i64>),
}

impl Start {
    pub fn of(options: &Options, topics: &Topics) -> Result<Self, OptionError> {
        let modes = ["earliest-offset", "latest-offset", "group-offsets", "timestamp", "specific-offsets"];
        let mode = options.choice("scan.startup.mode", &modes.map(|mode| (mode, mode)))?.unwrap_or(modes[0]);
        let (millis, offsets) = ("scan.startup.timestamp-millis", "scan.startup.specific-offsets");
        for (key, own_mode) in [(millis, "timestamp"), (offsets, "specific-offsets")] {
            if mode == own_mode {
                options.require(key)?;
            } else if options.values.contains_key(key) {
                return Err(options.error(key, format!("'{key}' needs 'scan.startup.mode' = '{own_mode}'")));
            }
        }
        Ok(match mode {
            "latest-offset" => Self::At(Edge::Latest),
            "group-offsets" => {
                options.require("properties.group.id")?;
                let resets = [("earliest", Some(Edge::Earliest)), ("latest", Some(Edge::Latest)), ("none", None)];
                Self::Group(options.choice("properties.auto.offset.reset", &resets)?.flatten())
            }
            "timestamp" => {
                let parse = |text: &str| text.parse().ok().filter(|millis| *millis >= 0);
                Self::Timestamp(options.read(millis, "milliseconds since 1970", parse)?.unwrap_or_default())
            }
            "specific-offsets" if matches!(topics, Topics::Named(names) if names.len() == 1) => {
                let pair = |text: &str| {
                    let (partition, offset) = text.strip_prefix("partition:")?.split_once(",offset:")?;
                    partition.parse().ok().zip(offset.parse().ok())
                };
                let parse = |text: &str| text.replace(' ', "").split_terminator(';').map(pair).collect();
                let example = "like 'partition:0,offset:42;partition:1,offset:300'";
                Self::Offsets(options.read(offsets, example, parse)?.unwrap_or_default())
            }
            "specific-offsets" => return Err(options.error(offsets, "specific offsets are for a table of one topic")),
            _ => Self::At(Edge::Earliest),
        })
    }
}
