import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.function.Function;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** RocketMQ's own client, driven by lines of tab-separated words. */
// The pull consumer is the only one that reads from a given offset to the end.
@SuppressWarnings("deprecation")
public final class RocketTool {
  private static final int TIMEOUT_MS = 30_000;

  private final DefaultMQAdminExt admin;
  private final DefaultMQProducer producer;
  private final org.apache.rocketmq.client.consumer.DefaultMQPullConsumer consumer;
  private int turn;

  private RocketTool(String user, String secret) throws Exception {
    AclClientRPCHook signer = new AclClientRPCHook(new SessionCredentials(user, secret));
    admin = new DefaultMQAdminExt(signer, TIMEOUT_MS);
    producer = new DefaultMQProducer("tool", signer);
    producer.setSendMsgTimeout(TIMEOUT_MS);
    consumer = new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer("tool", signer);
    // A late heartbeat closes the connection under whatever else is in flight.
    List.of(admin, producer, consumer).forEach(client -> client.setMqClientApiTimeout(TIMEOUT_MS));
    admin.start();
    producer.start();
    consumer.start();
  }

  public static void main(String[] args) throws Exception {
    RocketTool tool = new RocketTool(args[0], args[1]);
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      try {
        System.out.println("ok " + tool.run(line.split("\t")));
      } catch (Exception error) {
        System.out.println("failed " + error.toString().replace('\n', ' '));
      }
    }
    Runtime.getRuntime().halt(0);
  }

  private long run(String[] words) throws Exception {
    String topic = words[1];
    return switch (words[0]) {
      case "create" -> create(topic, Integer.parseInt(words[2]), List.of(words).subList(3, words.length));
      case "delete" -> delete(topic, words[2]);
      case "produce" -> produce(topic, Files.readAllLines(Path.of(words[2])));
      case "send" -> send(topic, words[2], words[3], words[4]);
      case "dump" -> copy(topic, new HashMap<>(), Path.of(words[2]), RocketTool::body);
      case "describe" -> copy(topic, new HashMap<>(), Path.of(words[2]), RocketTool::describe);
      case "follow" -> follow(topic, Path.of(words[2]));
      case "committed" -> patiently(() -> committed(topic));
      case "stored" -> patiently(() -> storedAt(topic, Long.parseLong(words[2])));
      default -> throw new IllegalArgumentException(words[0]);
    };
  }

  private String address(String broker) throws Exception {
    return admin.examineBrokerClusterInfo().getBrokerAddrTable().get(broker).selectBrokerAddr();
  }

  private Set<MessageQueue> queues(String topic) throws Exception {
    return new TreeSet<>(consumer.fetchSubscribeMessageQueues(topic));
  }

  private long create(String topic, int queues, List<String> brokers) throws Exception {
    for (String broker : brokers) {
      admin.createAndUpdateTopicConfig(patiently(() -> address(broker)), new TopicConfig(topic, queues, queues, 6));
    }
    return patiently(() -> {
      if (queues(topic).size() != queues * brokers.size()) {
        throw new IllegalStateException("the name server lacks some queues");
      }
      return 0;
    });
  }

  private long delete(String topic, String broker) throws Exception {
    try {
      admin.deleteTopicInBroker(Set.of(address(broker)), topic);
    } catch (MQClientException error) {
      // With its timer wheel off, the broker deletes the topic and then fails to clear the timer's metrics.
      if (!error.getMessage().contains("TimerMessageStore")) {
        throw error;
      }
    }
    return 0;
  }

  private long produce(String topic, List<String> lines) throws Exception {
    List<MessageQueue> queues = new ArrayList<>(patiently(() -> queues(topic)));
    for (int start = 0; start < lines.size(); start += 50) {
      List<String> part = lines.subList(start, Math.min(start + 50, lines.size()));
      List<Message> batch = part.stream().map(line -> new Message(topic, line.getBytes(UTF_8))).toList();
      producer.send(batch, queues.get(turn++ % queues.size()));
    }
    return lines.size();
  }

  /** Sends one compressed message with a tag, a key and the property `host`. */
  private long send(String topic, String codec, String tag, String body) throws Exception {
    producer.setCompressMsgBodyOverHowmuch(1);
    producer.setCompressType(CompressionType.of(codec));
    Message message = new Message(topic, tag, "k1", body.getBytes(UTF_8));
    message.putUserProperty("host", "web1");
    return producer.send(message).getQueueOffset();
  }

  /** Appends to a file what each queue has beyond its offset, and moves the offsets on. */
  private long copy(String topic, Map<MessageQueue, Long> offsets, Path file, Function<MessageExt, String> show)
      throws Exception {
    long count = 0;
    for (MessageQueue queue : patiently(() -> queues(topic))) {
      Path target = Files.isDirectory(file) ? file.resolve(queue.getBrokerName() + queue.getQueueId()) : file;
      try (Writer out = Files.newBufferedWriter(target, StandardOpenOption.CREATE, StandardOpenOption.APPEND)) {
        PullResult pulled;
        do {
          pulled = patiently(() -> consumer.pull(queue, "*", offsets.getOrDefault(queue, 0L), 32, TIMEOUT_MS));
          offsets.put(queue, pulled.getNextBeginOffset());
          List<MessageExt> found = pulled.getPullStatus() == PullStatus.FOUND ? pulled.getMsgFoundList() : List.of();
          for (MessageExt message : found) {
            out.write(show.apply(message) + "\n");
            count++;
          }
        } while (pulled.getNextBeginOffset() < pulled.getMaxOffset());
      }
    }
    return count;
  }

  /** Keeps a file for each queue up to date in a folder, also over a broker's restart. */
  private long follow(String topic, Path folder) {
    Map<MessageQueue, Long> offsets = new HashMap<>();
    new Thread(() -> {
      try {
        while (true) {
          copy(topic, offsets, folder, RocketTool::body);
          Thread.sleep(20);
        }
      } catch (Exception error) {
        throw new IllegalStateException(error);
      }
    }).start();
    return 0;
  }

  private long committed(String topic) throws Exception {
    var offsets = admin.examineConsumeStats(address("a"), topic, topic, TIMEOUT_MS).getOffsetTable();
    return offsets.values().stream().mapToLong(offset -> offset.getConsumerOffset()).sum();
  }

  /** When the broker stored the message at this offset of the topic's first queue. */
  private long storedAt(String topic, long offset) throws Exception {
    MessageQueue queue = queues(topic).iterator().next();
    return consumer.pull(queue, "*", offset, 1, TIMEOUT_MS).getMsgFoundList().get(0).getStoreTimestamp();
  }

  private static String body(MessageExt message) {
    return new String(message.getBody(), UTF_8);
  }

  private static String describe(MessageExt message) {
    String queue = message.getBrokerName() + "/" + message.getQueueId();
    return String.join(
        "|", queue, message.getMsgId(), message.getTags(), message.getKeys(), message.getProperty("host"), body(message));
  }

  private static <T> T patiently(Callable<T> attempt) throws Exception {
    for (int left = 1500; ; left--) {
      try {
        return attempt.call();
      } catch (Exception error) {
        if (left == 0) {
          throw error;
        }
        Thread.sleep(200);
      }
    }
  }
}
