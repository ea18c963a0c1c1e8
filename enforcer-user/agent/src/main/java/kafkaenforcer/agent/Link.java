package kafkaenforcer.agent;

import java.io.IOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;

/** One connection to the daemon, and the orders that come over it. They all end with it. */
final class Link {
  /** Its name carries the version of the format. */
  static final String SOCKET = "agent-v1.sock";

  private static final byte PULSE = 1;
  private static final byte PLACE = 2;
  private static final byte TERMS = 3;

  /** How long the daemon's orders outlast its latest pulse, and how long the connection does. */
  private static final long LEASE_NANOS = 1_000_000_000L;

  private static final long PATIENCE_NANOS = 5 * LEASE_NANOS;

  /** How much later than others a light connection is to be reported. */
  int leisureMillis;

  private final SocketChannel channel;
  private final ByteBuffer in = ByteBuffer.allocate(64 << 10);
  private final Map<Long, Session> sessions = new HashMap<>();
  private final Map<Integer, Place> places = new HashMap<>();
  private ByteBuffer out = ByteBuffer.allocate(0);
  private long lastPulse;
  private boolean hasPulsed;
  private int firstFetch;

  Link(Path socket, long now) throws IOException {
    channel = SocketChannel.open(StandardProtocolFamily.UNIX);
    try {
      channel.configureBlocking(false);
      if (!channel.connect(UnixDomainSocketAddress.of(socket))) {
        throw new IOException("it does not answer");
      }
    } catch (IOException e) {
      channel.close();
      throw e;
    }
    lastPulse = now;
    Sessions.all().forEach(Sessions::enqueue);
  }

  boolean isHeard(long now) {
    return hasPulsed && now - lastPulse < LEASE_NANOS;
  }

  /** Keeps a session that has been reported, for the daemon to refer to. */
  void follow(Session session, boolean isClosed) {
    if (isClosed) {
      sessions.remove(session.number);
    } else {
      sessions.put(session.number, session);
      session.unanswered = session.place == null ? session.unanswered + 1 : 0;
    }
  }

  /** True if all has been sent. */
  boolean flush() throws IOException {
    if (out.hasRemaining()) {
      channel.write(out);
    }
    return !out.hasRemaining();
  }

  void send(byte[] batch) throws IOException {
    out = ByteBuffer.wrap(batch);
    flush();
  }

  void listen(long now) throws IOException {
    int read;
    while ((read = channel.read(in)) > 0) {
      in.flip();
      while (in.remaining() > 0 && in.remaining() > Byte.toUnsignedInt(in.get(in.position()))) {
        int size = Byte.toUnsignedInt(in.get());
        obey(in.slice(in.position(), size), now);
        in.position(in.position() + size);
      }
      in.compact();
    }
    Place.firstFetch = isHeard(now) ? firstFetch : 0;
    if (read < 0 || now - lastPulse >= PATIENCE_NANOS) {
      throw new IOException(read < 0 ? "it has hung up" : "it does not answer");
    }
  }

  /** A later daemon may add kinds, and fields at the end. */
  private void obey(ByteBuffer order, long now) {
    switch (order.get()) {
      case PULSE -> {
        firstFetch = order.getInt();
        leisureMillis = order.getInt();
        lastPulse = now;
        hasPulsed = true;
      }
      case PLACE -> {
        Session session = sessions.get(order.getLong());
        if (session != null) {
          session.place = place(order.getInt());
          session.unanswered = 0;
        }
      }
      case TERMS -> {
        Place place = place(order.getInt());
        boolean isProduce = order.get() == Subject.PRODUCE;
        Place.Terms terms =
            new Place.Terms(
                order.getInt(), order.getInt(), order.getInt(), order.getLong(), order.getLong());
        if (isProduce) {
          place.produce = terms;
        } else {
          place.fetch = terms;
        }
      }
      default -> {}
    }
  }

  private Place place(int id) {
    return id < 0 ? Place.ELSEWHERE : places.computeIfAbsent(id, unused -> new Place());
  }

  void close() {
    Place.firstFetch = 0;
    for (Session session : sessions.values()) {
      session.place = null;
      session.unanswered = 0;
    }
    try {
      channel.close();
    } catch (IOException e) {
      // The descriptor is gone either way.
    }
  }
}
