package lab;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Random;

/** Record values that tell when they were due, and whose every other byte can be checked. */
final class Records {
  private static final int HEADER = 16;
  private static final int STARTS = 1_048_573;
  private static final byte[] NOISE = new byte[STARTS + (1 << 20)];

  static {
    new Random(1).nextBytes(NOISE);
  }

  private Records() {}

  static byte[] make(int size, long due, int client, int number) {
    // Neighbours share no bytes, so that compressing them is real work.
    int start = (int) ((number * 10_247L + client) % STARTS);
    byte[] value = Arrays.copyOfRange(NOISE, start, start + size);
    ByteBuffer.wrap(value).putLong(due).putInt(client).putInt(number);
    return value;
  }

  static long due(byte[] value) {
    return ByteBuffer.wrap(value).getLong(0);
  }

  static int client(byte[] value) {
    return ByteBuffer.wrap(value).getInt(8);
  }

  static int number(byte[] value) {
    return ByteBuffer.wrap(value).getInt(12);
  }

  static boolean isIntact(byte[] value, int size) {
    return value.length >= HEADER
        && Arrays.equals(value, make(size, due(value), client(value), number(value)));
  }
}
