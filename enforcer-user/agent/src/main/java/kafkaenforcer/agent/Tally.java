package kafkaenforcer.agent;

import java.util.concurrent.atomic.AtomicLong;

/** What has happened to one {@link Subject} on one connection. */
final class Tally {
  /** Bytes of records since the last report, and before it. */
  final AtomicLong unreported = new AtomicLong();

  volatile long reported;

  /** Where the latest fetch started, and where the partition then ended. Negative if not known. */
  volatile long offset = -1;

  volatile long watermark = -1;
  volatile boolean hasChanged = true;

  /** The reporter's own. */
  long lastChange;
}
