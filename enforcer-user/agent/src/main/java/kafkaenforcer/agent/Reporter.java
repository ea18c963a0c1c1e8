package kafkaenforcer.agent;

import java.io.IOException;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;

/** The agent's one thread. It alone talks to the daemon, and it alone logs. */
final class Reporter implements Runnable {
  private static final long MILLISECOND = 1_000_000;

  /** How often the daemon is listened to. News cuts the wait short, down to the second. */
  private static final long ROUND = 20 * MILLISECOND;

  private static final long LEAST_ROUND = 2 * MILLISECOND;

  /** How often active connections are reported, and a daemon is looked for. */
  private static final long SWEEP = 250 * MILLISECOND;

  private static final int MOST_SWEEPS_SKIPPED = 60;

  /** A restart of the daemon takes less, and is not worth a line in the log. */
  private static final long OUTAGE = 3000 * MILLISECOND;

  /** When a tally is dropped: usually, and while memory is short. */
  private static final long IDLE = 600_000 * MILLISECOND;

  private static final long IDLE_WHEN_SHORT = 5000 * MILLISECOND;

  private static final AtomicBoolean IS_STARTED = new AtomicBoolean();
  private static volatile Thread thread;
  private static volatile Path socket;

  private final Reports reports = new Reports();
  private Link link;
  private String trouble = "it does not answer";
  private long lastSweep = System.nanoTime() - SWEEP;
  private long lastFine = System.nanoTime();
  private boolean hasToldOutage;
  private boolean hasToldMishap;

  private Reporter() {}

  static void lookIn(Path stateDir) {
    socket = stateDir.resolve(Link.SOCKET);
  }

  static void start() {
    if (!IS_STARTED.getAndSet(true)) {
      thread = new Thread(new Reporter(), "kafka-enforcer-agent");
      thread.setDaemon(true);
      thread.start();
    }
  }

  static void wake() {
    LockSupport.unpark(thread);
  }

  @Override
  public void run() {
    String why;
    try {
      while (Hooks.unknownKafka == null) {
        round(System.nanoTime());
        Thread.sleep(LEAST_ROUND / MILLISECOND);
        if (!Sessions.isAnyDue()) {
          LockSupport.parkNanos(ROUND);
        }
      }
      why = "this Kafka is not one that it knows: " + Hooks.unknownKafka;
    } catch (Throwable e) {
      why = "its thread has met " + e;
    }
    Hooks.turnOff(why);
    hangUp();
    Sessions.clear();
  }

  private void round(long now) {
    try {
      if (now - lastSweep >= SWEEP) {
        lastSweep = now;
        sweep(now);
        link = link == null ? new Link(socket, now) : link;
      }
      if (link != null) {
        link.listen(now);
      }
      report(now);
    } catch (IOException e) {
      trouble = e.getMessage();
      hangUp();
    }
    log(now);
  }

  private void sweep(long now) {
    long leisure = link == null ? 0 : link.leisureMillis * MILLISECOND;
    for (Session session : Sessions.all()) {
      long silence = now - session.lastReport;
      boolean isDue = silence >= leisure || session.unreported.get() >= Session.LIGHT;
      // The daemon will never find one that came by another interface.
      isDue &= silence >= SWEEP * Math.min(session.unanswered / 4, MOST_SWEEPS_SKIPPED);
      boolean isStale = silence > idle() && !session.tallies.isEmpty();
      if (session.isClosed || (session.hasChanged && isDue) || isStale) {
        Sessions.enqueue(session);
      }
    }
    Sessions.recount();
  }

  private static long idle() {
    return Sessions.hasRoom(false) ? IDLE : IDLE_WHEN_SHORT;
  }

  /** Goes on only as fast as the daemon takes it. Without one, reports are made and dropped. */
  private void report(long now) throws IOException {
    if (link != null && !link.flush()) {
      return;
    }
    for (Session session; !reports.isFull() && (session = Sessions.nextDue()) != null; ) {
      final boolean isClosed = session.isClosed;
      reports.add(session, isClosed, now, idle());
      if (isClosed) {
        Sessions.remove(session);
      }
      if (link != null) {
        link.follow(session, isClosed);
      }
    }
    byte[] batch = reports.take();
    if (link != null) {
      link.send(batch);
    }
  }

  private void hangUp() {
    if (link != null) {
      link.close();
      link = null;
    }
  }

  private void log(long now) {
    boolean isHeard = link != null && link.isHeard(now);
    hasToldOutage &= !isHeard;
    // A broker that is not serving yet has nothing to tell, and may not be let in.
    lastFine = isHeard || Sessions.all().isEmpty() ? now : lastFine;
    if (now - lastFine >= OUTAGE && !hasToldOutage) {
      hasToldOutage = true;
      Hooks.log("no daemon at " + socket + " (" + trouble + "), so it keeps trying");
    }
    if (Hooks.mishap != null && !hasToldMishap) {
      hasToldMishap = true;
      // Its message could quote a client.
      Hooks.log("a request was passed over, after " + Hooks.mishap.getClass().getName());
    }
  }
}
