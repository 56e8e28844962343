import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.avro.file.DataFileReader;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;

/**
 * For each working folder given, describes the files of out/FLOW in listing/FLOW, as Hadoop's and Avro's own
 * readers see them. What must differ between two runs is masked: the folder, the present time, and UUIDs.
 */
public final class Listing {
    private static final Configuration CONF = new Configuration();
    private static final Pattern MILLIS = Pattern.compile("(?<!\\d)\\d{13}(?!\\d)");

    private Listing() {}

    public static void main(String[] folders) throws IOException {
        for (String folder : folders) {
            Path listings = Files.createDirectories(Path.of(folder, "listing"));
            try (Stream<Path> flows = Files.list(Path.of(folder, "out"))) {
                for (Path flow : flows.toList()) {
                    String listing = mask(describe(flow).replace(folder, "<work>"));
                    Files.writeString(listings.resolve(flow.getFileName()), listing, StandardCharsets.ISO_8859_1);
                }
            }
        }
    }

    private static String describe(Path flow) throws IOException {
        StringBuilder listing = new StringBuilder();
        try (Stream<Path> files = Files.walk(flow)) {
            for (Path file : files.filter(Files::isRegularFile).sorted().toList()) {
                if (!file.toString().endsWith(".crc")) {
                    listing.append("\n== ").append(flow.relativize(file)).append('\n').append(decode(file));
                }
            }
        }
        return listing.toString();
    }

    private static String decode(Path file) {
        org.apache.hadoop.fs.Path path = new org.apache.hadoop.fs.Path(file.toUri());
        try (InputStream raw = Files.newInputStream(file)) {
            String content = Files.readString(file, StandardCharsets.ISO_8859_1);
            if (content.startsWith("SEQ")) {
                return sequenceFile(path);
            } else if (content.startsWith("Obj\1")) {
                return avro(file);
            }
            CompressionCodec codec = new CompressionCodecFactory(CONF).getCodec(path);
            return codec == null
                    ? content
                    : new String(codec.createInputStream(raw).readAllBytes(), StandardCharsets.ISO_8859_1);
        } catch (IOException | RuntimeException error) {
            throw new IllegalStateException("cannot read " + file, error);
        }
    }

    private static String sequenceFile(org.apache.hadoop.fs.Path path) throws IOException {
        try (SequenceFile.Reader reader = new SequenceFile.Reader(CONF, SequenceFile.Reader.file(path))) {
            CompressionCodec codec = reader.getCompressionCodec();
            List<String> lines = new ArrayList<>(List.of(reader.getKeyClassName(), reader.getValueClassName()));
            lines.add(reader.getCompressionType() + (codec == null ? "" : " " + codec.getClass().getName()));
            for (Object key = reader.next((Object) null); key != null; key = reader.next((Object) null)) {
                lines.add(key + " " + reader.getCurrentValue((Object) null));
            }
            return asBytes(lines);
        }
    }

    private static String avro(Path file) throws IOException {
        try (DataFileReader<GenericRecord> reader = new DataFileReader<>(file.toFile(), new GenericDatumReader<>())) {
            String codec = reader.getMetaString("avro.codec");
            List<String> lines = new ArrayList<>(List.of(reader.getSchema().toString(), codec == null ? "null" : codec));
            for (GenericRecord record : reader) {
                if (record.hasField("headers") && record.get("headers") instanceof Map<?, ?> headers) {
                    record.put("headers", new TreeMap<>(headers));
                }
                lines.add(record.toString());
            }
            return asBytes(lines);
        }
    }

    /** The listing has one character for each byte, so that invalid UTF-8 is compared too. */
    private static String asBytes(List<String> lines) {
        return new String(String.join("\n", lines).getBytes(StandardCharsets.UTF_8), StandardCharsets.ISO_8859_1);
    }

    private static String mask(String text) {
        long now = System.currentTimeMillis();
        return MILLIS.matcher(text)
                .replaceAll(time -> Math.abs(Long.parseLong(time.group()) - now) < 3_600_000 ? "<now>" : "$0")
                .replaceAll("(?m)(?<=/)20\\d{12}(?=-\\d+$)", "<date and time>")
                .replaceAll("\\p{XDigit}{8}(-\\p{XDigit}{4}){3}-\\p{XDigit}{12}", "<uuid>");
    }
}
