package io.daybook.pravega;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.common.primitives.Bytes;
import io.daybook.client.Processes;
import io.pravega.segmentstore.storage.SegmentRollingPolicy;
import io.pravega.segmentstore.storage.chunklayer.ChunkedSegmentStorageConfig;
import io.pravega.segmentstore.storage.chunklayer.SystemJournal;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** With appends Pravega joins chunks by reading and writing. Without them it calls concat. */
class SegmentLayerTest extends Fixture {
    private final AtomicInteger concats = new AtomicInteger();

    private Container start(boolean appends) throws Exception {
        faults.before = method -> concats.addAndGet(method.equals("Concat") ? 1 : 0);
        return new Container(factory(faults, ChunkedSegmentStorageConfig.DEFAULT_CONFIG.toBuilder().appendEnabled(appends)
            .selfCheckEnabled(true).selfCheckForDataEnabled(true).selfCheckForMetadataEnabled(true).maxJournalUpdatesPerSnapshot(5)
            .storageMetadataRollingPolicy(new SegmentRollingPolicy(100)).minSizeForTruncateRelocationInbytes(50).minPercentForTruncateRelocation(30)
            .garbageCollectionDelay(Duration.ZERO).build(), ""));
    }

    private static void create(Container container, String segment, byte[] data) {
        container.storage.create(segment, new SegmentRollingPolicy(300), null).join();
        container.write(segment, 0, data);
    }

    private static void commit(Container container, String target, long offset, String transaction) {
        container.storage.seal(container.open(transaction), null).join();
        container.storage.concat(container.open(target), offset, transaction, null).join();
    }

    @ParameterizedTest
    @CsvSource({"true, 1", "true, 2", "false, 3", "false, 4"})
    void aRollingSegmentFollowsItsModel(boolean appends, long seed) throws Exception {
        Random random = new Random(seed);
        Container container = start(appends);
        byte[] model = Processes.randomBytes(seed, 10);
        create(container, "stream", model);
        int start = 0;
        for (int step = 0; step < 60; step++) {
            byte[] data = Processes.randomBytes(random.nextLong(), 1 + random.nextInt(random.nextBoolean() ? 40 : 500));
            int choice = random.nextInt(10);
            if (choice < 3) {
                container.write("stream", model.length, data);
                model = Bytes.concat(model, data);
            } else if (choice < 7) {
                create(container, "transaction" + step, data);
                commit(container, "stream", model.length, "transaction" + step);
                model = Bytes.concat(model, data);
            } else if (choice == 7) {
                start += random.nextInt(model.length - start);
                container.storage.truncate(container.open("stream"), start, null).join();
            } else if (choice == 8) {
                container.collectGarbage();
            } else {
                container = container.successor();
            }
            assertArrayEquals(Arrays.copyOfRange(model, start, model.length), container.read("stream"), "at step " + step);
        }
        assertEquals(appends, concats.get() == 0);
        container.storage.delete(container.open("stream"), null).join();
        container.collectGarbage();
        assertEquals(List.of(), segments().stream().filter(name -> !name.startsWith("_system/")).collect(Collectors.toList()));
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void theJournalBringsSystemSegmentsBack(boolean appends) throws Exception {
        Container container = start(appends);
        List<String> segments = List.of(SystemJournal.getChunkStorageSystemSegments(Container.ID));
        byte[] model = {};
        int start = 0;
        for (int life = 0; life < 5; life++) {
            byte[] data = Processes.randomBytes(life, 170);
            for (String segment : segments) {
                container.write(segment, model.length, data);
                container.storage.truncate(container.open(segment), start + 90, null).join();
            }
            model = Bytes.concat(model, data);
            start += 90;
            container.collectGarbage();
            Container zombie = container;
            container = container.successor();
            zombie.write(segments.get(0), model.length, "too late".getBytes(UTF_8));
            for (String segment : segments) {
                assertArrayEquals(Arrays.copyOfRange(model, start, model.length), container.read(segment), segment + " after life " + life);
            }
        }
    }

    @Test
    void journalRecordsAfterManyFailedFilesAreRecovered() throws Exception {
        Container container = new Container(factory(faults, ChunkedSegmentStorageConfig.DEFAULT_CONFIG.toBuilder().appendEnabled(false).build(), ""));
        String segment = SystemJournal.getChunkStorageSystemSegments(Container.ID)[0];
        container.write(segment, 0, "one ".getBytes(UTF_8));
        faults.before = method -> {
            throw new IllegalStateException("refused");
        };
        for (int i = 0; i < 15; i++) {
            assertThrows(CompletionException.class, () -> container.storage.truncate(container.open(segment), 1, null).join());
        }
        faults.before = method -> { };
        container.write(segment, 4, "two".getBytes(UTF_8));
        assertEquals("one two", new String(container.successor().read(segment), UTF_8));
    }

    @Test
    void aTransactionOutlivesAConcatThatPravegaFailsToCommit() throws Exception {
        Container container = start(false);
        create(container, "stream", "before ".getBytes(UTF_8));
        create(container, "transaction", "committed".getBytes(UTF_8));
        Container crashing = container;
        crashing.metadata.setWriteCallback(batch ->
            concats.get() > 0 ? CompletableFuture.failedFuture(new IllegalStateException("crashed")) : CompletableFuture.completedFuture(null));
        assertThrows(CompletionException.class, () -> commit(crashing, "stream", 7, "transaction"));
        assertFalse(segments().stream().anyMatch(name -> name.startsWith("transaction")), "the chunk has moved");

        container = container.successor();
        assertEquals("committed", new String(container.read("transaction"), UTF_8));
        commit(container, "stream", 7, "transaction");
        assertEquals("before committed", new String(container.read("stream"), UTF_8));
        container.storage.truncate(container.open("stream"), 7, null).join();
        container.collectGarbage();
        assertFalse(segments().stream().anyMatch(name -> name.startsWith("stream")), "its host is deleted");
        assertEquals("committed", new String(container.read("stream"), UTF_8));
    }

    @Test
    void pravegaGoesOnInAnotherChunkAfterAWriteOfUnknownOutcome() throws Exception {
        Container container = start(true);
        create(container, "stream", "one ".getBytes(UTF_8));
        List<String> before = segments();
        write(other, before.stream().filter(name -> name.startsWith("stream")).findAny().orElseThrow(), 4, "never acknowledged");
        container.write("stream", 4, "two".getBytes(UTF_8));
        assertEquals("one two", new String(container.read("stream"), UTF_8));
        assertTrue(segments().size() > before.size());
    }
}
