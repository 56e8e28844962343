import ch.qos.logback.classic.LoggerContext;
import ch.qos.logback.classic.spi.LoggingEvent;
import ch.qos.logback.classic.spi.ThrowableProxy;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.logging.log4j.core.impl.Log4jLogEvent;
import org.apache.logging.log4j.message.SimpleMessage;
import org.apache.logging.log4j.util.SortedArrayStringMap;

/** Prints the same three records through a library's layout. The arguments are the library and the pattern. */
public final class WriteLogs {
  private static final String LOGGER = "com.example.shop.Orders";
  private static final StackTraceElement[] FRAMES = {new StackTraceElement(LOGGER, "place", "Orders.java", 42)};

  private record Entry(long millis, String level, String thread, String user, String text, Throwable thrown) {
    Map<String, String> context() {
      return user == null ? Map.of() : Map.of("user", user);
    }
  }

  public static void main(String[] args) {
    Exception cause = new IOException("disk full");
    cause.setStackTrace(new StackTraceElement[] {new StackTraceElement("a.Disk", "write", "Disk.java", 7)});
    Exception thrown = new IllegalStateException("cannot save\nthe order", cause);
    thrown.setStackTrace(FRAMES);
    List<Entry> entries =
        List.of(
            new Entry(1769903940001L, "INFO", "main", "Jo Doe", "placed [1] - naïve 日本", null),
            new Entry(1769903940020L, "WARN", "pool [2] worker 1", null, "first\n  second", null),
            new Entry(1769903940300L, "ERROR", "main", "bo", "failed", thrown));
    for (Entry entry : entries) {
      Thread.currentThread().setName(entry.thread);
      System.out.print(
          switch (args[0]) {
            case "log4j1" -> log4j1(args[1], entry);
            case "log4j2" -> log4j2(args[1], entry);
            default -> logback(args[1], entry);
          });
    }
  }

  private static String log4j1(String pattern, Entry entry) {
    org.apache.log4j.MDC.clear();
    entry.context().forEach(org.apache.log4j.MDC::put);
    var logger = org.apache.log4j.Logger.getLogger(LOGGER);
    var level = org.apache.log4j.Level.toLevel(entry.level);
    var out = new java.io.StringWriter();
    // In this library it is the appender that adds the stack trace.
    new org.apache.log4j.WriterAppender(new org.apache.log4j.PatternLayout(pattern), out)
        .doAppend(new org.apache.log4j.spi.LoggingEvent("", logger, entry.millis, level, entry.text, entry.thrown));
    return out.toString();
  }

  private static String log4j2(String pattern, Entry entry) {
    var event =
        Log4jLogEvent.newBuilder()
            .setTimeMillis(entry.millis)
            .setLoggerName(LOGGER)
            .setLevel(org.apache.logging.log4j.Level.valueOf(entry.level))
            .setContextData(new SortedArrayStringMap(entry.context()))
            .setSource(FRAMES[0])
            .setMessage(new SimpleMessage(entry.text))
            .setThrown(entry.thrown);
    var layout = org.apache.logging.log4j.core.layout.PatternLayout.newBuilder().withPattern(pattern).build();
    return layout.toSerializable(event.build());
  }

  private static String logback(String pattern, Entry entry) {
    var layout = new ch.qos.logback.classic.PatternLayout();
    layout.setContext(new LoggerContext());
    layout.setPattern(pattern);
    layout.start();
    var event = new LoggingEvent();
    event.setTimeStamp(entry.millis);
    event.setLoggerName(LOGGER);
    event.setLevel(ch.qos.logback.classic.Level.toLevel(entry.level));
    event.setMDCPropertyMap(entry.context());
    event.setMessage(entry.text);
    if (entry.thrown != null) {
      event.setThrowableProxy(new ThrowableProxy(entry.thrown));
    }
    return layout.doLayout(event);
  }
}
