import io.airlift.compress.lzo.LzoCodec;
import io.airlift.compress.zstd.ZstdCodec;
import java.io.BufferedOutputStream;
import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.SchemaNormalization;
import org.apache.avro.file.CodecFactory;
import org.apache.avro.file.DataFileStream;
import org.apache.avro.file.DataFileWriter;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.util.RandomData;
import org.apache.avro.util.Utf8;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.BinaryComparable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;

/**
 * Reads each folder under WORK/out with Hadoop's or Avro's reader, and writes its bodies as lines to
 * WORK/FOLDER.txt. Then writes random data of WORK/every.avsc to WORK/CODEC.avro in each of Avro's codecs.
 */
public final class ReadFormats {
  private static final long TIMESTAMP = 1767225600123L;

  /** Hadoop's zstd and LZO codecs need native libraries, so Airlift's stand in for them. */
  private static final Configuration CONF =
      new Configuration() {
        @Override
        public Class<?> getClassByName(String name) throws ClassNotFoundException {
          return switch (name) {
            case "org.apache.hadoop.io.compress.ZStandardCodec" -> ZstdCodec.class;
            case "com.hadoop.compression.lzo.LzoCodec" -> LzoCodec.class;
            default -> super.getClassByName(name);
          };
        }
      };

  public static void main(String[] args) throws IOException {
    CONF.set("io.compression.codecs", ZstdCodec.class.getName() + "," + LzoCodec.class.getName()
        + ",io.airlift.compress.lzo.LzopCodec");
    File work = new File(args[0]);
    for (File folder : new File(work, "out").listFiles()) {
      File text = new File(work, folder.getName() + ".txt");
      try (OutputStream out = new BufferedOutputStream(new FileOutputStream(text))) {
        for (File file : folder.listFiles((parent, name) -> !name.startsWith("."))) {
          try {
            read(folder.getName(), file, out);
          } catch (IOException | RuntimeException cause) {
            throw new IOException("cannot read " + file, cause);
          }
        }
      }
    }
    writeContainers(work);
  }

  private static void read(String format, File file, OutputStream out) throws IOException {
    if (format.startsWith("sequence")) {
      readSequence(file, out);
      return;
    }
    CompressionCodec codec = new CompressionCodecFactory(CONF).getCodec(new Path(file.toURI()));
    try (InputStream raw = new FileInputStream(file);
        InputStream in = codec == null ? raw : codec.createInputStream(raw)) {
      if (format.startsWith("avro")) {
        readAvro(in, out);
      } else {
        in.transferTo(out);
      }
    }
  }

  /** Reads the file as two splits, the way a job would. */
  private static void readSequence(File file, OutputStream out) throws IOException {
    long middle = file.length() / 2;
    for (long[] split : new long[][] {{0, middle}, {middle, file.length()}}) {
      try (var reader = new SequenceFile.Reader(CONF, SequenceFile.Reader.file(new Path(file.toURI())))) {
        if (split[0] > reader.getPosition()) {
          reader.sync(split[0]);
        }
        LongWritable key = new LongWritable();
        for (long at = reader.getPosition(); reader.next(key); at = reader.getPosition()) {
          if (at >= split[1] && reader.syncSeen()) {
            break;
          }
          require(key.get() == TIMESTAMP, "the key is " + key);
          var value = (BinaryComparable) reader.getCurrentValue((Object) null);
          out.write(value.getBytes(), 0, value.getLength());
          out.write('\n');
        }
      }
    }
  }

  private static void readAvro(InputStream in, OutputStream out) throws IOException {
    for (GenericRecord record : new DataFileStream<GenericRecord>(in, new GenericDatumReader<>())) {
      if (record.hasField("line")) {
        out.write(record.get("line").toString().getBytes(StandardCharsets.UTF_8));
      } else {
        var headers = Map.of(new Utf8("timestamp"), new Utf8(Long.toString(TIMESTAMP)));
        require(headers.equals(record.get("headers")), "the headers are " + record.get("headers"));
        ByteBuffer body = (ByteBuffer) record.get("body");
        out.write(body.array(), body.position(), body.remaining());
      }
      out.write('\n');
    }
  }

  private static void writeContainers(File work) throws IOException {
    Schema schema = new Schema.Parser().parse(new File(work, "every.avsc"));
    for (String codec : List.of("null", "deflate", "snappy", "bzip2", "xz", "zstandard")) {
      try (var writer = new DataFileWriter<Object>(new GenericDatumWriter<>(schema))) {
        writer.setCodec(CodecFactory.fromString(codec)).setSyncInterval(4096);
        writer.setMeta("fingerprint", Long.toUnsignedString(SchemaNormalization.parsingFingerprint64(schema)));
        writer.create(schema, new File(work, codec + ".avro"));
        for (Object datum : new RandomData(schema, 200, 1L)) {
          writer.append(datum);
        }
      }
    }
  }

  private static void require(boolean holds, String otherwise) throws IOException {
    if (!holds) {
      throw new IOException(otherwise);
    }
  }
}
