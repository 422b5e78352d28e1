//! The calls that the rdkafka crate does not wrap.

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rdkafka::bindings as sys;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;

pub struct Record<'a> {
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    message: *const sys::rd_kafka_message_t,
}

/// # Safety
/// `start` is null, or points to `length` bytes that outlive the result.
unsafe fn bytes_at<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}

impl<'a> Record<'a> {
    /// Each one's name and value. librdkafka parses them only when asked.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        const FOUND: sys::rd_kafka_resp_err_t = sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut headers = std::ptr::null_mut();
        // SAFETY: the message is alive for `'a`.
        let has_any = unsafe { sys::rd_kafka_message_headers(self.message, &mut headers) } == FOUND;
        (0..).map_while(move |index| {
            let (mut name, mut value, mut length) = (std::ptr::null(), std::ptr::null(), 0);
            // SAFETY: the headers, with their names and values, belong to that message.
            unsafe {
                (has_any && sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length) == FOUND)
                    .then(|| (CStr::from_ptr(name).to_bytes(), bytes_at(value, length)))
            }
        })
    }
}

pub enum Event<'a> {
    Record(Record<'a>),
    /// The partition has nothing before this offset that is still to be read.
    End(i64),
    Error(RDKafkaErrorCode),
}

/// One partition's fetched records. Taking them in batches costs about half the CPU of `poll`.
pub struct Queue<C: ConsumerContext> {
    raw: NonNull<sys::rd_kafka_queue_t>,
    /// Keeps the queue apart from the consumer's own, and the consumer alive.
    _split: PartitionQueue<C>,
}

// SAFETY: librdkafka's queue handles may be used from any thread.
unsafe impl<C: ConsumerContext> Send for Queue<C> {}

impl<C: ConsumerContext> Queue<C> {
    pub fn split(
        consumer: &Arc<BaseConsumer<C>>,
        topic: &str,
        partition: i32,
        on_record: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut split = consumer.split_partition_queue(topic, partition).context("the partition has no queue")?;
        split.set_nonempty_callback(on_record);
        let name = CString::new(topic)?;
        // SAFETY: the client and the name are alive for the call, and `Drop` releases the handle.
        let raw =
            unsafe { sys::rd_kafka_queue_get_partition(consumer.client().native_ptr(), name.as_ptr(), partition) };
        Ok(Self { raw: NonNull::new(raw).context("the partition has no queue")?, _split: split })
    }

    /// Visits up to `most` events without waiting, and says how many there were.
    pub fn take(&mut self, most: usize, mut visit: impl FnMut(Event)) -> usize {
        // librdkafka allows one batch call at a time.
        static BATCH_CALL: Mutex<()> = Mutex::new(());
        let mut messages = Vec::with_capacity(most);
        // SAFETY: the vector has room for `most` pointers, and the call says how many it wrote.
        unsafe {
            let _alone = BATCH_CALL.lock();
            let count = sys::rd_kafka_consume_batch_queue(self.raw.as_ptr(), 0, messages.as_mut_ptr(), most);
            messages.set_len(count.max(0) as usize);
        }
        for &raw in &messages {
            // SAFETY: each message and its payload are ours until destroyed, after the visit.
            unsafe {
                let message = &*raw;
                visit(match message.err.into() {
                    RDKafkaErrorCode::NoError => Event::Record(Record {
                        offset: message.offset,
                        timestamp_ms: sys::rd_kafka_message_timestamp(raw, std::ptr::null_mut()),
                        key: bytes_at(message.key, message.key_len),
                        value: bytes_at(message.payload, message.len),
                        message,
                    }),
                    RDKafkaErrorCode::PartitionEOF => Event::End(message.offset),
                    error => Event::Error(error),
                });
                sys::rd_kafka_message_destroy(raw);
            }
        }
        messages.len()
    }
}

impl<C: ConsumerContext> Drop for Queue<C> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the client outlives it through `_split`.
        unsafe { sys::rd_kafka_queue_destroy(self.raw.as_ptr()) }
    }
}

/// The id that tells a topic from a later one of the same name. Brokers before 2.8 give all zeros.
pub fn topic_id<C: ConsumerContext>(consumer: &BaseConsumer<C>, topic: &str, timeout: Duration) -> Result<String> {
    let name = CString::new(topic)?;
    // SAFETY: every handle is made, used and destroyed within this block. What is borrowed from the
    // event is copied before the event is destroyed.
    unsafe {
        let client = consumer.client().native_ptr();
        let queue = sys::rd_kafka_queue_new(client);
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        sys::rd_kafka_DescribeTopics(client, topics, std::ptr::null(), queue);
        let event = sys::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        sys::rd_kafka_TopicCollection_destroy(topics);
        sys::rd_kafka_queue_destroy(queue);
        ensure!(!event.is_null(), "no answer");
        let (result, mut count, mut id) = (sys::rd_kafka_event_DescribeTopics_result(event), 0, None);
        if !result.is_null() && sys::rd_kafka_event_error(event) == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
        {
            let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            if count == 1 && sys::rd_kafka_TopicDescription_error(*descriptions).is_null() {
                let text = sys::rd_kafka_Uuid_base64str(sys::rd_kafka_TopicDescription_topic_id(*descriptions));
                id = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
            }
        }
        sys::rd_kafka_event_destroy(event);
        id.context("the topic cannot be described")
    }
}
