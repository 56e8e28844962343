import java.io.IOException;
import java.util.Map;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.MetricsConfig;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetWriter;
import org.apache.iceberg.deletes.EqualityDeleteWriter;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.deletes.PositionDeleteWriter;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.parquet.Parquet;

/** Changes the unpartitioned table db.logs as another engine would: WAREHOUSE ACTION:VALUE... */
public final class EditTable {
  private EditTable() {}

  /** Runs the actions in order. */
  public static void main(String[] args) throws IOException {
    Map<String, String> properties =
        Map.of("type", "jdbc", "uri", "jdbc:sqlite:" + args[0] + "/catalog.db", "warehouse", args[0]);
    Table table =
        CatalogUtil.buildIcebergCatalog("default", properties, new Configuration())
            .loadTable(TableIdentifier.of("db", "logs"));
    for (int index = 1; index < args.length; index++) {
      String[] parts = args[index].split(":", 2);
      run(table, parts[0], parts[1]);
    }
    System.exit(0);
  }

  private static void run(Table table, String action, String value) throws IOException {
    long head = table.currentSnapshot().snapshotId();
    switch (action) {
      case "delete-position" -> deletePosition(table, Long.parseLong(value));
      case "delete-equal" -> deleteEqual(table, Long.parseLong(value));
      case "delete-file" -> table.newDelete().deleteFile(fileOf(table, Long.parseLong(value))).commit();
      case "tag" -> table.manageSnapshots().createTag(value, head).commit();
      case "branch" -> table.manageSnapshots().createBranch(value, head).commit();
      case "cluster-manifests" -> table.rewriteManifests().clusterBy(file -> value).commit();
      case "keep" ->
          table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).retainLast(Integer.parseInt(value)).commit();
      case "count" -> System.out.println(count(table, value));
      default -> throw new IllegalArgumentException("no such action: " + action);
    }
  }

  /** Deletes the first row of the file whose bounds hold this seq. */
  private static void deletePosition(Table table, long seq) throws IOException {
    PositionDeleteWriter<Record> writer =
        newDeletes(table).metricsConfig(MetricsConfig.forPositionDelete()).buildPositionWriter();
    try (writer) {
      writer.write(PositionDelete.<Record>create().set(fileOf(table, seq).location(), 0));
    }
    table.newRowDelta().addDeletes(writer.toDeleteFile()).commit();
  }

  private static void deleteEqual(Table table, long seq) throws IOException {
    Schema key = table.schema().select("seq");
    EqualityDeleteWriter<Record> writer =
        newDeletes(table)
            .rowSchema(key)
            .createWriterFunc(GenericParquetWriter::create)
            .equalityFieldIds(key.findField("seq").fieldId())
            .buildEqualityWriter();
    try (writer) {
      writer.write(GenericRecord.create(key).copy("seq", seq));
    }
    table.newRowDelta().addDeletes(writer.toDeleteFile()).commit();
  }

  private static Parquet.DeleteWriteBuilder newDeletes(Table table) {
    String path = table.locationProvider().newDataLocation(UUID.randomUUID() + "-deletes.parquet");
    return Parquet.writeDeletes(table.io().newOutputFile(path)).withSpec(table.spec());
  }

  private static DataFile fileOf(Table table, long seq) throws IOException {
    try (CloseableIterable<FileScanTask> tasks = table.newScan().filter(Expressions.equal("seq", seq)).planFiles()) {
      return tasks.iterator().next().file();
    }
  }

  private static int count(Table table, String reference) throws IOException {
    int count = 0;
    long snapshot = table.snapshot(reference).snapshotId();
    try (CloseableIterable<Record> rows = IcebergGenerics.read(table).useSnapshot(snapshot).build()) {
      for (Record row : rows) {
        count += row.getField("seq") == null ? 0 : 1;
      }
    }
    return count;
  }
}
