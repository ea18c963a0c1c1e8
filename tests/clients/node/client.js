// kafkajs at its default settings, flat out until it is killed.
const { randomBytes } = require("node:crypto");
const { Kafka } = require("kafkajs");

const [direction, bootstrap, topic, groupId, username, password] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: [bootstrap],
  sasl: { mechanism: "scram-sha-256", username, password },
});

/** @returns {Promise<never>} */
async function produce() {
  const producer = kafka.producer();
  await producer.connect();
  const messages = Array.from({ length: 500 }, () => ({ value: randomBytes(1024) }));
  for (;;) {
    await producer.send({ topic, messages });
  }
}

/** @returns {Promise<void>} */
async function consume() {
  const consumer = kafka.consumer({ groupId });
  consumer.on(consumer.events.CRASH, (event) => {
    throw event.payload.error;
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachBatch: async () => {} });
}

(direction === "produce" ? produce : consume)();
