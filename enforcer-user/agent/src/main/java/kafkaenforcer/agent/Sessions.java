package kafkaenforcer.agent;

import java.util.Collection;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicLong;

/** The broker's connections, within a bound on their memory. */
final class Sessions {
  /** Past this, new connections go untold. Past half of it, so do further partitions of others. */
  private static final long BUDGET = Math.min(128 << 20, Runtime.getRuntime().maxMemory() / 16);

  private static final Map<String, Session> ALL = new ConcurrentHashMap<>();
  private static final Queue<Session> DUE = new ConcurrentLinkedQueue<>();
  private static final AtomicLong NUMBERS = new AtomicLong();
  private static final AtomicLong USED = new AtomicLong();

  private Sessions() {}

  static Session find(String id) {
    return ALL.get(id);
  }

  /** Null if there is no room. */
  static Session open(String id, boolean isEncrypted) {
    Session session = ALL.get(id);
    if (session == null && hasRoom(true)) {
      session = new Session(NUMBERS.incrementAndGet(), id, isEncrypted);
      ALL.put(id, session);
    }
    return session;
  }

  static Collection<Session> all() {
    return ALL.values();
  }

  static void remove(Session session) {
    ALL.remove(session.id, session);
  }

  static void clear() {
    ALL.clear();
    DUE.clear();
  }

  static boolean hasRoom(boolean isEssential) {
    return USED.get() < (isEssential ? BUDGET : BUDGET / 2);
  }

  static void charge(long bytes) {
    USED.addAndGet(bytes);
  }

  /** Frees what closed connections had. Counting anew leaves no race to leak by. */
  static void recount() {
    USED.set(all().stream().mapToLong(session -> session.weight.get()).sum());
  }

  /** True if it was not waiting for its report already. */
  static boolean enqueue(Session session) {
    return !session.isQueued.getAndSet(true) && DUE.add(session);
  }

  static void hurry(Session session) {
    if (enqueue(session)) {
      Reporter.wake();
    }
  }

  static boolean isAnyDue() {
    return !DUE.isEmpty();
  }

  static Session nextDue() {
    Session session = DUE.poll();
    if (session != null) {
      session.isQueued.set(false);
    }
    return session;
  }
}
