//! A table's place in its topics, as a checkpoint holds it.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::monitor::{Span, View};
use super::topics::{Edge, Start, Topics};

#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub topic: String,
    pub partition: i32,
    /// The next offset to read.
    pub next: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    cluster_id: String,
    topic_ids: BTreeMap<String, String>,
    /// In the order found, which numbers them for the watermarks.
    pub cursors: Vec<Cursor>,
}

impl Cursor {
    pub fn lost(&self) -> String {
        format!(
            "partition {} of '{}' no longer has offset {}, which is next: records were lost to retention or truncation, and going on would skip them",
            self.partition, self.topic, self.next
        )
    }

    pub fn span(&self, view: &View) -> Option<Span> {
        view.topics.get(&self.topic)?.partitions.get(self.partition as usize).copied()
    }
}

impl Position {
    /// For a job with no checkpoint. `found` has the group's offsets, or those of the timestamp.
    pub fn first(view: &View, start: &Start, found: &TopicPartitionList) -> Result<Self> {
        let mut position = Self { cluster_id: view.cluster_id.clone(), ..Self::default() };
        position.follow(view)?;
        for cursor in &mut position.cursors {
            let (span, place) = (
                cursor.span(view).unwrap_or_default(),
                format!("partition {} of '{}'", cursor.partition, cursor.topic),
            );
            let at = |edge| if edge == Edge::Latest { span.end } else { span.start };
            let found = match found.find_partition(&cursor.topic, cursor.partition).map(|found| found.offset()) {
                Some(Offset::Offset(offset)) => Some(offset),
                _ => None,
            };
            cursor.next = match start {
                Start::At(edge) => at(*edge),
                Start::Timestamp(_) => found.unwrap_or(span.end),
                Start::Offsets(offsets) => offsets.get(&cursor.partition).copied().unwrap_or(span.start),
                Start::Group(reset) => found.filter(|&offset| offset >= span.start).or(reset.map(at)).with_context(|| {
                    format!("the group has no usable offset for {place}: set 'properties.auto.offset.reset' to 'earliest' or 'latest'")
                })?,
            };
            let Span { start: first, end } = span;
            let is_given = matches!(start, Start::Offsets(_));
            ensure!(
                !is_given || (first..=end).contains(&cursor.next),
                "{place} has the offsets {first} to {end}, and not {}",
                cursor.next
            );
        }
        if let Start::Offsets(offsets) = start {
            let stray = offsets.keys().find(|&&partition| !(0..position.cursors.len() as i32).contains(&partition));
            ensure!(stray.is_none(), "'scan.startup.specific-offsets' names a partition that the topic does not have");
        }
        Ok(position)
    }

    /// Refuses to go on from a checkpoint if that would skip records or read another log.
    pub fn check(&mut self, view: &View, topics: &Topics) -> Result<()> {
        for topic in self.topic_ids.keys() {
            ensure!(
                topics.includes(topic),
                "the checkpoint's offsets are for the topic '{topic}', which the table no longer reads"
            );
        }
        self.follow(view)?;
        let is_lost =
            |cursor: &&Cursor| cursor.span(view).is_some_and(|span| !(span.start..=span.end).contains(&cursor.next));
        self.cursors.iter().find(is_lost).map_or(Ok(()), |cursor| Err(anyhow::anyhow!(cursor.lost())))
    }

    /// Takes up partitions that have been added, from their first record.
    pub fn follow(&mut self, view: &View) -> Result<()> {
        ensure!(
            self.cluster_id == view.cluster_id,
            "the job's offsets are for another Kafka cluster ({}, not {})",
            self.cluster_id,
            view.cluster_id
        );
        let known: HashSet<_> = self.cursors.iter().map(|cursor| (cursor.topic.clone(), cursor.partition)).collect();
        for (name, topic) in &view.topics {
            ensure!(
                *self.topic_ids.entry(name.clone()).or_insert_with(|| topic.id.clone()) == topic.id,
                "the topic '{name}' was deleted and made anew, so the job's offsets are for another log"
            );
            let added =
                (0..).zip(&topic.partitions).filter(|(partition, _)| !known.contains(&(name.clone(), *partition)));
            self.cursors.extend(added.map(|(partition, span)| Cursor {
                topic: name.clone(),
                partition,
                next: span.start,
            }));
        }
        Ok(())
    }
}

pub fn offsets_of<'a>(cursors: impl IntoIterator<Item = &'a Cursor>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for cursor in cursors {
        list.add_partition_offset(&cursor.topic, cursor.partition, Offset::Offset(cursor.next))?;
    }
    Ok(list)
}
