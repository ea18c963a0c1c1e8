package kafkaenforcer.agent;

import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.common.Uuid;

/** Encodes what the daemon is told. docs/architecture.md has the format. */
final class Reports {
  private static final int BATCH_BYTES = 256 << 10;

  /** A connection with more to tell takes further frames. */
  private static final int FRAME_BYTES = 32 << 10;

  private final ByteArrayOutputStream batch = new ByteArrayOutputStream();
  private final ByteArrayOutputStream frame = new ByteArrayOutputStream();
  private final DataOutputStream out = new DataOutputStream(frame);

  boolean isFull() {
    return batch.size() >= BATCH_BYTES;
  }

  byte[] take() {
    byte[] bytes = batch.toByteArray();
    batch.reset();
    return bytes;
  }

  /** Tells what has changed, or everything until the daemon has shown that it was heard. */
  void add(Session session, boolean isClosed, long now, long idle) throws IOException {
    session.hasChanged = false;
    session.unreported.set(0);
    session.lastReport = now;
    begin(session, isClosed);
    for (Map.Entry<Subject, Tally> entry : session.tallies.entrySet()) {
      Tally tally = entry.getValue();
      if (tally.hasChanged) {
        tally.hasChanged = false;
        tally.lastChange = now;
      } else if (now - tally.lastChange > idle) {
        session.forget(entry.getKey());
        continue;
      } else if (session.place != null) {
        continue;
      }
      if (frame.size() >= FRAME_BYTES) {
        end();
        begin(session, isClosed);
      }
      tally(entry.getKey(), tally);
    }
    end();
  }

  private void begin(Session session, boolean isClosed) throws IOException {
    final Session.Identity identity = session.identity;
    out.writeLong(session.number);
    out.writeBoolean(isClosed);
    text(session.id);
    text(identity.user());
    text(identity.clientId());
    text(identity.software());
    text(identity.version());
  }

  private void tally(Subject subject, Tally tally) throws IOException {
    final long bytes = tally.unreported.getAndSet(0);
    final Uuid id = subject.topic() instanceof Uuid known ? known : Uuid.ZERO_UUID;
    tally.reported += bytes;
    out.writeByte(subject.activity());
    text(subject.name());
    out.writeLong(id.getMostSignificantBits());
    out.writeLong(id.getLeastSignificantBits());
    text(subject.topic() instanceof String name ? name : "");
    out.writeInt(subject.partition());
    out.writeLong(bytes);
    out.writeLong(tally.offset);
    out.writeLong(tally.watermark);
  }

  private void text(String text) throws IOException {
    byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
    out.writeShort(bytes.length);
    out.write(bytes);
  }

  private void end() throws IOException {
    new DataOutputStream(batch).writeInt(frame.size());
    frame.writeTo(batch);
    frame.reset();
  }
}
