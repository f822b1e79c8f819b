// kafkajs against a running cluster, which `run` starts.

const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const kafka = new Kafka({
  brokers: process.env.STAVE_BOOTSTRAP.split(","),
  logLevel: logLevel.NOTHING,
  retry: { initialRetryTime: 50, maxRetryTime: 1000, retries: 30 },
});

const range = (count) => [...Array(count).keys()];
const text = (bytes) => bytes?.toString() ?? null;

/** Runs `body` with a new topic, whose name also serves for a group and a transactional id. */
function scenario(title, { partitions = 1, configs = {}, transactional = false }, body) {
  test(title, { timeout: 120_000 }, async (context) => {
    const topic = `kafkajs-${randomUUID()}`;
    const admin = kafka.admin();
    const producer = kafka.producer({
      createPartitioner: Partitioners.DefaultPartitioner,
      idempotent: true,
      maxInFlightRequests: 1,
      transactionalId: transactional ? topic : undefined,
    });
    context.after(() => Promise.all([admin.disconnect(), producer.disconnect()]));
    await admin.connect();
    const configEntries = Object.entries(configs).map(([name, value]) => ({ name, value }));
    await admin.createTopics({
      topics: [{ topic, numPartitions: partitions, replicationFactor: 3, configEntries }],
    });
    await producer.connect();
    const committed = async () => {
      const [found] = await admin.fetchOffsets({ groupId: topic, topics: [topic] });
      return found.partitions.map(({ offset }) => Number(offset));
    };
    await body({ topic, producer, committed });
  });
}

/** Joins a group, reads until `isEnough` says so, commits and leaves. */
async function read(topic, isEnough, settings = {}) {
  const consumer = kafka.consumer({ groupId: randomUUID(), maxWaitTimeInMs: 100, ...settings });
  const messages = [];
  await consumer.connect();
  try {
    await consumer.subscribe({ topic, fromBeginning: true });
    await new Promise((resolve, reject) => {
      consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error));
      const eachMessage = async ({ message }) => {
        messages.push(message);
        if (isEnough(messages)) resolve();
      };
      consumer.run({ eachMessage }).catch(reject);
    });
  } finally {
    await consumer.disconnect();
  }
  return messages;
}

const through = (value) => (messages) => text(messages.at(-1).value) === value;

scenario("records come back as they were sent", {}, async ({ topic, producer }) => {
  const messages = range(100).map((n) => ({
    key: `key ${n}`,
    value: `value ${n}`,
    headers: { number: `${n}` },
  }));
  const [ack] = await producer.send({ topic, messages, compression: CompressionTypes.GZIP });
  assert.equal(ack.baseOffset, "0");
  const found = (await read(topic, through("value 99"))).map(({ key, value, headers }) => ({
    key: text(key),
    value: text(value),
    headers: { number: text(headers.number) },
  }));
  assert.deepEqual(found, messages);
});

scenario("a group resumes from its commit", { partitions: 3 }, async (given) => {
  const { topic, producer, committed } = given;
  for (const attempt of range(2)) {
    const sent = range(9).map((n) => `${attempt} ${n}`);
    await producer.send({ topic, messages: sent.map((value, n) => ({ value, partition: n % 3 })) });
    const found = await read(topic, (messages) => messages.length === 9, { groupId: topic });
    assert.deepEqual(found.map(({ value }) => text(value)).sort(), sent);
    assert.deepEqual(await committed(), Array(3).fill(3 * (attempt + 1)));
  }
});

scenario("an abort hides records and offsets", { transactional: true }, async (given) => {
  const { topic, producer, committed } = given;
  for (const [value, offset] of [["first", "1"], ["aborted", "2"], ["last"]]) {
    const transaction = await producer.transaction();
    await transaction.send({ topic, messages: [{ value }] });
    if (offset) {
      const topics = [{ topic, partitions: [{ partition: 0, offset }] }];
      await transaction.sendOffsets({ consumerGroupId: topic, topics });
    }
    await (value === "aborted" ? transaction.abort() : transaction.commit());
  }
  assert.deepEqual(await committed(), [1]);
  const values = async (readUncommitted) =>
    (await read(topic, through("last"), { readUncommitted })).map(({ value }) => text(value));
  assert.deepEqual(await values(false), ["first", "last"]);
  assert.deepEqual(await values(true), ["first", "aborted", "last"]);
});

const configs = {
  "cleanup.policy": "compact",
  "segment.bytes": "1048576",
  "min.cleanable.dirty.ratio": "0.01",
};

scenario("a compacted topic has each key's latest value", { configs }, async (given) => {
  const { topic, producer } = given;
  // Four segments. A few keys come only once, and one is deleted.
  const churn = range(4000).map((n) => ({
    key: n % 97 === 0 ? `once ${n}` : `${n % 10}`,
    value: `${n}`.padEnd(1000),
  }));
  churn[100] = { key: "once 0", value: null };
  for (let first = 0; first < churn.length; first += 50) {
    await producer.send({ topic, messages: churn.slice(first, first + 50) });
  }
  let found;
  while ((found = await read(topic, through(churn.at(-1).value))).length > churn.length / 2) {
    await sleep(200);
  }
  const records = found.map(({ key, value }) => ({ key: text(key), value: text(value) }));
  assert.deepEqual(records, found.map(({ offset }) => churn[offset]));
  const latest = (all) => new Map(all.map(({ key, value }) => [key, value]));
  assert.deepEqual(latest(records), latest(churn));
});
