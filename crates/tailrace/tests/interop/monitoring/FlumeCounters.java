import com.google.gson.Gson;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import org.apache.flume.instrumentation.util.JMXPollUtil;
import org.apache.flume.node.Application;

/**
 * Runs Flume and keeps what its /metrics would answer in metrics.json. Flume's own server makes the
 * same two calls, but cannot be told to listen on loopback only.
 */
public final class FlumeCounters {
    private FlumeCounters() {}

    public static void main(String[] args) throws Exception {
        Application.main(args);
        while (true) {
            Path draft = Files.writeString(Path.of("metrics.new"), new Gson().toJson(JMXPollUtil.getAllMBeans()));
            Files.move(draft, Path.of("metrics.json"), StandardCopyOption.ATOMIC_MOVE);
            Thread.sleep(200);
        }
    }
}
