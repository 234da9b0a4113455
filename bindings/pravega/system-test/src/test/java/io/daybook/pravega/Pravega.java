package io.daybook.pravega;

import io.daybook.client.Processes;
import io.pravega.client.ClientConfig;
import java.io.File;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** Pravega's processes, started by their own main classes: a BookKeeper bookie for its tier-1, a controller, and segment stores. */
final class Pravega {
    static final Path PLUGIN = Processes.ROOT.resolve("bindings/pravega/plugin/target/daybook-pravega.jar");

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
            "pravegaservice.container.count=2", "pravegaservice.zk.connect.uri=127.0.0.1:" + zooKeeper,
            "pravegaservice.zk.connect.sessionTimeout.milliseconds=6000", "pravegaservice.service.listener.host.nameOrIp=127.0.0.1",
            "pravegaservice.service.listener.port=" + segmentStore, "pravegaservice.rest.listener.enable=false",
            "pravegaservice.cache.size.max=" + (128 << 20), "pravegaservice.dataLog.impl.name=BOOKKEEPER",
            "bookkeeper.zk.connect.uri=127.0.0.1:" + zooKeeper, "bookkeeper.ledger.path=/bookkeeper/ledgers",
            "bookkeeper.ensemble.size=1", "bookkeeper.write.quorum.size=1", "bookkeeper.ack.quorum.size=1",
            "autoScale.controller.connect.uri=tcp://127.0.0.1:" + controller,
            "writer.flush.threshold.milliseconds=500", "writer.read.timeout.milliseconds.min=100", "storage.garbage.collection.delay.seconds=1", storage));
        return start("io.pravega.segmentstore.server.host.ServiceStarter", "pravega.configurationFile=" + config);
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
