package lab;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;

/** Some clients that do the same thing, each on a thread of its own. */
abstract class Job {
  final String topic;
  final int clients;
  final Map<String, Object> settings;
  final List<String> errors = new CopyOnWriteArrayList<>();
  final boolean held;
  volatile boolean running = true;

  private final List<Thread> threads = new ArrayList<>();
  private final List<Map<MetricName, ? extends Metric>> metrics = new CopyOnWriteArrayList<>();
  private List<long[]> samples = new ArrayList<>();
  private final AtomicLong failures = new AtomicLong();
  private final AtomicLong waiting = new AtomicLong();
  private final CountDownLatch released = new CountDownLatch(1);
  private long started;

  Job(JsonNode command, Map<String, Object> settings) {
    this.topic = command.get("topic").asText();
    this.clients = command.get("clients").asInt();
    this.settings = settings;
    this.held = command.path("held").asBoolean();
    // Clients of one tenant share an id, which JMX would refuse.
    settings.put("metric.reporters", "");
  }

  /** Runs one client until it is done or stopped. */
  abstract void work(int client) throws Exception;

  final Job start() {
    started = System.nanoTime();
    for (int i = 0; i < clients; i++) {
      int client = i;
      Thread thread = new Thread(() -> guarded(client));
      threads.add(thread);
      thread.start();
    }
    return this;
  }

  /** A held client connects, and then waits here so that all start at the same moment. */
  final void awaitRelease() throws InterruptedException {
    waiting.incrementAndGet();
    released.await();
  }

  final void release() {
    started = System.nanoTime();
    released.countDown();
  }

  private void guarded(int client) {
    try {
      work(client);
    } catch (Exception e) {
      fail(e);
    }
  }

  final void fail(Exception e) {
    if (running && failures.incrementAndGet() <= 100) {
      errors.add(e.toString());
    }
  }

  final void watch(Map<MetricName, ? extends Metric> clientMetrics) {
    metrics.add(clientMetrics);
  }

  /** Notes that bytes arrived now. Times are the kernel's monotonic clock, as the lab's are. */
  final synchronized void sample(int client, long bytes, long due) {
    long now = System.nanoTime();
    samples.add(new long[] {now, client, bytes, now - due});
  }

  /** Gives the samples since the last report, and the faults so far. */
  final Map<String, Object> report() {
    List<long[]> taken;
    synchronized (this) {
      taken = samples;
      samples = new ArrayList<>();
    }
    return Map.ofEntries(
        Map.entry("started", started),
        Map.entry("waiting", waiting.get()),
        Map.entry("samples", taken),
        Map.entry("errors", errors),
        Map.entry("failures", failures.get()),
        Map.entry("rebalances", total("rebalance-total")),
        Map.entry("throttle", total("produce-throttle-time-avg")),
        Map.entry("retries", total("record-retry-total")),
        Map.entry("disconnects", total("connection-close-total")),
        Map.entry("received", total("incoming-byte-total")),
        Map.entry("finished", threads.stream().noneMatch(Thread::isAlive)));
  }

  private long total(String name) {
    return metrics.stream()
        .flatMap(client -> client.entrySet().stream())
        .filter(entry -> entry.getKey().name().equals(name) && entry.getKey().tags().size() == 1)
        .mapToLong(entry -> ((Number) entry.getValue().metricValue()).longValue())
        .sum();
  }

  final void stop() throws InterruptedException {
    running = false;
    released.countDown();
    for (Thread thread : threads) {
      thread.join();
    }
    // They would keep the closed clients' buffers alive.
    metrics.clear();
  }
}
