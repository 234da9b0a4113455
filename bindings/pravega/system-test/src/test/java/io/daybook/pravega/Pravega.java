package io.daybook.pravega;

import io.daybook.client.Processes;
import io.pravega.client.ClientConfig;
import io.pravega.shared.segment.SegmentToContainerMapper;
import java.io.File;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;

/** Pravega's processes, started by their own main classes: a BookKeeper bookie for its tier-1, a controller, and segment stores. */
final class Pravega {
    static final Path PLUGIN = Processes.ROOT.resolve("bindings/pravega/plugin/target/daybook-pravega.jar");
    private static final int CONTAINERS = 2;

    private final Processes processes;
    private final int zooKeeper;
    private final int controller = Processes.port();
    private final int segmentStore = Processes.port();

    Pravega(Processes processes, int zooKeeper) {
        this.processes = processes;
        this.zooKeeper = zooKeeper;
    }

    ClientConfig clientConfig() {
        return ClientConfig.builder().controllerURI(URI.create("tcp://127.0.0.1:" + controller)).build();
    }

    void startBookKeeperAndController() throws Exception {
        int bookie = Processes.port();
        Processes.Child bookKeeper = start("io.pravega.segmentstore.storage.impl.bookkeeper.BookKeeperServiceRunner",
            "basePort=" + bookie, "bookieCount=1", "zkPort=" + zooKeeper, "zkLedgersPath=/bookkeeper/ledgers");
        start("io.pravega.controller.server.Main", "controller.zk.connect.uri=127.0.0.1:" + zooKeeper, "controller.container.count=2",
            "controller.service.rpc.listener.port=" + controller, "controller.service.rpc.published.port=" + controller,
            "controller.service.rpc.published.host.nameOrIp=127.0.0.1", "controller.service.rest.listener.host.ip=127.0.0.1",
            "controller.service.rest.listener.port=" + Processes.port(), "controller.rebalance.interval.seconds.min=1");
        bookKeeper.awaitPort(bookie);
    }

    /** Nothing but storage, the end of its configuration file, tells it of Daybook. */
    Processes.Child startSegmentStore(String storage) throws Exception {
        Path config = Files.writeString(processes.dir.resolve("config.properties"), String.join("\n",
            "pravegaservice.container.count=" + CONTAINERS, "pravegaservice.zk.connect.uri=127.0.0.1:" + zooKeeper,
            "pravegaservice.zk.connect.sessionTimeout.milliseconds=6000", "pravegaservice.service.listener.host.nameOrIp=127.0.0.1",
            "pravegaservice.service.listener.port=" + segmentStore, "pravegaservice.rest.listener.enable=false",
            "pravegaservice.cache.size.max=" + (128 << 20), "pravegaservice.dataLog.impl.name=BOOKKEEPER",
            "bookkeeper.zk.connect.uri=127.0.0.1:" + zooKeeper, "bookkeeper.ledger.path=/bookkeeper/ledgers",
            "bookkeeper.ensemble.size=1", "bookkeeper.write.quorum.size=1", "bookkeeper.ack.quorum.size=1",
            "autoScale.controller.connect.uri=tcp://127.0.0.1:" + controller,
            "durablelog.checkpoint.commit.count.min=50", "durablelog.checkpoint.commit.threshold.count=50",
            "writer.flush.threshold.milliseconds=500", "writer.read.timeout.milliseconds.min=100", "storage.garbage.collection.delay.seconds=1", storage));
        return start("io.pravega.segmentstore.server.host.ServiceStarter", "pravega.configurationFile=" + config);
    }

    /**
     * A restart fills the cache with the appends that tier-1 still has, flushed or not. This waits until it has none of a segment's,
     * which takes a new checkpoint, and so more operations in the segment's container.
     */
    static void awaitTier1Truncation(Processes.Child segmentStore, String segment, Runnable operation) throws Exception {
        String log = Pattern.quote("Log[" + new SegmentToContainerMapper(CONTAINERS, false).getContainerId(segment) + "]: ");
        long checkpoint = highest(segmentStore, log + "MetadataCheckpointOperation.(\\d+)");
        // The first line is printed before the truncation is durable, and the second after.
        String truncated = log + "Truncate .OperationSequenceNumber = (\\d+), DataFrameAddress = (.*?),(?=(?s:.*?)" + log + "Truncated up to \\2,)";
        Processes.await("tier-1 is truncated past checkpoint " + checkpoint, () -> {
            operation.run();
            return highest(segmentStore, truncated) > checkpoint;
        });
    }

    private static long highest(Processes.Child process, String pattern) {
        return Pattern.compile(pattern).matcher(process.output()).results().mapToLong(match -> Long.parseLong(match.group(1))).max().orElse(0);
    }

    /** The plug-in comes first on the class path, where it would shadow any class that it shared with Pravega. */
    private Processes.Child start(String main, String... properties) throws Exception {
        List<String> args = new ArrayList<>(List.of("-Dlog.level=INFO", "-Djava.io.tmpdir=" + processes.dir));
        List.of(properties).forEach(property -> args.add("-D" + property));
        args.add(main);
        return processes.start(main.split("\\.")[2], Processes.java(PLUGIN + File.pathSeparator + System.getProperty("java.class.path"),
            args.toArray(String[]::new)));
    }
}
