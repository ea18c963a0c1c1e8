package lab;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Producers that send at a set rate or flat out, each to the partition of its own number unless
 * they spread or take partitions in turn.
 */
final class Producers extends Job {
  private final int size;
  private final long rate;
  private final long records;
  private final boolean spread;
  private final int inTurn;
  private final boolean oneByOne;
  private final List<BitSet> acknowledged;

  Producers(JsonNode command, Map<String, Object> settings) {
    super(command, settings);
    size = command.get("size").asInt();
    rate = command.path("rate").asLong(0);
    records = command.path("records").asLong(Long.MAX_VALUE);
    spread = command.path("spread").asBoolean();
    inTurn = command.path("inTurn").asInt(0);
    oneByOne = command.path("oneByOne").asBoolean();
    acknowledged = Stream.generate(BitSet::new).limit(clients).toList();
  }

  @Override
  void work(int client) throws Exception {
    long start = System.nanoTime();
    KafkaProducer<byte[], byte[]> producer =
        new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    watch(producer.metrics());
    int own = client;
    if (held) {
      own %= producer.partitionsFor(topic).size();
      producer.send(new ProducerRecord<>(topic, own, null, new byte[0])).get();
      awaitRelease();
      start = System.nanoTime();
    }
    for (int n = 0; running && n < records; n++) {
      // A record that is sent late still counts from when it was due.
      long due = rate == 0 ? System.nanoTime() : start + (long) (1e9 * n * size / rate);
      LockSupport.parkNanos(due - System.nanoTime());
      int number = n;
      byte[] value = Records.make(size, due, client, number);
      int partition = inTurn > 0 ? n % inTurn : own;
      producer.send(
          new ProducerRecord<>(topic, spread ? null : partition, null, value),
          (metadata, error) -> {
            if (error != null) {
              fail(error);
            } else {
              acknowledged.get(client).set(number);
              sample(client, size, due);
            }
          });
      if (oneByOne) {
        producer.flush();
      }
    }
    producer.close(Duration.ofSeconds(running ? 120 : 0));
  }

  /** Reads the topic back, and counts the acknowledged records that are not there intact. */
  Map<String, Integer> verify(Object bootstrap) {
    int total = acknowledged.stream().mapToInt(BitSet::cardinality).sum();
    Map<String, Object> reading = Map.of("bootstrap.servers", bootstrap, "client.id", "verifier");
    try (KafkaConsumer<byte[], byte[]> consumer = Consumers.consumer(reading)) {
      List<TopicPartition> partitions = Consumers.assignAll(consumer, topic);
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      while (partitions.stream().anyMatch(one -> consumer.position(one) < ends.get(one))) {
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
          if (Records.isIntact(record.value(), size)) {
            acknowledged.get(Records.client(record.value())).clear(Records.number(record.value()));
          }
        }
      }
    }
    int missing = acknowledged.stream().mapToInt(BitSet::cardinality).sum();
    return Map.of("acknowledged", total, "missing", missing);
  }
}
