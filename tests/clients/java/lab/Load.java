package lab;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;

/**
 * Runs Kafka's own clients for the lab. It takes one JSON command a line, answers each with one
 * line, and stays up between contests so that they all meet a warm JVM.
 */
public final class Load {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Map<String, Job> JOBS = new HashMap<>();

  private Load() {}

  /** Serves commands until its input ends. */
  public static void main(String[] args) throws Exception {
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    ExecutorService worker = Executors.newSingleThreadExecutor();
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Object answer;
      try {
        JsonNode command = JSON.readTree(line);
        answer = Map.of("Ok", worker.submit(() -> run(command)).get(90, TimeUnit.SECONDS));
      } catch (TimeoutException e) {
        answer = Map.of("Err", "it hangs, with these threads:\n" + threads());
      } catch (Exception e) {
        answer = Map.of("Err", e.toString());
      }
      System.out.println(JSON.writeValueAsString(answer));
    }
    Runtime.getRuntime().halt(0);
  }

  private static String threads() {
    return Arrays.toString(ManagementFactory.getThreadMXBean().dumpAllThreads(false, false));
  }

  private static Object run(JsonNode command) throws Exception {
    String name = command.path("name").asText();
    Map<String, Object> settings = new HashMap<>(strings(command.path("settings")));
    switch (command.get("do").asText()) {
      case "produce" -> JOBS.put(name, new Producers(command, settings).start());
      case "consume" -> JOBS.put(name, new Consumers(command, settings).start());
      case "report" -> {
        return JOBS.get(name).report();
      }
      case "release" -> JOBS.get(name).release();
      case "stop" -> JOBS.get(name).stop();
      case "verify" -> {
        return ((Producers) JOBS.get(name)).verify(settings.get("bootstrap.servers"));
      }
      default -> administer(command, name, settings);
    }
    return true;
  }

  private static void administer(JsonNode command, String name, Map<String, Object> settings)
      throws Exception {
    try (Admin admin = Admin.create(settings)) {
      switch (command.get("do").asText()) {
        case "create" -> {
          NewTopic topic =
              command.has("broker")
                  ? new NewTopic(name, Map.of(0, List.of(command.get("broker").asInt())))
                  : new NewTopic(name, command.get("partitions").asInt(), (short) 1);
          admin.createTopics(List.of(topic.configs(strings(command.path("config"))))).all().get();
        }
        case "delete" -> admin.deleteTopics(List.of(name)).all().get();
        case "quota" -> {
          double rate = command.get("rate").asDouble();
          ClientQuotaAlteration quota =
              new ClientQuotaAlteration(
                  new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, name)),
                  List.of(
                      new ClientQuotaAlteration.Op("producer_byte_rate", rate),
                      new ClientQuotaAlteration.Op("consumer_byte_rate", rate)));
          admin.alterClientQuotas(List.of(quota)).all().get();
        }
        default -> throw new IllegalArgumentException(command.toString());
      }
    }
  }

  private static Map<String, String> strings(JsonNode object) {
    Map<String, String> map = new HashMap<>();
    object.properties().forEach(entry -> map.put(entry.getKey(), entry.getValue().asText()));
    return map;
  }
}
