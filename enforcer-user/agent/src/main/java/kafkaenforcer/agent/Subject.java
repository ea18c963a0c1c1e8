package kafkaenforcer.agent;

/**
 * Something that a connection has used or named.
 *
 * @param name the group, or for {@link #NAMING} the topic's name; else empty
 * @param topic a name, a {@code Uuid}, or null
 * @param partition negative if there is none
 */
record Subject(byte activity, String name, Object topic, int partition) {
  static final byte PRODUCE = 0;
  static final byte FETCH = 1;
  static final byte GROUP = 2;
  static final byte NAMING = 3;

  /** A topic's name has at most 249 characters. Longer client and group ids are cut. */
  static final int MAX_NAME = 256;

  Subject {
    name = cut(name, MAX_NAME);
    topic = topic instanceof String text ? cut(text, MAX_NAME) : topic;
  }

  static Subject produced(Object topic, int partition) {
    return new Subject(PRODUCE, "", topic, partition);
  }

  static Subject fetched(Object topic, int partition) {
    return new Subject(FETCH, "", topic, partition);
  }

  static Subject group(String group, Object topic, int partition) {
    return new Subject(GROUP, group, topic, partition);
  }

  static Subject naming(Object id, String name) {
    return new Subject(NAMING, name, id, -1);
  }

  static String cut(String text, int most) {
    return text == null ? "" : text.substring(0, Math.min(text.length(), most));
  }

  /** The most that it takes of the heap, with its tally. */
  int weight() {
    return 300 + 2 * (name.length() + (topic instanceof String text ? text.length() : 0));
  }
}
