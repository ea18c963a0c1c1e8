package kafkaenforcer.agent;

import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.FetchRequestData;
import org.apache.kafka.common.message.FetchResponseData;
import org.apache.kafka.common.message.MetadataResponseData;
import org.apache.kafka.common.message.ProduceRequestData;
import org.apache.kafka.common.message.ProduceResponseData;
import org.apache.kafka.common.message.ShareFetchRequestData;
import org.apache.kafka.common.network.KafkaChannel;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.requests.AbstractResponse;
import org.apache.kafka.common.requests.RequestAndSize;
import org.apache.kafka.common.requests.RequestContext;
import org.apache.kafka.common.security.auth.KafkaPrincipal;
import org.apache.kafka.common.security.auth.SecurityProtocol;

/**
 * Takes names and sizes from Kafka's parsed messages, and sets the two fields that the daemon asks
 * for. It opens no login and no record.
 */
final class Exchanges {
  private static final short PRODUCE = 0;
  private static final short FETCH = 1;
  private static final short METADATA = 3;
  private static final short SHARE_FETCH = 78;

  /** Before this, a Fetch with a small size could return nothing at all. */
  private static final short FIRST_SIZED_FETCH = 3;

  /** A longer answer lists the cluster, and not what one client uses. */
  private static final int MOST_NAMED = 256;

  private static final Getter TOPIC_ID = Getter.optional("topicId");
  private static final Getter TOPICS = Getter.required("topics");
  private static final Getter RESPONSES = Getter.required("responses");
  private static final Getter PARTITIONS = Getter.required("partitions");
  private static final Getter PARTITION_INDEX = Getter.required("partitionIndex");
  private static final Getter RECORDS = Getter.required("records");
  private static final Getter SIZE = Getter.required("sizeInBytes");

  private Exchanges() {}

  static void request(Object requestContext, Object requestAndSize) {
    RequestContext context = (RequestContext) requestContext;
    boolean isEncrypted =
        context.securityProtocol == SecurityProtocol.SSL
            || context.securityProtocol == SecurityProtocol.SASL_SSL;
    Session session = Sessions.open(context.connectionId, isEncrypted);
    if (session == null) {
      return;
    }
    session.identify(
        KafkaPrincipal.ANONYMOUS.equals(context.principal) ? "" : context.principal.getName(),
        context.clientId(),
        context.clientInformation.softwareName(),
        context.clientInformation.softwareVersion());
    if (!session.isRead()) {
      return;
    }
    RequestAndSize parsed = (RequestAndSize) requestAndSize;
    ApiMessage message = parsed.request.data();
    switch (message.apiKey()) {
      case PRODUCE -> produce(session, (ProduceRequestData) message, parsed.size);
      case FETCH -> fetch(session, (FetchRequestData) message, context.apiVersion());
      case SHARE_FETCH -> shareFetch(session, (ShareFetchRequestData) message);
      default -> Groups.read(session, message);
    }
  }

  private static void produce(Session session, ProduceRequestData request, int size) {
    session.lastProduced = size;
    for (var topic : request.topicData()) {
      Object reference = topic(TOPIC_ID.of(topic), topic.name());
      for (var partition : topic.partitionData()) {
        session.count(Subject.produced(reference, partition.index()), size(partition), -1, -1);
      }
    }
  }

  private static void fetch(Session session, FetchRequestData request, short version) {
    for (var topic : request.topics()) {
      Object reference = topic(topic.topicId(), topic.topic());
      for (var one : topic.partitions()) {
        session.count(Subject.fetched(reference, one.partition()), 0, one.fetchOffset(), -1);
      }
    }
    if (version >= FIRST_SIZED_FETCH) {
      request.setMaxBytes(session.fetchSize(request.maxBytes()));
    }
  }

  private static void shareFetch(Session session, ShareFetchRequestData request) {
    session.mention(Subject.group(request.groupId(), null, -1));
    countShared(session, TOPICS.items(request), false);
    request.setMaxBytes(session.fetchSize(request.maxBytes()));
  }

  private static void countShared(Session session, Iterable<?> topics, boolean hasRecords) {
    for (Object topic : topics) {
      for (Object one : PARTITIONS.items(topic)) {
        Subject subject = Subject.fetched(TOPIC_ID.of(topic), (int) PARTITION_INDEX.of(one));
        session.count(subject, hasRecords ? size(one) : 0, -1, -1);
      }
    }
  }

  static void response(Object requestContext, Object abstractResponse) {
    RequestContext context = (RequestContext) requestContext;
    Session session = Sessions.find(context.connectionId);
    if (session == null || !session.isRead()) {
      return;
    }
    AbstractResponse response = (AbstractResponse) abstractResponse;
    ApiMessage message = response.data();
    int throttle = 0;
    switch (message.apiKey()) {
      case PRODUCE -> {
        for (var topic : ((ProduceResponseData) message).responses()) {
          name(session, TOPIC_ID.of(topic), topic.name());
        }
        throttle = session.throttleMillis(true);
      }
      case FETCH -> {
        fetched(session, (FetchResponseData) message, context.apiVersion());
        throttle = session.throttleMillis(false);
      }
      case SHARE_FETCH -> {
        countShared(session, RESPONSES.items(message), true);
        throttle = session.throttleMillis(false);
      }
      case METADATA -> {
        var topics = ((MetadataResponseData) message).topics();
        if (topics.size() <= MOST_NAMED) {
          topics.forEach(topic -> name(session, topic.topicId(), topic.name()));
        }
      }
      default -> {}
    }
    if (throttle > 0 && throttle > response.throttleTimeMs()) {
      response.maybeSetThrottleTimeMs(throttle);
    }
  }

  private static void fetched(Session session, FetchResponseData response, short version) {
    final short firstWithIds = 13;
    for (var topic : response.responses()) {
      // The broker may know both, but the request had only one.
      Object reference = version >= firstWithIds ? topic.topicId() : topic.topic();
      name(session, reference, topic.topic());
      for (var one : topic.partitions()) {
        Subject subject = Subject.fetched(reference, one.partitionIndex());
        session.count(subject, size(one), -1, one.highWatermark());
      }
    }
  }

  static void close(Object channel) {
    Session session = Sessions.find(((KafkaChannel) channel).id());
    if (session != null) {
      session.isClosed = true;
    }
  }

  /** A topic as its client refers to it: by id, or else by name. */
  static Object topic(Object id, Object name) {
    return id == null || Uuid.ZERO_UUID.equals(id) ? name : id;
  }

  private static void name(Session session, Object id, String name) {
    if (topic(id, null) instanceof Uuid && name != null && !name.isEmpty()) {
      session.remember(Subject.naming(id, name));
    }
  }

  private static int size(Object partition) {
    return SIZE.of(RECORDS.of(partition)) instanceof Integer bytes ? bytes : 0;
  }
}
