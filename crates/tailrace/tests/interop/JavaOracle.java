import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.text.SimpleDateFormat;
import java.util.Arrays;
import java.util.Date;
import java.util.HexFormat;
import java.util.Locale;
import java.util.Map;
import java.util.TimeZone;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flume.formatter.output.BucketPath;
import org.joda.time.DateTimeZone;
import org.joda.time.format.DateTimeFormat;
import org.joda.time.format.DateTimeFormatter;

/** Answers one question a line. Its words are UTF-8 in hex, and each answer ends with a NUL. */
public final class JavaOracle {
    public static void main(String[] args) throws Exception {
        Locale.setDefault(Locale.US);
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var out = new StringBuilder();
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = Arrays.stream(line.split(" ", -1)).map(JavaOracle::decode).toArray(String[]::new);
            String answer;
            try {
                answer = answer(words);
            } catch (RuntimeException | java.text.ParseException | java.io.UnsupportedEncodingException refused) {
                answer = "error";
            }
            out.append(answer).append('\0');
        }
        System.out.write(out.toString().getBytes(UTF_8));
        System.out.flush();
    }

    private static String decode(String hex) {
        return new String(HexFormat.of().parseHex(hex), UTF_8);
    }

    private static String answer(String[] a) throws Exception {
        return switch (a[0]) {
            case "regex" -> regex(Pattern.compile(a[1]).matcher(a[2]));
            case "replace" -> a[2].replaceAll(a[1], a[3]);
            case "simple format" -> simple(a).format(new Date(Long.parseLong(a[3])));
            case "simple parse" -> "" + simple(a).parse(a[3]).getTime();
            case "joda format" -> joda(a).print(Long.parseLong(a[3]));
            case "joda parse" -> "" + joda(a).parseMillis(a[3]);
            case "zone ids" -> String.join(" ", TimeZone.getAvailableIDs());
            case "escape" -> BucketPath.escapeString(a[1], Map.of("timestamp", a[3], "a.b-c", "$1\\"),
                    TimeZone.getTimeZone(a[2]), !a[5].equals("0"), Integer.parseInt(a[4]), Integer.parseInt(a[5]), false);
            case "encode" -> HexFormat.of().formatHex(a[2].getBytes(a[1]));
            case "decode" -> new String(HexFormat.of().parseHex(a[2]), a[1]);
            default -> throw new AssertionError(a[0]);
        };
    }

    private static String regex(Matcher matcher) {
        var answer = new StringBuilder().append(matcher.matches());
        if (matcher.reset().find()) {
            for (int group = 0; group <= matcher.groupCount(); group++) {
                answer.append('|').append(matcher.group(group));
            }
        }
        return answer.append('|').append(matcher.replaceAll("<$0>")).toString();
    }

    private static SimpleDateFormat simple(String[] a) {
        var format = new SimpleDateFormat(a[1]);
        format.setTimeZone(TimeZone.getTimeZone(a[2]));
        return format;
    }

    private static DateTimeFormatter joda(String[] a) {
        return DateTimeFormat.forPattern(a[1]).withZone(DateTimeZone.forTimeZone(TimeZone.getTimeZone(a[2])));
    }
}
