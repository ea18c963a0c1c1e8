package kafkaenforcer.agent;

/**
 * All that the broker's threads call. Nothing here waits or throws. It names none of Kafka's types,
 * so that it loads whatever has become of them.
 */
public final class Hooks {
  private static volatile boolean isOn;

  /** For the reporter to log, since a log can block. */
  static volatile LinkageError unknownKafka;

  static volatile Throwable mishap;

  private Hooks() {}

  /** Follows {@code RequestContext.parseRequest}. */
  public static void request(Object parsed, Object context) {
    try {
      if (isOn) {
        Exchanges.request(context, parsed);
      }
    } catch (Throwable e) {
      failed(e);
    }
  }

  /** Precedes {@code RequestContext.buildResponseSend}. */
  public static void response(Object response, Object context) {
    try {
      if (isOn) {
        Exchanges.response(context, response);
      }
    } catch (Throwable e) {
      failed(e);
    }
  }

  /** Precedes {@code KafkaChannel.close}. */
  public static void close(Object channel) {
    try {
      if (isOn) {
        Exchanges.close(channel);
      }
    } catch (Throwable e) {
      failed(e);
    }
  }

  /** Only an unknown Kafka ends the agent's work. No client's request may. */
  private static void failed(Throwable e) {
    if (e instanceof LinkageError error) {
      isOn = false;
      unknownKafka = error;
    } else {
      mishap = e;
    }
  }

  static void turnOn() {
    isOn = true;
  }

  static void turnOff(String why) {
    isOn = false;
    log("off, since " + why);
  }

  /** The broker's own logging may not be set up yet, and is not ours to start. */
  static void log(String line) {
    System.err.println("kafka-enforcer agent: " + line);
  }
}
