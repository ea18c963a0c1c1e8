import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Consumers that each read a whole topic from its start, each in a group of its own. */
final class Consumers extends Job {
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
  void work(int client) {
    Map<String, Object> own = new HashMap<>(settings);
    own.put("group.id", groupPrefix + "-" + client);
    own.put("auto.offset.reset", "earliest");
    KafkaConsumer<byte[], byte[]> consumer = consumer(own);
    watch(consumer.metrics());
    consumer.subscribe(List.of(topic));
    while (running) {
      for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
        sample(client, record.value().length, Records.due(record.value()));
      }
    }
    consumer.close(CloseOptions.timeout(Duration.ZERO));
  }
}
