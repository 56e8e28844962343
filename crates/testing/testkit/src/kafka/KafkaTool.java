import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.resource.*;
import org.apache.kafka.common.serialization.*;

/** Kafka's own client, driven by one command a line, so that tests share one JVM. Each command gets one line back. */
public class KafkaTool {
  static final Duration POLL = Duration.ofMillis(20);
  static String servers;
  static Admin admin;

  public static void main(String[] args) throws IOException {
    servers = args[0];
    admin = Admin.create(Map.of("bootstrap.servers", servers));
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      try {
        System.out.println("ok " + run(line.split("\t")));
      } catch (Exception failure) {
        System.out.println("failed " + failure.toString().replace('\n', ' '));
      }
    }
    System.exit(0);
  }

  static Object run(String[] words) throws Exception {
    String name = words[1];
    switch (words[0]) {
      case "create" -> create(name, Integer.parseInt(words[2]), Arrays.copyOfRange(words, 3, words.length));
      case "delete" -> admin.deleteTopics(List.of(name)).all().get();
      case "create-on" -> {
        var replicas = new HashMap<Integer, List<Integer>>();
        for (String brokers : words[2].split(" ")) {
          replicas.put(replicas.size(), Arrays.stream(brokers.split(",")).map(Integer::valueOf).toList());
        }
        var topic = new NewTopic(name, replicas).configs(configs(Arrays.copyOfRange(words, 3, words.length)));
        admin.createTopics(List.of(topic)).all().get();
      }
      case "brokers" -> {
        return admin.describeCluster().nodes().get().size();
      }
      case "controller" -> {
        return admin.describeMetadataQuorum().quorumInfo().get().leaderId();
      }
      case "leader" -> {
        return describe(name).partitions().get(0).leader().id();
      }
      case "in-sync" -> {
        return describe(name).partitions().stream().mapToInt(partition -> partition.isr().size()).min().orElse(0);
      }
      case "read-only" -> allow(words[2], AclOperation.READ, ResourceType.TOPIC, name);
      case "allow" -> allow(name, AclOperation.fromString(words[2]), ResourceType.fromString(words[3]), words[4]);
      case "expire" -> {
        var before = RecordsToDelete.beforeOffset(Long.parseLong(words[2]));
        admin.deleteRecords(Map.of(new TopicPartition(name, 0), before)).all().get();
      }
      case "produce", "produce-keyed" -> produce(name, Path.of(words[2]), words[0].endsWith("keyed"));
      case "dump", "describe" -> dump(name, Path.of(words[2]), words[0].equals("describe"));
      case "produce-hex" -> produceHex(name, words[2]);
      case "produce-binary" -> produceBinary(name);
      case "count-binary" -> {
        return countBinary(name);
      }
      case "follow" -> new Thread(() -> follow(name, Path.of(words[2]))).start();
      case "committed" -> {
        var offsets = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
        return offsets.values().stream().filter(Objects::nonNull).mapToLong(OffsetAndMetadata::offset).sum();
      }
      case "commit" -> {
        var offset = new OffsetAndMetadata(Long.parseLong(words[2]), words[3]);
        String group = words.length > 4 ? words[4] : name;
        admin.alterConsumerGroupOffsets(group, Map.of(new TopicPartition(name, 0), offset)).all().get();
      }
      case "id" -> {
        var id = describe(name).topicId();
        return Long.toUnsignedString(words[2].equals("high") ? id.getMostSignificantBits() : id.getLeastSignificantBits());
      }
      case "end" -> {
        try (var consumer = reader(name)) {
          return ends(consumer).values().stream().mapToLong(end -> end.offset()).sum();
        }
      }
      case "members" -> {
        var group = admin.describeConsumerGroups(List.of(name)).all().get().get(name);
        return group.members().stream().filter(member -> !member.assignment().topicPartitions().isEmpty()).count();
      }
      case "forget" -> {
        var groups = admin.listGroups().all().get().stream().map(GroupListing::groupId);
        admin.deleteConsumerGroups(groups.filter(group -> group.startsWith(name)).toList()).all().get();
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return 0;
  }

  static TopicDescription describe(String topic) throws Exception {
    return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
  }

  static void allow(String user, AclOperation operation, ResourceType type, String name) throws Exception {
    var entry = new AccessControlEntry("User:" + user, "*", operation, AclPermissionType.ALLOW);
    var rule = new AclBinding(new ResourcePattern(type, name, PatternType.LITERAL), entry);
    admin.createAcls(List.of(rule)).all().get();
    while (admin.describeAcls(rule.toFilter()).values().get().isEmpty()) Thread.sleep(POLL.toMillis());
  }

  static Map<String, String> configs(String[] settings) {
    var configs = new HashMap<String, String>();
    Arrays.stream(settings).map(setting -> setting.split("=")).forEach(pair -> configs.put(pair[0], pair[1]));
    return configs;
  }

  static void create(String topic, int partitions, String[] settings) throws Exception {
    var configs = configs(settings);
    long deadline = System.nanoTime() + Duration.ofMinutes(1).toNanos();
    while (true) {
      try {
        admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1).configs(configs))).all().get();
        return;
      } catch (ExecutionException failure) {
        // One that was just deleted lingers for a moment. One that stays is another test's.
        if (!(failure.getCause() instanceof TopicExistsException) || System.nanoTime() > deadline) throw failure;
        Thread.sleep(POLL.toMillis());
      }
    }
  }

  /** A keyed line is its own key, and carries the record header `origin`. Others go to the partitions in turn. */
  static void produce(String topic, Path file, boolean keyed) throws Exception {
    Map<String, Object> config = Map.of("bootstrap.servers", servers, "batch.size", 262144);
    var sent = new ArrayList<Future<RecordMetadata>>();
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        var lines = Files.newBufferedReader(file)) {
      int partitions = producer.partitionsFor(topic).size();
      for (String line; (line = lines.readLine()) != null; ) {
        var record = new ProducerRecord<>(topic, keyed ? null : sent.size() % partitions, keyed ? line : null, line);
        if (keyed) record.headers().add("origin", "java".getBytes(StandardCharsets.UTF_8));
        sent.add(producer.send(record));
      }
    }
    for (var one : sent) one.get();
  }

  /** One record, whose value is given in hex. */
  static void produceHex(String topic, String value) throws Exception {
    Map<String, Object> config = Map.of("bootstrap.servers", servers);
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new ByteArraySerializer())) {
      producer.send(new ProducerRecord<>(topic, HexFormat.of().parseHex(value))).get();
    }
  }

  /** Bytes that hold the number, and are not UTF-8 from 128 on. */
  static byte[] binary(int number) {
    return new byte[] {0, (byte) number, 'k'};
  }

  /** The numbers below 256, each with its bytes as the key and as the record header `trace`. */
  static void produceBinary(String topic) throws Exception {
    Map<String, Object> config = Map.of("bootstrap.servers", servers);
    var sent = new ArrayList<Future<RecordMetadata>>();
    try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new StringSerializer())) {
      for (int number = 0; number < 256; number++) {
        var record = new ProducerRecord<>(topic, binary(number), "" + number);
        record.headers().add("trace", binary(number));
        sent.add(producer.send(record));
      }
    }
    for (var one : sent) one.get();
  }

  /** How many of those records have the key and the header that they were given. */
  static int countBinary(String topic) throws Exception {
    try (var consumer = reader(topic, new ByteArrayDeserializer())) {
      var ends = ends(consumer).entrySet();
      int whole = 0;
      while (ends.stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue().offset())) {
        for (var record : consumer.poll(POLL)) {
          byte[] given = binary(Integer.parseInt(record.value()));
          Header trace = record.headers().lastHeader("trace");
          if (Arrays.equals(record.key(), given) && trace != null && Arrays.equals(trace.value(), given)) whole++;
        }
      }
      return whole;
    }
  }

  static KafkaConsumer<String, String> reader(String topic) {
    return reader(topic, new StringDeserializer());
  }

  static <K> KafkaConsumer<K, String> reader(String topic, Deserializer<K> keys) {
    Map<String, Object> config = Map.of(
        "bootstrap.servers", servers, "isolation.level", "read_committed", "auto.offset.reset", "earliest",
        "fetch.max.wait.ms", 20, "max.poll.records", 10000, "request.timeout.ms", 10000);
    var consumer = new KafkaConsumer<>(config, keys, new StringDeserializer());
    consumer.assign(consumer.partitionsFor(topic).stream().map(one -> new TopicPartition(topic, one.partition())).toList());
    return consumer;
  }

  static Map<TopicPartition, ListOffsetsResult.ListOffsetsResultInfo> ends(Consumer<?, ?> consumer) throws Exception {
    var latest = new HashMap<TopicPartition, OffsetSpec>();
    consumer.assignment().forEach(partition -> latest.put(partition, OffsetSpec.latest()));
    return admin.listOffsets(latest).all().get();
  }

  /** Reads to the true end, and so waits for any open transaction. */
  static void dump(String topic, Path file, boolean details) throws Exception {
    try (var consumer = reader(topic); var out = new BufferedOutputStream(Files.newOutputStream(file))) {
      var ends = ends(consumer).entrySet();
      long deadline = System.nanoTime() + Duration.ofMinutes(2).toNanos();
      while (ends.stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue().offset())) {
        if (System.nanoTime() > deadline) throw new IllegalStateException("a transaction stays open in " + topic);
        for (var record : consumer.poll(POLL)) write(out, details ? describe(record) : record.value());
      }
    }
  }

  static String describe(ConsumerRecord<String, String> record) {
    var text = new StringJoiner(" ").add("" + record.partition()).add(record.key()).add(record.value());
    for (Header header : record.headers()) text.add(header.key() + "=" + new String(header.value(), StandardCharsets.UTF_8));
    return text.toString();
  }

  static void follow(String topic, Path folder) {
    try (var consumer = reader(topic)) {
      var files = new HashMap<TopicPartition, OutputStream>();
      for (var partition : consumer.assignment()) {
        files.put(partition, new BufferedOutputStream(Files.newOutputStream(folder.resolve(partition.toString()))));
      }
      while (true) {
        var records = consumer.poll(POLL);
        for (var partition : records.partitions()) {
          for (var record : records.records(partition)) write(files.get(partition), record.value());
          files.get(partition).flush();
        }
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  static void write(OutputStream out, String line) throws IOException {
    out.write((line + "\n").getBytes(StandardCharsets.UTF_8));
  }
}
