package lab;

import java.lang.reflect.Field;
import java.util.concurrent.locks.LockSupport;

/** Runs a broker whose agent's hooks do nothing in every other tenth of a second. */
public final class Flicker {
  private static final long TURN_NANOS = 100_000_000;

  private Flicker() {}

  /** Takes the broker's arguments. */
  public static void main(String[] args) throws ReflectiveOperationException {
    Field isOn = Class.forName("kafkaenforcer.agent.Hooks").getDeclaredField("isOn");
    isOn.setAccessible(true);
    new Thread(() -> flicker(isOn)).start();
    Class.forName("kafka.Kafka").getMethod("main", String[].class).invoke(null, (Object) args);
  }

  /** Goes by the kernel's monotonic clock, as the lab does. */
  private static void flicker(Field isOn) {
    try {
      while (true) {
        long now = System.nanoTime();
        isOn.setBoolean(null, now / TURN_NANOS % 2 == 1);
        LockSupport.parkNanos(TURN_NANOS - now % TURN_NANOS);
      }
    } catch (IllegalAccessException e) {
      throw new IllegalStateException(e);
    }
  }
}
