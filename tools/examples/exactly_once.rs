//! Copies one topic to another in upper case, each record exactly once, whatever is killed.
//!
//! A transaction holds some output and the offsets of the input that it came from, so the two
//! take effect together or not at all. Instances with different names share the partitions.
//!
//! ```sh
//! cargo run --example exactly_once -- HOST:PORT INPUT OUTPUT INSTANCE [CONSUMER_SETTING=VALUE]...
//! ```

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::error::Error;
use std::os::unix::process::CommandExt;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{env, iter, process, thread};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(10);
const STUCK_AFTER: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(100);
const RECORDS_PER_TRANSACTION: usize = 2000;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    run(&Vec::from_iter(env::args().skip(1)))
}

pub(crate) fn run(arguments: &[String]) -> ! {
    let [bootstrap, input, output, instance, settings @ ..] = arguments else { usage() };
    let mut writing = ClientConfig::new();
    writing.set("bootstrap.servers", bootstrap).set("reconnect.backoff.max.ms", "500");
    let mut reading = writing.clone();
    writing.set("transactional.id", format!("to-{output}-{instance}"));
    reading
        .set("group.id", format!("to-{output}"))
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest");
    for setting in settings {
        let (key, value) = setting.split_once('=').unwrap_or_else(|| usage());
        reading.set(key, value);
    }
    let (heartbeat, heartbeats) = mpsc::sync_channel(1);
    thread::scope(|scope| {
        scope.spawn(|| {
            loop {
                // An error is treated like a crash, so there is only one way to recover.
                let Err(error) = copy(&reading, input, &writing, output, &heartbeat);
                eprintln!("starting over: {error}");
                thread::sleep(PAUSE);
            }
        });
        // If the group's coordinator has left the cluster, `send_offsets_to_transaction` can wait
        // for it for ever, whatever its timeout (librdkafka 2.16). Only a new process ends that.
        while heartbeats.recv_timeout(STUCK_AFTER).is_ok() {}
        eprintln!("starting a new process: this one is stuck");
        let error = process::Command::new("/proc/self/exe").args(env::args_os().skip(1)).exec();
        eprintln!("cannot start it: {error}");
        process::exit(1)
    })
}

fn copy(
    reading: &ClientConfig,
    input: &str,
    writing: &ClientConfig,
    output: &str,
    heartbeat: &SyncSender<()>,
) -> Result<Infallible> {
    let producer: BaseProducer = writing.create()?;
    // Fences this instance's previous incarnation, and aborts the transaction that it left open.
    producer.init_transactions(TIMEOUT)?;
    let consumer: BaseConsumer = reading.create()?;
    consumer.subscribe(&[input])?;
    loop {
        _ = heartbeat.try_send(());
        let Some(first) = poll(&consumer, PAUSE).transpose()? else { continue };
        // Taken before polling again: if the partitions then move, the broker refuses the offsets.
        let membership = consumer.group_metadata().ok_or("the consumer has no group")?;
        if consumer.assignment_lost() {
            return Err("the group has dropped this instance".into());
        }

        producer.begin_transaction()?;
        let mut next = BTreeMap::new();
        let more = iter::from_fn(|| poll(&consumer, Duration::ZERO));
        for message in iter::once(Ok(first)).chain(more).take(RECORDS_PER_TRANSACTION) {
            let message = message?;
            let value = message.payload().map(<[u8]>::to_ascii_uppercase);
            let (key, payload) = (message.key(), value.as_deref());
            let record = BaseRecord { key, payload, ..BaseRecord::to(output) };
            producer.send(record).map_err(|(error, _)| error)?;
            next.insert(message.partition(), Offset::Offset(message.offset() + 1));
        }
        let mut offsets = TopicPartitionList::new();
        for (partition, offset) in next {
            offsets.add_partition_offset(input, partition, offset)?;
        }
        producer.send_offsets_to_transaction(&offsets, &membership, TIMEOUT)?;
        producer.commit_transaction(TIMEOUT)?;
    }
}

/// librdkafka recovers by itself from the errors that this leaves out, such as a broker's absence.
fn poll(consumer: &BaseConsumer, wait: Duration) -> Option<Result<BorrowedMessage<'_>>> {
    match consumer.poll(wait)? {
        Err(KafkaError::MessageConsumption(code)) => {
            eprintln!("while reading: {code}");
            None
        }
        outcome => Some(outcome.map_err(Into::into)),
    }
}

fn usage() -> ! {
    eprintln!("usage: exactly_once HOST:PORT INPUT OUTPUT INSTANCE [CONSUMER_SETTING=VALUE]...");
    process::exit(2)
}
