//! What operators ask about transactions: ListTransactions, DescribeTransactions and
//! DescribeProducers.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::describe_transactions_response::{
    TopicData, TransactionState as Described,
};
use kafka_protocol::messages::list_transactions_response::TransactionState as Listed;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use stave_engine::ProducerStatus;

use crate::coordinator::transactions::{State, TransactionRecord, Transactions};
use crate::coordinator::{Context, transactions};
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I32, I64, STRING, Shape, array, structures};
use crate::kafka::wire::{text, topic_name};
use crate::kafka::{Fault, codes, partitions};
use crate::net;
use crate::re2::{Alphabet, Pattern, Slice};
use crate::security::acl::ResourceType;
use crate::shard::Shard;

pub(super) const LIST: Shape = &[array(&STRING), array(&I64), I64.since(1), STRING.since(2)];
pub(super) const DESCRIBE: Shape = &[array(&STRING)];
pub(super) const PRODUCERS: Shape = &[structures(&[STRING, array(&I32)])];

/// Kafka's other state names, which are valid in a filter although no id is ever listed in them.
const TRANSIENT_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];
/// A request holds up other listings, so its pattern gets no more than a few seconds. A usual one
/// covers ten million ids in that time.
const PATTERN_SLICES_MAX: usize = 4000;

pub(super) async fn list(
    call: &Call,
    request: ListTransactionsRequest,
) -> Result<ListTransactionsResponse, Fault> {
    let refusal = |code: Code| ListTransactionsResponse::default().with_error_code(code.code());
    let pattern = request.transactional_id_pattern.filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(|text| Pattern::new(&text, Alphabet::Unicode)).transpose() else {
        return Ok(refusal(Code::InvalidRegularExpression));
    };
    let mut names = request.state_filters;
    let states = State::NAMED
        .iter()
        .filter(|(_, name)| names.is_empty() || names.iter().any(|asked| asked.as_str() == *name));
    let states = Vec::from_iter(states.map(|&(state, _)| state));
    let known = State::NAMED.map(|(_, name)| name);
    names.retain(|name| {
        !known.contains(&name.as_str()) && !TRANSIENT_STATES.contains(&name.as_str())
    });
    let producers = Arc::new(BTreeSet::from_iter(request.producer_id_filters));
    let longer_than_ms = request.duration_filter;

    let look = move |machine: &mut Transactions, context: &mut Context<'_>| {
        let matching = machine.records().iter().filter(|(_, record)| {
            states.contains(&record.state)
                && (producers.is_empty() || producers.contains(&ProducerId(record.producer.id)))
                && (longer_than_ms < 0 || context.now.age_ms(record.started_ms) > longer_than_ms)
        });
        Vec::from_iter(matching.map(|(id, record)| {
            Listed::default()
                .with_transactional_id(text(id).into())
                .with_producer_id(record.producer.id.into())
                .with_transaction_state(record.state.name().into())
        }))
    };
    let mut listed = match call.session.shard.visit(look).await {
        Ok(found) => Vec::from_iter(found.into_iter().flatten()),
        Err(code) => return Ok(refusal(code)),
    };
    listed.retain(|one| call.sees(ResourceType::TransactionalId, &one.transactional_id));
    if let Some(pattern) = pattern {
        let Some(matched) = matching(pattern, listed, PATTERN_SLICES_MAX).await else {
            return Ok(refusal(Code::InvalidRegularExpression));
        };
        listed = matched;
    }
    Ok(ListTransactionsResponse::default()
        .with_unknown_state_filters(names)
        .with_transaction_states(listed))
}

/// Lets the shard's other work run between slices. `None` if `slices_max` are not enough.
async fn matching(
    mut pattern: Pattern,
    all: Vec<Listed>,
    slices_max: usize,
) -> Option<Vec<Listed>> {
    let (mut rest, mut matched) = (all.into_iter(), Vec::new());
    for _ in 0..slices_max {
        let mut slice = Slice::default();
        while let Some(next) = rest.as_slice().first()
            && let Some(is_match) = pattern.matches(&next.transactional_id, &mut slice)
        {
            matched.extend(rest.next().filter(|_| is_match));
        }
        if rest.as_slice().is_empty() {
            return Some(matched);
        }
        net::yield_to_reactor().await;
    }
    None
}

/// An id that is named twice is described once, so a small request cannot make a vast response.
pub(super) async fn describe(
    call: &Call,
    request: DescribeTransactionsRequest,
) -> Result<DescribeTransactionsResponse, Fault> {
    let (mut states, mut seen) = (Vec::new(), BTreeSet::<&StrBytes>::new());
    for id in request.transactional_ids.iter().filter(|&id| seen.insert(id)) {
        let key = id.clone();
        let found = async {
            call.check(ResourceType::TransactionalId, id)?;
            let describe = async move |shard, _| transactions::describe(&shard, &key);
            let mut record =
                call.session.shard.on_coordinator::<Transactions, _, _>(id, describe).await?;
            record.partitions.retain(|topic, _| call.sees(ResourceType::Topic, topic));
            Ok(record)
        };
        let found = found.await;
        let refusal = |code: Code| Described::default().with_error_code(code.code());
        states.push(found.map_or_else(refusal, described).with_transactional_id(id.clone()));
    }
    Ok(DescribeTransactionsResponse::default().with_transaction_states(states))
}

fn described(record: TransactionRecord) -> Described {
    let topics = record.partitions.into_iter().map(|(name, indexes)| {
        TopicData::default().with_topic(topic_name(&name)).with_partitions(Vec::from_iter(indexes))
    });
    Described::default()
        .with_transaction_state(record.state.name().into())
        .with_transaction_timeout_ms(record.timeout_ms)
        .with_transaction_start_time_ms(record.started_ms)
        .with_producer_id(record.producer.id.into())
        .with_producer_epoch(record.producer.epoch)
        .with_topics(topics.collect())
}

/// A partition that is named twice gets INVALID_REQUEST the second time, to bound the response.
pub(super) async fn producers(
    call: &Call,
    request: DescribeProducersRequest,
) -> Result<DescribeProducersResponse, Fault> {
    let (shard, mut seen) = (&call.session.shard, BTreeSet::new());
    let image = shard.view.borrow().image.clone();
    let asked = request.topics.iter().flat_map(|topic| {
        let known = call.legal_topic(&image, &topic.name);
        topic.partition_indexes.iter().map(move |&index| partitions::partition(known, index))
    });
    let questions = asked.map(|partition| {
        let partition = partition?;
        seen.insert(partition).then_some((partition, ())).ok_or(Code::InvalidRequest)
    });
    let ask = async |shard: &Shard, partition, ()| {
        let producers = shard.engine.producers(partition);
        producers
            .map_err(|refusal| codes::of_partition_error(&refusal, ApiKey::DescribeProducers, 0))
    };
    let mut answers = partitions::ask_owners(shard, questions.collect(), ask).await?.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let each = topic.partition_indexes.iter().zip(&mut answers).map(|(&index, answer)| {
            let entry = PartitionResponse::default().with_partition_index(index);
            match answer {
                Ok(all) => entry.with_active_producers(all.iter().map(producer_state).collect()),
                Err(code) => entry.with_error_code(code.code()),
            }
        });
        TopicResponse::default().with_partitions(each.collect()).with_name(topic.name)
    });
    Ok(DescribeProducersResponse::default().with_topics(topics.collect()))
}

fn producer_state(status: &ProducerStatus) -> ProducerState {
    ProducerState::default()
        .with_producer_id(status.id.into())
        .with_producer_epoch(status.epoch.into())
        .with_last_sequence(status.last_sequence)
        .with_last_timestamp(status.active_at_ms)
        .with_coordinator_epoch(status.coordinator_epoch)
        .with_current_txn_start_offset(status.open_since.map_or(-1, |offset| offset.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_matched_over_several_slices_but_not_over_too_many() {
        let id =
            |number| Listed::default().with_transactional_id(text(&format!("{number}")).into());
        let count = |slices_max| {
            let pattern = Pattern::new(".*7", Alphabet::Unicode).unwrap();
            let all = (0..20_000).map(id).collect();
            net::block_on(matching(pattern, all, slices_max)).map(|matched| matched.len())
        };
        assert_eq!([count(2), count(4)], [None, Some(2000)]);
    }
}
