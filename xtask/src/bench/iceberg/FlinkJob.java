import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.FSDataInputStream;
import org.apache.flink.core.fs.Path;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.StreamReadFeature;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.iceberg.Schema;
import org.apache.iceberg.catalog.Catalog;
import org.apache.iceberg.catalog.SupportsNamespaces;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.FlinkSchemaUtil;
import org.apache.iceberg.flink.TableLoader;
import org.apache.iceberg.flink.sink.IcebergSink;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.Types;

/**
 * Appends a folder of JSON lines to the Iceberg table db.logs, exactly once: INPUT WAREHOUSE.
 *
 * <p>It is as fast as we could make it: a streaming parser on the raw bytes, no shuffle, no copies
 * between operators, and one subtask for each core.
 */
public final class FlinkJob {
  private static final List<String> COLUMNS =
      List.of(
          "seq long", "ts timestamptz", "client string", "method string", "path string", "status int",
          "bytes long", "referer string", "agent string", "seconds double", "trace string");

  private FlinkJob() {}

  /** Runs the job to its end. */
  public static void main(String[] args) throws Exception {
    TableLoader table = createTable(args[1]);
    StreamExecutionEnvironment flink =
        StreamExecutionEnvironment.createLocalEnvironment(
            Runtime.getRuntime().availableProcessors(), settings(args[1]));
    FileSource<RowData> files = FileSource.forRecordStreamFormat(new JsonRows(), new Path(args[0])).build();
    IcebergSink.forRowData(flink.fromSource(files, WatermarkStrategy.noWatermarks(), "json"))
        .tableLoader(table)
        .append();
    flink.execute("json to iceberg");
    System.exit(0);
  }

  private static Schema schema() {
    Types.NestedField[] fields = new Types.NestedField[COLUMNS.size()];
    for (int index = 0; index < fields.length; index++) {
      String[] words = COLUMNS.get(index).split(" ");
      fields[index] = Types.NestedField.optional(index + 1, words[0], Types.fromPrimitiveString(words[1]));
    }
    return new Schema(fields);
  }

  private static TableLoader createTable(String warehouse) {
    var hadoop = new org.apache.hadoop.conf.Configuration();
    // Hadoop's usual local file system also writes a checksum file for each file.
    hadoop.set("fs.file.impl", org.apache.hadoop.fs.RawLocalFileSystem.class.getName());
    Map<String, String> properties = new HashMap<>();
    properties.put("uri", "jdbc:sqlite:" + warehouse + "/catalog.db");
    properties.put("warehouse", "file://" + warehouse);
    properties.put("jdbc.schema-version", "V1");
    CatalogLoader loader =
        CatalogLoader.custom("default", properties, hadoop, "org.apache.iceberg.jdbc.JdbcCatalog");
    TableIdentifier name = TableIdentifier.parse("db.logs");
    Catalog catalog = loader.loadCatalog();
    ((SupportsNamespaces) catalog).createNamespace(name.namespace());
    catalog
        .buildTable(name, schema())
        .withProperty("write.parquet.compression-codec", "zstd")
        .withProperty("write.parquet.compression-level", "3")
        .create();
    return TableLoader.fromCatalog(loader, name);
  }

  private static Configuration settings(String warehouse) {
    Configuration settings = new Configuration();
    for (String key :
        List.of(
            "jobmanager.bind-host", "jobmanager.rpc.address", "rest.address", "rest.bind-address",
            "taskmanager.bind-host", "taskmanager.host")) {
      settings.setString(key, "127.0.0.1");
    }
    settings.setString("rest.bind-port", "0");
    settings.setString("execution.checkpointing.interval", "5s");
    settings.setString("execution.checkpointing.dir", "file://" + warehouse + "/flink-state");
    settings.setString("pipeline.object-reuse", "true");
    settings.setString("restart-strategy.type", "none");
    return settings;
  }

  /** Reads a file as one JSON object after another. */
  private static final class JsonRows extends SimpleStreamFormat<RowData> {
    private static final long serialVersionUID = 1;

    @Override
    public TypeInformation<RowData> getProducedType() {
      return InternalTypeInfo.of(FlinkSchemaUtil.convert(schema()));
    }

    @Override
    public Reader<RowData> createReader(Configuration settings, FSDataInputStream file) throws IOException {
      JsonFactory json = JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();
      return new RowReader(json.createParser(new java.io.BufferedInputStream(file, 1 << 17)));
    }
  }

  private static final class RowReader implements SimpleStreamFormat.Reader<RowData> {
    private final JsonParser parser;
    private final Map<String, Integer> positions = new HashMap<>();
    private final Type.TypeID[] types = new Type.TypeID[COLUMNS.size()];

    RowReader(JsonParser parser) {
      this.parser = parser;
      for (Types.NestedField field : schema().columns()) {
        types[positions.size()] = field.type().typeId();
        positions.put(field.name(), positions.size());
      }
    }

    @Override
    public RowData read() throws IOException {
      if (parser.nextToken() == null) {
        return null;
      }
      GenericRowData row = new GenericRowData(types.length);
      for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
        int position = positions.get(name);
        parser.nextToken();
        row.setField(position, value(types[position]));
      }
      return row;
    }

    private Object value(Type.TypeID type) throws IOException {
      return switch (type) {
        case INTEGER -> Integer.valueOf(parser.getIntValue());
        case LONG -> Long.valueOf(parser.getLongValue());
        case DOUBLE -> Double.valueOf(parser.getDoubleValue());
        case TIMESTAMP -> TimestampData.fromEpochMillis(parser.getLongValue());
        default -> StringData.fromString(parser.getText());
      };
    }

    @Override
    public void close() throws IOException {
      parser.close();
    }
  }
}
