import org.apache.flume.channel.LoadBalancingChannelSelector;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/** What Flume needs to run the flows. Neither class changes which events go where. */
public final class Shims {
    private Shims() {}

    /** Flume 1.11 drops a source that names this selector, but accepts any subclass of it. */
    public static final class Balancing extends LoadBalancingChannelSelector {}

    /** Without its native library, Hadoop forks chmod for every file and folder, slowly enough to trip timers. */
    public static final class Disk extends RawLocalFileSystem {
        @Override
        public void setPermission(Path path, FsPermission permission) {}
    }
}
