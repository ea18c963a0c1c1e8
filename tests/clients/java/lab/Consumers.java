package lab;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;

/** Consumers that each read a whole topic from its start, each in a group of its own. */
final class Consumers extends Job {
  private static final Duration POLL = Duration.ofMillis(100);

  private final String groupPrefix;

  Consumers(JsonNode command, Map<String, Object> settings) {
    super(command, settings);
    groupPrefix = command.get("group").asText();
  }

  static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> settings) {
    return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  static List<TopicPartition> assignAll(KafkaConsumer<byte[], byte[]> consumer, String topic) {
    List<TopicPartition> partitions =
        consumer.partitionsFor(topic).stream()
            .map(info -> new TopicPartition(topic, info.partition()))
            .toList();
    consumer.assign(partitions);
    consumer.seekToBeginning(partitions);
    return partitions;
  }

  @Override
  void work(int client) throws InterruptedException {
    Map<String, Object> own = new HashMap<>(settings);
    String kind = String.valueOf(own.remove("lab.kind"));
    own.put("group.id", groupPrefix + "-" + client);
    if (kind.startsWith("share")) {
      share(own, client);
    } else if (kind.startsWith("streams")) {
      stream(own, client);
    } else {
      own.put("auto.offset.reset", "earliest");
      own.put("group.protocol", kind.startsWith("consumer") ? "consumer" : "classic");
      consume(own, client, kind.startsWith("by-hand"));
    }
  }

  private void received(int client, byte[] value) {
    sample(client, value.length, Records.due(value));
  }

  /** A reader that assigns by hand is no member, and only commits offsets to its group. */
  private void consume(Map<String, Object> own, int client, boolean byHand)
      throws InterruptedException {
    KafkaConsumer<byte[], byte[]> consumer = consumer(own);
    watch(consumer.metrics());
    if (held) {
      assignAll(consumer, topic).forEach(consumer::position);
      awaitRelease();
    } else if (byHand) {
      assignAll(consumer, topic);
    } else {
      consumer.subscribe(List.of(topic));
    }
    // Each poll that times out costs CPU, which a crowd would take from what is measured.
    Duration patience = POLL.multipliedBy(1 + clients / 20);
    while (running) {
      consumer.poll(patience).forEach(record -> received(client, record.value()));
    }
    consumer.close(CloseOptions.timeout(Duration.ZERO));
  }

  private void share(Map<String, Object> own, int client) {
    try (KafkaShareConsumer<byte[], byte[]> consumer =
        new KafkaShareConsumer<>(own, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      consumer.subscribe(List.of(topic));
      while (running) {
        consumer.poll(POLL).forEach(record -> received(client, record.value()));
      }
    }
  }

  private void stream(Map<String, Object> own, int client) throws InterruptedException {
    own.put("application.id", own.remove("group.id"));
    own.put("group.protocol", "streams");
    StreamsBuilder builder = new StreamsBuilder();
    builder
        .stream(topic, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .foreach((key, value) -> received(client, value));
    try (KafkaStreams streams = new KafkaStreams(builder.build(), new StreamsConfig(own))) {
      streams.start();
      while (running) {
        Thread.sleep(POLL.toMillis());
      }
    }
  }
}
