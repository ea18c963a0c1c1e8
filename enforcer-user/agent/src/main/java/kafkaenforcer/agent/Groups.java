package kafkaenforcer.agent;

import java.nio.ByteBuffer;
import java.util.List;
import org.apache.kafka.common.message.ConsumerProtocolSubscription;
import org.apache.kafka.common.message.FindCoordinatorRequestData;
import org.apache.kafka.common.message.JoinGroupRequestData;
import org.apache.kafka.common.message.OffsetFetchRequestData;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.Readable;

/** Takes the group, and what it reads, from the requests that the kernel takes them from. */
final class Groups {
  private static final short OFFSET_FETCH = 9;
  private static final short FIND_COORDINATOR = 10;
  private static final short JOIN_GROUP = 11;

  private static final Getter GROUP_ID = Getter.required("groupId");
  private static final Getter SUBSCRIBED = Getter.optional("subscribedTopicNames");
  private static final Getter TOPICS = Getter.optional("topics", "topicPartitions");
  private static final Getter NAME = Getter.optional("name");
  private static final Getter TOPIC_ID = Getter.optional("topicId");
  private static final Getter PARTITIONS = Getter.optional("partitions", "partitionIndexes");
  private static final Getter INDEX = Getter.required("partitionIndex");

  private Groups() {}

  static void read(Session session, ApiMessage request) {
    switch (request.apiKey()) {
      case OFFSET_FETCH -> {
        membership(session, request);
        ((OffsetFetchRequestData) request).groups().forEach(group -> membership(session, group));
      }
      case FIND_COORDINATOR -> findCoordinator(session, (FindCoordinatorRequestData) request);
      case JOIN_GROUP -> join(session, (JoinGroupRequestData) request);
      // OffsetCommit, Heartbeat, LeaveGroup, SyncGroup, the newer heartbeats, ShareAcknowledge.
      case 8, 12, 13, 14, 68, 76, 79, 88 -> membership(session, request);
      default -> {}
    }
  }

  private static void membership(Session session, Object request) {
    String group = (String) GROUP_ID.of(request);
    subscription(session, group, SUBSCRIBED.items(request));
    for (Object topic : TOPICS.items(request)) {
      Object reference = Exchanges.topic(TOPIC_ID.of(topic), NAME.of(topic));
      session.mention(Subject.group(group, reference, -1));
      for (Object partition : PARTITIONS.items(topic)) {
        int index = (int) (partition instanceof Integer ? partition : INDEX.of(partition));
        session.mention(Subject.group(group, reference, index));
      }
    }
  }

  private static void subscription(Session session, String group, Iterable<?> topics) {
    session.mention(Subject.group(group, null, -1));
    for (Object topic : topics) {
      session.mention(Subject.group(group, topic, -1));
    }
  }

  private static void findCoordinator(Session session, FindCoordinatorRequestData request) {
    if (request.keyType() == 0) {
      subscription(session, request.key(), List.of());
      request.coordinatorKeys().forEach(group -> subscription(session, group, List.of()));
    }
  }

  private static void join(Session session, JoinGroupRequestData request) {
    List<String> topics = List.of();
    if (request.protocolType().equals("consumer") && !request.protocols().isEmpty()) {
      // Every assignor's subscription starts with a version and the same topics.
      byte[] metadata = request.protocols().iterator().next().metadata();
      try {
        Readable rest = new ByteBufferAccessor(ByteBuffer.wrap(metadata).position(Short.BYTES));
        topics = new ConsumerProtocolSubscription(rest, (short) 0).topics();
      } catch (RuntimeException e) {
        // To the broker these are just bytes, so a client may send any.
      }
    }
    subscription(session, request.groupId(), topics);
  }
}
