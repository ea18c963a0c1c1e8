// kafkajs at its default settings, flat out until it is killed. Ten times a second it prints its
// bytes, errors and assignments so far.
const { randomBytes } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { setInterval } = require("node:timers");
const { Kafka, logLevel } = require("kafkajs");

const [direction, bootstrap, topic, groupId, username, password, authority, certificate] =
  process.argv.slice(2);
const own = certificate ? readFileSync(certificate) : undefined;
const counts = { bytes: 0, errors: 0, assignments: 0 };
const kafka = new Kafka({
  brokers: [bootstrap],
  sasl: own ? undefined : { mechanism: "scram-sha-256", username, password },
  ssl: authority ? { ca: readFileSync(authority), cert: own, key: own } : false,
  logLevel: logLevel.ERROR,
});

/** @returns {Promise<never>} */
async function produce() {
  const producer = kafka.producer();
  await producer.connect();
  const messages = Array.from({ length: 500 }, () => ({ value: randomBytes(1024) }));
  for (;;) {
    await producer.send({ topic, messages }).then(
      () => (counts.bytes += messages.length * 1024),
      () => (counts.errors += messages.length),
    );
  }
}

/** @returns {Promise<void>} */
async function consume() {
  const consumer = kafka.consumer({ groupId });
  consumer.on(consumer.events.CRASH, () => counts.errors++);
  consumer.on(consumer.events.REQUEST_TIMEOUT, () => counts.errors++);
  consumer.on(consumer.events.GROUP_JOIN, () => counts.assignments++);
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachBatch: async ({ batch }) => {
      batch.messages.forEach((message) => (counts.bytes += message.value.length));
    },
  });
}

setInterval(() => process.stdout.write(`${Object.values(counts).join(" ")}\n`), 100);
(direction === "produce" ? produce : consume)();
