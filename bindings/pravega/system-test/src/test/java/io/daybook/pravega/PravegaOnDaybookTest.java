package io.daybook.pravega;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import io.daybook.client.Processes;
import io.daybook.client.Secrets;
import io.daybook.client.Servers;
import io.pravega.client.EventStreamClientFactory;
import io.pravega.client.admin.ReaderGroupManager;
import io.pravega.client.admin.StreamManager;
import io.pravega.client.stream.EventStreamReader;
import io.pravega.client.stream.EventStreamWriter;
import io.pravega.client.stream.EventWriterConfig;
import io.pravega.client.stream.ReaderConfig;
import io.pravega.client.stream.ReaderGroupConfig;
import io.pravega.client.stream.StreamConfiguration;
import io.pravega.client.stream.StreamCut;
import io.pravega.client.stream.Transaction;
import io.pravega.client.stream.TransactionalEventStreamWriter;
import io.pravega.client.stream.impl.UTF8StringSerializer;
import java.io.InputStream;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class PravegaOnDaybookTest {
    private static final String SCOPE = "shop";
    private static final String STREAM = "orders";
    private static final String CHUNKS = "pravega/" + SCOPE + "/" + STREAM + "/";
    private static final int BATCH = 1000;
    private static final int CHUNK_BYTES = 256 << 10;
    /** 1,000 bytes, and Pravega's header. */
    private static final int STORED_EVENT_BYTES = 1008;
    private static final UTF8StringSerializer TEXT = new UTF8StringSerializer();

    private static String event(int number) {
        return Base64.getEncoder().encodeToString(Processes.randomBytes(number, 750));
    }

    private static String sample(String with) throws Exception {
        return Secrets.codeBlocks("docs/pravega.md").stream().filter(block -> block.contains("\n" + with)).findFirst().orElseThrow();
    }

    @Test
    void eventsOutliveAKilledBookieAndAKilledSegmentStore(@TempDir Path dir) throws Exception {
        try (Processes processes = new Processes(dir)) {
            int zooKeeper = Servers.zooKeeper(processes);
            Pravega pravega = new Pravega(processes, zooKeeper);
            pravega.startBookKeeperAndController();
            List<Servers.Bookie> daybook = Servers.cluster(processes, zooKeeper, 3, "--pool", "bulk");
            daybook.addAll(Servers.cluster(processes, zooKeeper, 3, "--pool", "fast"));
            // The first is the segment store's gateway, and holds a copy of every event.
            Servers.Bookie victim = daybook.remove(0);
            Servers.Bookie survivor = daybook.get(0);
            String storage = sample("daybook.system.pool") + "writer.rollover.size.bytes.max=" + CHUNK_BYTES
                + "\ndaybook.servers=" + victim.address + "," + survivor.address;
            Processes.Child segmentStore = pravega.startSegmentStore(storage).awaitOutput("SegmentContainer[1]: Started");

            try (StreamManager streams = StreamManager.create(pravega.clientConfig());
                EventStreamClientFactory clients = EventStreamClientFactory.withScope(SCOPE, pravega.clientConfig())) {
                streams.createScope(SCOPE);
                streams.createStream(SCOPE, STREAM, StreamConfiguration.builder().build());
                write(clients, 0);
                StreamCut cut = streams.fetchStreamInfo(SCOPE, STREAM).join().getTailStreamCut();
                Processes.await("the first events are flushed", () -> storedBytes(survivor) == BATCH * STORED_EVENT_BYTES);
                write(clients, 1);
                victim.kill();
                commit(clients, 2);
                write(clients, 3);
                Processes.await("all events are flushed", () -> storedBytes(survivor) == 4 * BATCH * STORED_EVENT_BYTES);
                streams.truncateStream(SCOPE, STREAM, cut);
                Processes.await("the truncated chunks are deleted", () -> storedBytes(survivor) == 4 * BATCH * STORED_EVENT_BYTES - 3 * CHUNK_BYTES);
                try (TransactionalEventStreamWriter<String> writer = transactional(clients)) {
                    Pravega.awaitTier1Truncation(segmentStore, SCOPE + "/" + STREAM + "/0.#epoch.0", () -> writer.beginTxn().abort());
                }
            }

            segmentStore.kill();
            pravega.startSegmentStore(storage);
            try (ReaderGroupManager groups = ReaderGroupManager.withScope(SCOPE, pravega.clientConfig());
                EventStreamClientFactory clients = EventStreamClientFactory.withScope(SCOPE, pravega.clientConfig())) {
                groups.createReaderGroup("audit", ReaderGroupConfig.builder().stream(SCOPE + "/" + STREAM).disableAutomaticCheckpoints().build());
                double before = bytesRead(daybook);
                try (EventStreamReader<String> reader = clients.createReader("only", "audit", TEXT, ReaderConfig.builder().build())) {
                    for (int number = BATCH; number < 4 * BATCH; number++) {
                        assertEquals(event(number), reader.readNextEvent(60_000).getEvent(), "event " + number);
                    }
                    assertNull(reader.readNextEvent(1000).getEvent());
                }
                assertTrue(bytesRead(daybook) - before >= 3 * BATCH * STORED_EVENT_BYTES, "every event came from Daybook");
            }

            assertTrue(survivor.ledgerctl("segment", "ls").contains(CHUNKS));
            for (JsonObject chunk : list(survivor, "pravega/")) {
                assertEquals(chunk.get("name").getAsString().startsWith("pravega/_system/") ? "fast" : "bulk", chunk.get("pool").getAsString());
            }
        }
    }

    @Test
    void aTokenWithoutRightsStopsTheSegmentStoreWithItsCause(@TempDir Path dir) throws Exception {
        try (Processes processes = new Processes(dir)) {
            Secrets.make(processes);
            Servers.Bookie server = Servers.standalone(processes, Secrets.FLAGS.toArray(String[]::new));
            Processes.Child segmentStore = new Pravega(processes, Servers.zooKeeper(processes)).startSegmentStore(String.join("\n",
                "pravegaservice.dataLog.impl.name=INMEMORY", "pravegaservice.storage.impl.name=DAYBOOK",
                "daybook.servers=" + server.address, "daybook.tls.ca=ca.pem", "daybook.token.file=app.token"));
            segmentStore.awaitOutput("cannot use Daybook with these daybook.* properties: permission denied");
            assertEquals(1, segmentStore.awaitExit());
            assertFalse(segmentStore.output().contains(Files.readString(dir.resolve("app.token")).strip()));
        }
    }

    @Test
    void theJarSharesNoNameWithAnotherLibrary() throws Exception {
        try (JarFile jar = new JarFile(Pravega.PLUGIN.toFile())) {
            assertEquals(List.of("META-INF/services/io.pravega.segmentstore.storage.StorageFactoryCreator"),
                jar.stream().filter(entry -> !entry.isDirectory()).map(JarEntry::getName)
                    .filter(name -> !name.matches("(META-INF/services/)?io.daybook.pravega..*|META-INF/(MANIFEST|LICENSE|NOTICE|license/).*"))
                    .collect(Collectors.toList()));
        }
    }

    private static void write(EventStreamClientFactory clients, int batch) {
        try (EventStreamWriter<String> writer = clients.createEventWriter(STREAM, TEXT, EventWriterConfig.builder().build())) {
            for (int i = 0; i < BATCH; i++) {
                writer.writeEvent("key", event(batch * BATCH + i));
            }
            writer.flush();
        }
    }

    private static TransactionalEventStreamWriter<String> transactional(EventStreamClientFactory clients) {
        return clients.createTransactionalEventWriter(STREAM, TEXT, EventWriterConfig.builder().build());
    }

    private static void commit(EventStreamClientFactory clients, int batch) throws Exception {
        try (TransactionalEventStreamWriter<String> writer = transactional(clients)) {
            Transaction<String> transaction = writer.beginTxn();
            for (int i = 0; i < BATCH; i++) {
                transaction.writeEvent("key", event(batch * BATCH + i));
            }
            transaction.commit();
            Processes.await("the transaction is committed", () -> transaction.checkStatus() == Transaction.Status.COMMITTED);
        }
    }

    private static List<JsonObject> list(Servers.Bookie server, String prefix) throws Exception {
        List<JsonObject> segments = new ArrayList<>();
        JsonParser.parseString(server.ledgerctl("segment", "ls", prefix, "--json")).getAsJsonArray().forEach(one -> segments.add(one.getAsJsonObject()));
        return segments;
    }

    private static long storedBytes(Servers.Bookie server) throws Exception {
        return list(server, CHUNKS).stream().filter(chunk -> !chunk.get("name").getAsString().contains("$attributes"))
            .mapToLong(chunk -> chunk.get("length").getAsLong()).sum();
    }

    private static double bytesRead(List<Servers.Bookie> servers) throws Exception {
        double total = 0;
        for (Servers.Bookie server : servers) {
            try (InputStream page = URI.create("http://" + server.http + "/metrics").toURL().openStream()) {
                total += new String(page.readAllBytes(), StandardCharsets.UTF_8).lines().filter(line -> line.startsWith("daybook_read_bytes_total"))
                    .mapToDouble(line -> Double.parseDouble(line.substring(line.lastIndexOf(' ')))).sum();
            }
        }
        return total;
    }
}
