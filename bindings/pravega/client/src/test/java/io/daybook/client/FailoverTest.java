package io.daybook.client;

import static io.daybook.client.Calls.content;
import static io.daybook.client.Calls.create;
import static io.daybook.client.Calls.refused;
import static io.daybook.client.Calls.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.daybook.failure.v1.Reason;
import io.daybook.storage.v1.Handle;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FailoverTest {
    @Test
    void appendsAppearOnceThoughTheOnlyGatewayGivenIsKilledAndThenAnotherFrozen(@TempDir Path dir) throws Exception {
        ExecutorService threads = Executors.newCachedThreadPool();
        try (Processes processes = new Processes(dir)) {
            List<Servers.Bookie> bookies = Servers.cluster(processes, Servers.zooKeeper(processes), 3);
            List<String> seeds = List.of("127.0.0.1:" + Processes.port(), " " + bookies.get(0).address, "");
            try (StorageClient client = StorageClient.connect(new ClientOptions(seeds).patience(Duration.ofMinutes(1)))) {
                Handle handle = create(client, "s");
                ConcurrentSkipListMap<Long, String> acknowledged = new ConcurrentSkipListMap<>();
                AtomicBoolean stop = new AtomicBoolean();
                List<Future<?>> writers = new ArrayList<>();
                for (String writer : List.of("a", "b", "c", "d")) {
                    writers.add(threads.submit(() -> {
                        for (int i = 0; !stop.get(); i++) {
                            acknowledged.put(client.append(handle, text(writer + i)), writer + i);
                        }
                        return null;
                    }));
                }
                awaitMore(acknowledged, writers);
                bookies.get(0).kill();
                awaitMore(acknowledged, writers);
                // Once the others have been killed in turn, this one is the gateway in use again.
                bookies.get(0).start();
                for (Servers.Bookie bookie : bookies.subList(1, 3)) {
                    awaitMore(acknowledged, writers);
                    bookie.kill();
                    bookie.start();
                }
                awaitMore(acknowledged, writers);
                bookies.get(0).signal("STOP");
                awaitMore(acknowledged, writers);
                stop.set(true);
                for (Future<?> writer : writers) {
                    writer.get();
                }
                assertEquals(String.join("", acknowledged.values()), content(client, "s"));
            }
        } finally {
            threads.shutdownNow();
        }
    }

    @Test
    void anotherClusterAtTheSameAddressIsAnOutage(@TempDir Path dir) throws Exception {
        try (Processes processes = new Processes(dir)) {
            Servers.Bookie server = Servers.standalone(processes);
            try (StorageClient client = StorageClient.connect(new ClientOptions(List.of(server.address)).patience(Duration.ofSeconds(3)))) {
                create(client, "s");
                server.kill();
                server.start("--dir", dir.resolve("other").toString());
                String message = refused(Reason.REASON_UNAVAILABLE, () -> client.exists("s")).getMessage();
                assertTrue(message.contains(server.address) && message.contains("belongs to cluster"), message);
                refused(Reason.REASON_UNAVAILABLE, () -> create(client, "t"));
                assertEquals("[]", server.ledgerctl("segment", "ls", "--json").strip());
            }
        }
    }

    private static void awaitMore(ConcurrentSkipListMap<Long, String> acknowledged, List<Future<?>> writers) throws Exception {
        int wanted = acknowledged.size() + 50;
        Processes.await("more appends are acknowledged", () -> {
            for (Future<?> writer : writers) {
                if (writer.isDone()) {
                    writer.get();
                }
            }
            return acknowledged.size() >= wanted;
        });
    }
}
