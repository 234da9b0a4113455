package io.daybook.client;

import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** Real servers: the commands that `make build` has built, and the ZooKeeper that `make test-pravega` has fetched. */
public final class Servers {
    private Servers() {
    }

    /** Returns its port. */
    public static int zooKeeper(Processes processes) throws Exception {
        int port = Processes.port();
        Path config = Files.writeString(processes.dir.resolve("zoo.cfg"), String.join("\n", "dataDir=" + processes.dir.resolve("zookeeper"),
            "clientPortAddress=127.0.0.1", "clientPort=" + port, "admin.enableServer=false", "tickTime=250", "maxSessionTimeout=60000", "preAllocSize=1024"));
        processes.start("zookeeper", Processes.java(Processes.ROOT.resolve(".cache/pravega-zookeeper") + "/*",
            "org.apache.zookeeper.server.ZooKeeperServerMain", config.toString())).awaitPort(port);
        Processes.await("ZooKeeper serves", () -> isServing(port));
        return port;
    }

    /** ZooKeeper listens before it serves, and may never answer a connection that it takes meanwhile. */
    private static boolean isServing(int port) {
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
            socket.setSoTimeout(1000);
            socket.getOutputStream().write("srvr".getBytes(StandardCharsets.US_ASCII));
            return new String(socket.getInputStream().readAllBytes(), StandardCharsets.US_ASCII).contains("Mode: ");
        } catch (IOException silent) {
            return false;
        }
    }

    public static Bookie standalone(Processes processes, String... flags) throws Exception {
        return new Bookie(processes, List.of("standalone"), flags).start();
    }

    public static List<Bookie> cluster(Processes processes, int zooKeeper, int size, String... flags) throws Exception {
        List<Bookie> bookies = new ArrayList<>();
        while (bookies.size() < size) {
            bookies.add(new Bookie(processes, List.of("serve", "--metadata", "zk://127.0.0.1:" + zooKeeper + "/daybook"), flags).start());
        }
        return bookies;
    }

    public static final class Bookie {
        public final String address = "127.0.0.1:" + Processes.port();
        public final String http = "127.0.0.1:" + Processes.port();
        private final Processes processes;
        private final List<String> command = new ArrayList<>();
        private Processes.Child child;

        Bookie(Processes processes, List<String> mode, String... flags) throws Exception {
            this.processes = processes;
            command.add(Processes.ROOT.resolve("bin/bookie").toString());
            command.addAll(mode);
            command.addAll(List.of("--dir", Files.createTempDirectory(processes.dir, "bookie").toString(),
                "--listen", address, "--http", http, "--disk-reserve", "64MiB"));
            add(flags);
        }

        /** The server refuses a flag that comes twice, so each replaces the earlier one and its value. */
        private void add(String... flags) {
            for (String flag : flags) {
                int earlier = flag.startsWith("--") ? command.indexOf(flag) : -1;
                if (earlier >= 0) {
                    command.subList(earlier, earlier + 2).clear();
                }
                command.add(flag);
            }
        }

        /** Starts it on the data that it had. A flag overrides an earlier one. */
        public Bookie start(String... flags) throws Exception {
            add(flags);
            child = processes.start("bookie", command).awaitOutput("Daybook is serving on");
            return this;
        }

        public void kill() {
            child.kill();
        }

        public void signal(String name) throws Exception {
            processes.run(List.of("sh", "-c", "kill -" + name + " " + child.pid()));
        }

        public String ledgerctl(String... args) throws Exception {
            List<String> ledgerctl = new ArrayList<>(List.of(Processes.ROOT.resolve("bin/ledgerctl").toString(), "--server", address));
            ledgerctl.addAll(List.of(args));
            return processes.run(ledgerctl);
        }
    }
}
