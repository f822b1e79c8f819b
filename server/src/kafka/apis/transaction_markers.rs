//! WriteTxnMarkers, as `kafka-transactions.sh abort` sends it. Brokers have calls of their own.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::coordinator::transactions::{self, Producer};
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I16, I32, I64, STRING, Shape, array, structures};
use crate::kafka::{Fault, partitions};

pub(super) const SHAPE: Shape =
    &[structures(&[I64, I16, BOOL, structures(&[STRING, array(&I32)]), I32])];

pub(super) async fn answer(
    call: &Call,
    request: WriteTxnMarkersRequest,
) -> Result<WriteTxnMarkersResponse, Fault> {
    let (admitted, mut markers) = (call.check_cluster(), Vec::new());
    for marker in &request.markers {
        let mut topics = Vec::new();
        for topic in &marker.topics {
            let mut results = Vec::new();
            for &index in &topic.partition_indexes {
                let written = match admitted {
                    Ok(()) => write(call, marker, &topic.name, index).await,
                    Err(code) => Err(code),
                };
                let result = WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(written.err().map_or(0, |code| code.code()));
                results.push(result);
            }
            let result = WritableTxnMarkerTopicResult::default().with_name(topic.name.clone());
            topics.push(result.with_partitions(results));
        }
        let result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        markers.push(result.with_topics(topics));
    }
    Ok(WriteTxnMarkersResponse::default().with_markers(markers))
}

async fn write(
    call: &Call,
    marker: &WritableTxnMarker,
    topic: &str,
    index: i32,
) -> Result<(), Code> {
    // Only a coordinator can know that every partition of a transaction has its records.
    if marker.transaction_result {
        return Err(Code::InvalidRequest);
    }
    let shard = &call.session.shard;
    let image = shard.view.borrow().image.clone();
    let partition = partitions::partition(partitions::topic_named(&image, topic), index)?;
    let producer = Producer { id: marker.producer_id.0, epoch: marker.producer_epoch };
    let coordinator_epoch = marker.coordinator_epoch;
    let aborted = shard.run_on(partition.shard(shard.config.shards), move |shard| async move {
        transactions::abort(&shard, partition, producer, coordinator_epoch).await
    });
    aborted.await.unwrap_or(Err(Code::NotLeaderOrFollower))
}
