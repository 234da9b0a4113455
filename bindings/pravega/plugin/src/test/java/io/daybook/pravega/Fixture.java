package io.daybook.pravega;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.daybook.client.Faults;
import io.daybook.client.Processes;
import io.daybook.client.Servers;
import io.daybook.client.StorageClient;
import io.daybook.storage.v1.SegmentInfo;
import io.pravega.common.Exceptions;
import io.pravega.segmentstore.storage.chunklayer.ChunkHandle;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorage;
import io.pravega.segmentstore.storage.chunklayer.ChunkedSegmentStorageConfig;
import io.pravega.segmentstore.storage.chunklayer.ConcatArgument;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.StringReader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

/** A running Daybook, and two segment stores' chunk storage on a fresh prefix. The calls of the first pass through faults. */
abstract class Fixture {
    static Processes processes;
    static Servers.Bookie server;

    final ScheduledExecutorService executor = Executors.newScheduledThreadPool(8);
    final Faults faults = new Faults();
    final List<StorageClient> clients = new ArrayList<>();
    StorageClient client;
    String prefix;
    ChunkStorage storage;
    ChunkStorage other;

    @BeforeAll
    static void startServer(@TempDir Path dir) throws Exception {
        processes = new Processes(dir);
        server = Servers.standalone(processes, "--bookies", "3");
    }

    @AfterAll
    static void stopServer() {
        processes.close();
    }

    @BeforeEach
    void startAfresh() throws Exception {
        clients.forEach(StorageClient::close);
        faults.before = method -> { };
        prefix = UUID.randomUUID() + "/";
        storage = factory(faults, ChunkedSegmentStorageConfig.DEFAULT_CONFIG, "").createChunkStorage();
        other = factory(new Faults(), ChunkedSegmentStorageConfig.DEFAULT_CONFIG, "").createChunkStorage();
        client = clients.get(clients.size() - 1);
    }

    @AfterEach
    void stopClients() {
        executor.shutdownNow();
        clients.forEach(StorageClient::close);
    }

    static Settings settings(String file) throws IOException {
        Properties properties = new Properties();
        properties.load(new StringReader(file));
        return Settings.builder().rebase(properties).build();
    }

    DaybookStorageFactory factory(Faults through, ChunkedSegmentStorageConfig config, String properties) throws IOException {
        Settings settings = settings("daybook.servers=" + server.address + "\ndaybook.prefix=" + prefix + "\n" + properties);
        clients.add(through.connect(settings.client));
        return new DaybookStorageFactory(new Segments(clients.get(clients.size() - 1), settings), config, executor);
    }

    static InputStream stream(String text) {
        return new ByteArrayInputStream(text.getBytes(UTF_8));
    }

    ChunkHandle put(String chunk, String text) {
        return other.createWithContent(chunk, text.length(), stream(text)).join();
    }

    static void write(ChunkStorage through, String chunk, long offset, String text) {
        through.write(ChunkHandle.writeHandle(chunk), offset, text.length(), stream(text)).join();
    }

    static void delete(ChunkStorage through, String chunk) {
        through.delete(ChunkHandle.writeHandle(chunk)).join();
    }

    static String content(ChunkStorage through, String chunk) {
        byte[] buffer = new byte[1000];
        return new String(buffer, 0, through.read(ChunkHandle.readHandle(chunk), 0, buffer.length, buffer, 0).join(), UTF_8);
    }

    /** Takes each part as NAME:LENGTH. */
    static int concat(ChunkStorage through, String... parts) {
        return through.concat(Stream.of(parts).map(part -> part.split(":"))
            .map(part -> ConcatArgument.builder().name(part[0]).length(Long.parseLong(part[1])).build()).toArray(ConcatArgument[]::new)).join();
    }

    List<String> segments() throws IOException {
        return client.list(prefix, "").getSegmentsList().stream().map(SegmentInfo::getName)
            .map(name -> name.substring(prefix.length())).collect(Collectors.toList());
    }

    static <T extends Throwable> T fails(Class<T> kind, Executable call) {
        return assertInstanceOf(kind, Exceptions.unwrap(assertThrows(Exception.class, call)));
    }
}
