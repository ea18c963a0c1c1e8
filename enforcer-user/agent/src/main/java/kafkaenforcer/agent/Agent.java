package kafkaenforcer.agent;

import java.lang.instrument.Instrumentation;

/**
 * The entry point. Whatever escapes from here ends the JVM, so this class is built for Java 8, and
 * names no other.
 */
public final class Agent {
  private Agent() {}

  /** Runs for {@code -javaagent:JAR[=STATE_DIR]}. */
  public static void premain(String stateDir, Instrumentation instrumentation) {
    try {
      Class.forName("kafkaenforcer.agent.Installer")
          .getMethod("install", String.class, Instrumentation.class)
          .invoke(null, stateDir, instrumentation);
    } catch (Throwable e) {
      Throwable cause = e.getCause() == null ? e : e.getCause();
      Object why = e instanceof UnsupportedClassVersionError ? "it needs Java 17" : cause;
      System.err.println("kafka-enforcer agent: off, since " + why);
    }
  }

  /** Runs for {@code kafka-enforcer attach-agent}. */
  public static void agentmain(String stateDir, Instrumentation instrumentation) {
    premain(stateDir, instrumentation);
  }
}
