package kafkaenforcer.agent;

import java.io.IOException;
import java.io.InputStream;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.lang.instrument.UnmodifiableClassException;
import java.nio.file.Path;
import java.security.ProtectionDomain;

/** Hooks Kafka's classes, whether they are loaded yet or not. */
public final class Installer implements ClassFileTransformer {
  private static final String DEFAULT_STATE_DIR = "/run/kafka-enforcer";

  /** Classes of any other loader could not use ours, nor we theirs. */
  private static final ClassLoader LOADER = Installer.class.getClassLoader();

  private static boolean isInstalled;

  private Installer() {}

  /** A second call only changes where the daemon is looked for. */
  public static synchronized void install(String stateDir, Instrumentation instrumentation)
      throws IOException, UnmodifiableClassException {
    Reporter.lookIn(Path.of(stateDir == null || stateDir.isEmpty() ? DEFAULT_STATE_DIR : stateDir));
    if (isInstalled) {
      return;
    }
    isInstalled = true;
    // All hooks or none.
    for (String name : Weaver.CLASSES) {
      try (InputStream file = LOADER.getResourceAsStream(name + ".class")) {
        if (file == null || Weaver.weave(name, file.readAllBytes()) == null) {
          Hooks.turnOff("this Kafka's " + name + " is not one that it knows");
          return;
        }
      }
    }
    Hooks.turnOn();
    instrumentation.addTransformer(new Installer(), true);
    for (Class<?> loaded : instrumentation.getAllLoadedClasses()) {
      String name = loaded.getName().replace('.', '/');
      noticeBroker(name);
      if (Weaver.CLASSES.contains(name)) {
        instrumentation.retransformClasses(loaded);
      }
    }
  }

  @Override
  public byte[] transform(
      ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] bytes) {
    if (loader != LOADER || name == null) {
      return null;
    }
    noticeBroker(name);
    return Weaver.CLASSES.contains(name) ? Weaver.weave(name, bytes) : null;
  }

  /** Kafka's command-line tools get KAFKA_OPTS too, and must not pass for a broker. */
  private static void noticeBroker(String name) {
    if (name.equals(Weaver.CONTEXT) || name.endsWith("kafka/network/SocketServer")) {
      Reporter.start();
    }
  }
}
