package kafkaenforcer.agent;

import java.util.Collections;
import java.util.Iterator;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

/**
 * One connection. The broker handles its requests one after the other, so it has one writer at a
 * time, and the reporter.
 */
final class Session {
  /** With fewer new bytes than this, a report is never urgent. */
  static final long LIGHT = 64 << 10;

  /** A certificate's subject can be long. */
  private static final int MAX_USER = 1024;

  /** What it takes of the heap, without its names and tallies. */
  private static final int WEIGHT = 500;

  private static final int MAX_TALLIES = 4096;

  /** So many tallies may use the part of the memory that is kept for new connections. */
  private static final int FIRST_TALLIES = 4;

  /** A client pauses for each stamp, so those that only inform it are this far apart. */
  private static final long STAMP_INTERVAL_NANOS = 100_000_000;

  private static final int LAST_DOUBLING = 15;

  record Identity(String user, String clientId, String software, String version) {
    int weight() {
      return 2 * (user.length() + clientId.length() + software.length() + version.length());
    }
  }

  final long number;
  final String id;
  final Map<Subject, Tally> tallies = new ConcurrentHashMap<>(2);
  final AtomicLong weight = new AtomicLong();
  final AtomicLong unreported = new AtomicLong();
  final AtomicBoolean isQueued = new AtomicBoolean();
  volatile Identity identity = new Identity("", "", "", "");
  volatile boolean hasChanged = true;
  volatile boolean isClosed;

  /** Null until the daemon has said where it belongs. */
  volatile Place place;

  /** The reporter's own. */
  long lastReport = System.nanoTime();

  /** Likewise: the reports in a row that a daemon has not answered with its place. */
  int unanswered;

  /** The size of its latest Produce request. */
  int lastProduced;

  private final boolean isEncrypted;
  private Iterator<Map.Entry<Subject, Tally>> victims = Collections.emptyIterator();
  private int fetches;
  private long lastStamp = System.nanoTime() - STAMP_INTERVAL_NANOS;

  Session(long number, String id, boolean isEncrypted) {
    this.number = number;
    this.id = id;
    this.isEncrypted = isEncrypted;
    grow(WEIGHT + id.length());
  }

  /** Whether more than its identity is wanted. The kernel reads plain connections itself. */
  boolean isRead() {
    return isEncrypted && place != Place.ELSEWHERE;
  }

  void identify(String user, String clientId, String software, String version) {
    Identity now =
        new Identity(
            Subject.cut(user, MAX_USER),
            Subject.cut(clientId, Subject.MAX_NAME),
            Subject.cut(software, Subject.MAX_NAME),
            Subject.cut(version, Subject.MAX_NAME));
    if (!now.equals(identity)) {
      grow(now.weight() - identity.weight());
      identity = now;
      Sessions.hurry(this);
    } else if (place == null) {
      // The daemon may not have known the connection when it was last told.
      hasChanged = true;
    }
  }

  /** Notes something that does not change. */
  void remember(Subject subject) {
    if (!tallies.containsKey(subject)) {
      count(subject, 0, -1, -1);
    }
  }

  void mention(Subject group) {
    if (!group.name().isEmpty()) {
      count(group, 0, -1, -1);
    }
  }

  void count(Subject subject, long bytes, long offset, long watermark) {
    Tally tally = tallies.get(subject);
    final boolean isNew = tally == null;
    if (isNew && !makeRoom(subject, bytes)) {
      return;
    }
    tally = isNew ? new Tally() : tally;
    if (offset >= 0) {
      tally.offset = offset;
    }
    if (watermark >= 0) {
      tally.watermark = watermark;
    }
    unreported.addAndGet(bytes);
    // A topic that takes over is classed without delay.
    final boolean hasDoubled = tally.unreported.addAndGet(bytes) > Math.max(tally.reported, LIGHT);
    tally.hasChanged = true;
    if (isNew) {
      tallies.put(subject, tally);
      grow(subject.weight());
    }
    hasChanged = true;
    if (isNew || hasDoubled) {
      Sessions.hurry(this);
    }
  }

  /** Where there is none, it takes a quieter tally's, so that invented names cannot hide it. */
  private boolean makeRoom(Subject subject, long bytes) {
    int size = tallies.size();
    if (size < MAX_TALLIES && Sessions.hasRoom(size < FIRST_TALLIES)) {
      return true;
    }
    boolean matters = bytes > 0 || !subject.name().isEmpty();
    for (int tries = 0; matters && tries < FIRST_TALLIES; tries++) {
      victims = victims.hasNext() ? victims : tallies.entrySet().iterator();
      Map.Entry<Subject, Tally> other = victims.hasNext() ? victims.next() : null;
      if (other != null
          && other.getValue().unreported.get() <= bytes
          && forget(other.getKey())) {
        return true;
      }
    }
    return false;
  }

  boolean forget(Subject subject) {
    boolean wasThere = tallies.remove(subject) != null;
    grow(wasThere ? -subject.weight() : 0);
    return wasThere;
  }

  private void grow(long bytes) {
    weight.addAndGet(bytes);
    Sessions.charge(bytes);
  }

  /** What a Fetch may ask for. A new connection's class may yet prove slow. */
  int fetchSize(int asked) {
    long first = Place.firstFetch;
    if (first == 0) {
      return asked;
    }
    long most = first << fetches;
    fetches = Math.min(fetches + 1, LAST_DOUBLING);
    return (int) Math.min(Math.min(asked, most), Place.terms(place, false).fetchBytes());
  }

  /** How long the client is to wait after the answer to a Produce, or else to a Fetch. */
  int throttleMillis(boolean isProduce) {
    Place.Terms terms = Place.terms(place, isProduce);
    if (terms.limit() == 0) {
      return 0;
    }
    // The daemon may not have booked the credit for this very request yet.
    long unbooked = isProduce ? (lastProduced - terms.pacedBytes()) * 1000 / terms.limit() : 0;
    long millis = Math.max(terms.debtMillis(), unbooked);
    long now = System.nanoTime();
    if (now - lastStamp >= STAMP_INTERVAL_NANOS) {
      millis = Math.max(millis, terms.waitMillis());
    }
    lastStamp = millis > 0 ? now : lastStamp;
    return (int) Math.min(millis, Integer.MAX_VALUE);
  }
}
