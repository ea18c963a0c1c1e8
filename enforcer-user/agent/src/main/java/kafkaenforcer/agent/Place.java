package kafkaenforcer.agent;

/** A class of the daemon's, and what it asks for the connections there. */
final class Place {
  /** For a connection of which the daemon wants only the identity. */
  static final Place ELSEWHERE = new Place();

  /**
   * The most that a connection's first Fetch may ask for. Zero while no daemon enforces, and then
   * no terms apply either.
   */
  static volatile int firstFetch;

  /**
   * For one direction.
   *
   * @param limit in bytes a second, or zero if no limit holds the class back
   * @param pacedBytes how much of a request passes before the rest gets credit
   */
  record Terms(int fetchBytes, int waitMillis, int debtMillis, long limit, long pacedBytes) {
    static final Terms NONE = new Terms(Integer.MAX_VALUE, 0, 0, 0, 0);
  }

  volatile Terms produce = Terms.NONE;
  volatile Terms fetch = Terms.NONE;

  static Terms terms(Place place, boolean isProduce) {
    if (place == null || firstFetch == 0) {
      return Terms.NONE;
    }
    return isProduce ? place.produce : place.fetch;
  }
}
