import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.avro.Protocol;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.ipc.generic.GenericRequestor;
import org.apache.avro.ipc.netty.NettyTransceiver;
import org.apache.flume.Event;
import org.apache.flume.api.RpcClient;
import org.apache.flume.api.RpcClientFactory;
import org.apache.flume.clients.log4jappender.Log4jAppender;
import org.apache.flume.event.EventBuilder;
import org.apache.flume.source.avro.AvroSourceProtocol;
import org.apache.log4j.Logger;

/** Sends the lines of a file through each of Flume's clients. Arguments: file, Avro port, Thrift port. */
public final class SdkClients {
  private static final String HOST = "127.0.0.1";
  private static final String NAME = "flume.client.log4j.logger.name";

  public static void main(String[] args) throws Exception {
    List<String> lines = Files.readAllLines(Path.of(args[0]));
    int avro = Integer.parseInt(args[1]);
    send(RpcClientFactory.getDefaultInstance(HOST, avro), "avro", lines);
    send(RpcClientFactory.getThriftInstance(HOST, Integer.parseInt(args[2])), "thrift", lines);
    sendWithAnotherHash(avro, lines);

    Log4jAppender appender = new Log4jAppender(HOST, avro);
    appender.activateOptions();
    Logger logger = Logger.getLogger("log4j");
    logger.addAppender(appender);
    lines.forEach(logger::info);
    appender.close();
    System.exit(0);
  }

  /** Sends ten events singly and the rest in batches, under the header that the appender uses for its logger. */
  private static void send(RpcClient client, String name, List<String> lines) throws Exception {
    Map<String, String> headers = Map.of(NAME, name, "città", "東京");
    List<Event> events = new ArrayList<>();
    lines.forEach(line -> events.add(EventBuilder.withBody(line, StandardCharsets.UTF_8, headers)));
    for (Event event : events.subList(0, 10)) {
      client.append(event);
    }
    client.appendBatch(events.subList(10, events.size()));
    client.close();
  }

  /** Like a client of another release, whose protocol the server must ask for before the first call runs. */
  private static void sendWithAnotherHash(int port, List<String> lines) throws Exception {
    Protocol protocol = Protocol.parse(AvroSourceProtocol.PROTOCOL.toString());
    protocol.addProp("release", "another");
    GenericRequestor client = new GenericRequestor(protocol, new NettyTransceiver(new InetSocketAddress(HOST, port)));
    for (String line : lines) {
      GenericRecord event = new GenericData.Record(protocol.getType("org.apache.flume.source.avro.AvroFlumeEvent"));
      event.put("headers", Map.of(NAME, "generic"));
      event.put("body", ByteBuffer.wrap(line.getBytes(StandardCharsets.UTF_8)));
      GenericRecord call = new GenericData.Record(protocol.getMessages().get("append").getRequest());
      call.put("event", event);
      client.request("append", call);
    }
  }
}
