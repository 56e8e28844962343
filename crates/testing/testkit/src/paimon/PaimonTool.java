import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Consumer;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.data.InternalArray;
import org.apache.paimon.data.InternalMap;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.options.Options;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.Table;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.table.source.Split;
import org.apache.paimon.table.source.StreamTableScan;
import org.apache.paimon.types.ArrayType;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DataTypes;
import org.apache.paimon.types.MapType;

/** Paimon's own library, driven by lines of a command, a table's folder and an argument. */
public final class PaimonTool {
  private PaimonTool() {}

  public static void main(String[] args) throws Exception {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split("\t", -1);
      try {
        run(words[0], Path.of(words[1]), words[2]);
        System.out.println("ok 0");
      } catch (Exception error) {
        System.out.println("failed " + (error + ", from " + error.getCause()).replace('\n', ' '));
      }
    }
    Runtime.getRuntime().halt(0);
  }

  private static void run(String command, Path folder, String argument) throws Exception {
    switch (command) {
      case "rows" -> rows(load(folder), Path.of(argument));
      case "changes" -> changes(load(folder), Path.of(argument));
      case "follow" -> new Thread(() -> follow(folder, Path.of(argument))).start();
      case "compact" -> compactAndExpire(load(folder));
      case "orders" -> createOrders(folder);
      case "append" -> append(load(folder), Long.parseLong(argument));
      default -> throw new IllegalArgumentException(command);
    }
  }

  private static Catalog catalog(Path folder) {
    String warehouse = folder.getParent().getParent().toString();
    Options options = Options.fromMap(Map.of("warehouse", warehouse, "cache-enabled", "false"));
    return CatalogFactory.createCatalog(CatalogContext.create(options));
  }

  private static Identifier name(Path folder) {
    String database = folder.getParent().getFileName().toString().replace(".db", "");
    return Identifier.create(database, folder.getFileName().toString());
  }

  private static FileStoreTable load(Path folder) throws Exception {
    return (FileStoreTable) catalog(folder).getTable(name(folder));
  }

  private static void createOrders(Path folder) throws Exception {
    Schema.Builder schema = Schema.newBuilder().column("id", DataTypes.BIGINT());
    schema.column("item", DataTypes.VARCHAR(5)).column("paid", DataTypes.INT()).primaryKey("id");
    schema.options(Map.of("bucket", "2", "merge-engine", "partial-update", "changelog-producer", "input"));
    catalog(folder).createDatabase(name(folder).getDatabaseName(), true);
    catalog(folder).createTable(name(folder), schema.build(), false);
  }

  private static void read(Table table, List<Split> splits, Consumer<InternalRow> each) throws Exception {
    table.newReadBuilder().newRead().createReader(splits).forEachRemaining(each);
  }

  private static void rows(Table table, Path file) throws Exception {
    try (PrintWriter out = new PrintWriter(Files.newBufferedWriter(file))) {
      read(table, table.newReadBuilder().newScan().plan().splits(), row -> out.println(show(table, row)));
    }
  }

  private static StreamTableScan fromTheStart(Table table) {
    StreamTableScan scan = table.newReadBuilder().newStreamScan();
    scan.restore(1L);
    return scan;
  }

  private static void catchUp(FileStoreTable table, StreamTableScan scan, Consumer<InternalRow> each) throws Exception {
    Long latest = table.snapshotManager().latestSnapshotId();
    while (latest != null && scan.checkpoint() <= latest) {
      read(table, scan.plan().splits(), each);
    }
  }

  private static void changes(FileStoreTable table, Path file) throws Exception {
    try (PrintWriter out = new PrintWriter(Files.newBufferedWriter(file))) {
      catchUp(table, fromTheStart(table), row -> out.println(row.getRowKind().shortString() + " " + show(table, row)));
    }
  }

  private static void follow(Path folder, Path file) {
    try {
      while (!Files.exists(folder.resolve("snapshot/snapshot-1"))) {
        Thread.sleep(20);
      }
      FileStoreTable table = load(folder);
      StreamTableScan scan = fromTheStart(table);
      TreeMap<Long, String> highest = new TreeMap<>();
      while (true) {
        catchUp(table, scan, row -> highest.put(row.getLong(0), row.getString(1).toString()));
        highest.headMap(highest.lastKey()).clear();
        Path draft = Files.writeString(Path.of(file + ".new"), highest.lastEntry().getValue() + "\n");
        Files.move(draft, file, StandardCopyOption.ATOMIC_MOVE);
        Thread.sleep(20);
      }
    } catch (Exception error) {
      throw new IllegalStateException(error);
    }
  }

  private static void compactAndExpire(Table table) throws Exception {
    BatchWriteBuilder builder = table.newBatchWriteBuilder();
    try (Writing writing = new Writing(builder.newWrite(), builder.newCommit())) {
      for (Split split : table.newReadBuilder().newScan().plan().splits()) {
        writing.write.compact(((DataSplit) split).partition(), ((DataSplit) split).bucket(), true);
      }
      writing.commit.commit(writing.write.prepareCommit());
    }
    ExpireConfig onlyNewest = ExpireConfig.builder().snapshotRetainMin(1).snapshotRetainMax(1).snapshotMaxDeletes(1000).build();
    table.newExpireSnapshots().config(onlyNewest).expire();
  }

  private static void append(Table table, long count) throws Exception {
    Table eager = table.copy(Map.of("write-only", "true", "commit.max-retries", "200", "commit.max-retry-wait", "20 ms"));
    for (long number = 0; number < count; number++) {
      BatchWriteBuilder builder = eager.newBatchWriteBuilder();
      try (Writing writing = new Writing(builder.newWrite(), builder.newCommit())) {
        writing.write.write(GenericRow.of(number));
        writing.commit.commit(writing.write.prepareCommit());
      }
    }
  }

  private record Writing(BatchTableWrite write, BatchTableCommit commit) implements AutoCloseable {
    @Override
    public void close() {
      try {
        write.close();
        commit.close();
      } catch (Exception error) {
        throw new IllegalStateException(error);
      }
    }
  }

  private static String show(Table table, InternalRow row) {
    List<String> values = new ArrayList<>();
    for (DataType type : table.rowType().getFieldTypes()) {
      values.add(show(type, InternalRow.createFieldGetter(type, values.size()).getFieldOrNull(row)));
    }
    return String.join("|", values);
  }

  private static String show(DataType type, Object value) {
    if (value instanceof InternalMap map) {
      MapType types = (MapType) type;
      return elements(types.getKeyType(), map.keyArray()) + "=" + elements(types.getValueType(), map.valueArray());
    }
    return value instanceof InternalArray array ? elements(((ArrayType) type).getElementType(), array) : String.valueOf(value);
  }

  private static String elements(DataType type, InternalArray array) {
    List<String> values = new ArrayList<>();
    while (values.size() < array.size()) {
      values.add(show(type, InternalArray.createElementGetter(type).getElementOrNull(array, values.size())));
    }
    return values.toString();
  }
}
