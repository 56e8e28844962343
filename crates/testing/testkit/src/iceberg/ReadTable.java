import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.BaseTable;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.StaticTableOperations;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.ByteBuffers;

/** Reads an Iceberg table with Iceberg's own library: ACTION TABLE KEY=VALUE... */
public final class ReadTable {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final DateTimeFormatter TIME = DateTimeFormatter.ofPattern("HH:mm:ss.SSSSSS");
  private static final DateTimeFormatter LOCAL = DateTimeFormatter.ofPattern("uuuu-MM-dd'T'HH:mm:ss.SSSSSS");
  private static final PrintStream OUT =
      new PrintStream(new BufferedOutputStream(System.out), false, StandardCharsets.UTF_8);

  private ReadTable() {}

  /** Runs the action that the arguments name. */
  public static void main(String[] args) throws IOException {
    Map<String, String> properties = new HashMap<>();
    for (String pair : List.of(args).subList(2, args.length)) {
      String[] parts = pair.split("=", 2);
      properties.put(parts[0], parts[1]);
    }
    Table table = load(args[1], properties);
    switch (args[0]) {
      case "seqs" -> printSeqs(table);
      case "rows" -> printRows(table);
      case "files" -> printFiles(table);
      default -> throw new IllegalArgumentException("no such action: " + args[0]);
    }
    OUT.flush();
    System.exit(0);
  }

  private static Table load(String name, Map<String, String> properties) {
    Configuration hadoop = new Configuration();
    properties.forEach(
        (key, value) -> {
          if (key.startsWith("hadoop.")) {
            hadoop.set(key.substring("hadoop.".length()), value);
          }
        });
    String io = "org.apache.iceberg.hadoop.HadoopFileIO";
    properties.put("io-impl", io);
    if (properties.get("type").equals("static")) {
      FileIO files = CatalogUtil.loadFileIO(io, properties, hadoop);
      return new BaseTable(new StaticTableOperations(properties.get("uri"), files), name);
    }
    if (properties.get("type").equals("jdbc")) {
      properties.putIfAbsent("warehouse", "unused");
    }
    return CatalogUtil.buildIcebergCatalog("default", properties, hadoop).loadTable(TableIdentifier.parse(name));
  }

  private static void printSeqs(Table table) throws IOException {
    try (CloseableIterable<Record> rows = IcebergGenerics.read(table).select("seq").build()) {
      rows.forEach(row -> OUT.println(row.getField("seq")));
    }
  }

  private static void printRows(Table table) throws IOException {
    try (CloseableIterable<Record> rows = IcebergGenerics.read(table).build()) {
      for (Record row : rows) {
        OUT.println(JSON.writeValueAsString(plain(row)));
      }
    }
  }

  private static void printFiles(Table table) throws IOException {
    try (CloseableIterable<FileScanTask> tasks = table.newScan().planFiles()) {
      for (FileScanTask task : tasks) {
        DataFile file = task.file();
        Map<String, Object> facts =
            Map.of(
                "path", file.location(),
                "partition", task.spec().partitionToPath(file.partition()),
                "records", file.recordCount(),
                "bytes", file.fileSizeInBytes());
        OUT.println(JSON.writeValueAsString(facts));
      }
    }
  }

  /** The value in types that JSON has. */
  private static Object plain(Object value) {
    if (value == null || value instanceof Boolean) {
      return value;
    } else if (value instanceof Record row) {
      Map<String, Object> fields = new LinkedHashMap<>();
      for (Types.NestedField field : row.struct().fields()) {
        fields.put(field.name(), plain(row.getField(field.name())));
      }
      return fields;
    } else if (value instanceof Map<?, ?> map) {
      Map<String, Object> entries = new LinkedHashMap<>();
      map.forEach((key, item) -> entries.put(String.valueOf(plain(key)), plain(item)));
      return entries;
    } else if (value instanceof List<?> list) {
      return list.stream().map(ReadTable::plain).toList();
    } else if (value instanceof BigDecimal decimal) {
      return decimal.toPlainString();
    } else if (value instanceof Float single) {
      return single.doubleValue();
    } else if (value instanceof Number) {
      return value;
    } else if (value instanceof ByteBuffer buffer) {
      return plain(ByteBuffers.toByteArray(buffer));
    } else if (value instanceof byte[] bytes) {
      return HexFormat.of().formatHex(bytes);
    } else if (value instanceof OffsetDateTime instant) {
      return LOCAL.format(instant) + instant.getOffset();
    } else if (value instanceof LocalDateTime local) {
      return LOCAL.format(local);
    } else if (value instanceof LocalTime time) {
      return TIME.format(time);
    }
    return value.toString();
  }
}
