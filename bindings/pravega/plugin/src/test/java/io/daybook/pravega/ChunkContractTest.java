package io.daybook.pravega;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.daybook.client.Faults;
import io.daybook.client.Processes;
import io.daybook.client.Servers;
import io.daybook.storage.v1.Handle;
import io.daybook.storage.v1.SegmentInfo;
import io.pravega.segmentstore.storage.chunklayer.ChunkAlreadyExistsException;
import io.pravega.segmentstore.storage.chunklayer.ChunkHandle;
import io.pravega.segmentstore.storage.chunklayer.ChunkNotFoundException;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorage;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorageException;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorageFullException;
import io.pravega.segmentstore.storage.chunklayer.ChunkedSegmentStorageConfig;
import io.pravega.segmentstore.storage.chunklayer.InvalidOffsetException;
import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;

class ChunkContractTest extends Fixture {
    private static List<Executable> everyCallOn(ChunkStorage through, String chunk) {
        ChunkHandle handle = ChunkHandle.writeHandle(chunk);
        return List.of(() -> through.getInfo(chunk).join(), () -> through.openRead(chunk).join(), () -> through.openWrite(chunk).join(),
            () -> content(through, chunk), () -> write(through, chunk, 0, "x"), () -> through.truncate(handle, 0).join(),
            () -> through.setReadOnly(handle, true).join(), () -> through.setReadOnly(handle, false).join(),
            () -> concat(through, chunk + ":0", "present:1"), () -> concat(through, "present:1", chunk + ":0"), () -> delete(through, chunk));
    }

    @Test
    void aChunkIsThereFromItsCreationToItsDeletion() throws Exception {
        put("present", "p");
        for (int life = 0; life < 2; life++) {
            assertFalse(storage.exists("a/b").join());
            for (Executable call : everyCallOn(storage, "a/b")) {
                assertEquals("a/b", fails(ChunkNotFoundException.class, call).getChunkName());
            }
            assertEquals(ChunkHandle.writeHandle("a/b"), storage.create("a/b").join());
            assertEquals(0, other.getInfo("a/b").join().getLength());
            assertEquals(ChunkHandle.readHandle("a/b"), other.openRead("a/b").join());
            assertEquals(ChunkHandle.writeHandle("a/b"), other.openWrite("a/b").join());
            fails(ChunkAlreadyExistsException.class, () -> put("a/b", "again"));
            write(storage, "a/b", 0, "life " + life);
            assertEquals("life " + life, content(other, "a/b"));
            assertEquals(List.of("a/b", "present"), segments());
            delete(other, "a/b");
        }
    }

    @Test
    void readsTakeAnyRangeInsideTheChunk() {
        byte[] data = Processes.randomBytes(1, 9 * Chunks.PIECE_BYTES + 1);
        ChunkHandle handle = storage.createWithContent("c", data.length, new ByteArrayInputStream(data)).join();
        byte[] buffer = new byte[data.length];
        assertEquals(data.length, other.read(handle, 0, data.length, buffer, 0).join());
        assertArrayEquals(data, buffer);
        byte[] small = new byte[6];
        assertEquals(3, other.read(handle, data.length - 3, 6, small, 2).join());
        assertArrayEquals(Arrays.copyOfRange(data, data.length - 3, data.length + 1), Arrays.copyOfRange(small, 2, 6));
        assertEquals(0, other.read(handle, data.length, 0, small, 0).join());
        fails(IllegalArgumentException.class, () -> other.read(handle, data.length, 1, small, 0).join());
        fails(IllegalArgumentException.class, () -> other.read(handle, data.length + 1, 0, small, 0).join());
    }

    @Test
    void readersLeaveALiveWriterAndItsLedgerAlone() throws Exception {
        storage.create("c").join();
        for (int length = 0; length < 10; length++) {
            write(storage, "c", length, "x");
            other.openRead("c").join();
            other.openWrite("c").join();
            assertEquals("x".repeat(length + 1), content(other, "c"));
        }
        SegmentInfo info = client.info(prefix + "c");
        assertEquals(List.of(1L, 1L), List.of(info.getEpoch(), info.getExtents()));
    }

    @Test
    void aWrongOffsetIsReportedOnlyWhileTheDataIsUnread() throws Exception {
        ChunkHandle handle = put("c", "abc");
        for (int offset : new int[] {0, 2, 4}) {
            InputStream data = stream("de");
            InvalidOffsetException failure = fails(InvalidOffsetException.class, () -> storage.write(handle, offset, 2, data).join());
            assertEquals(List.of(3L, (long) offset, 2), List.of(failure.getExpectedOffset(), failure.getGivenOffset(), data.available()));
        }
        fails(InvalidOffsetException.class, () -> write(storage, "c", 0, ""));
        faults.before = method -> {
            if (method.equals("Write")) {
                write(other, "c", 3, "rival");
            }
        };
        assertEquals(ChunkStorageException.class, fails(ChunkStorageException.class, () -> write(storage, "c", 3, "late")).getClass());
        assertEquals("abcrival", content(other, "c"));
    }

    @Test
    void aWriteTakesExactlyItsLengthFromTheStream() throws Exception {
        ChunkHandle handle = storage.create("c").join();
        InputStream data = stream("abc");
        assertEquals(2, storage.write(handle, 0, 2, data).join());
        assertTrue(fails(ChunkStorageException.class, () -> storage.write(handle, 2, 2, data).join()).getMessage().contains("ended before 2 bytes"));
        assertEquals("ab", content(storage, "c"));
    }

    @Test
    void aReadOnlyChunkChangesOnlyByDeletion() {
        ChunkHandle handle = put("c", "a");
        put("d", "d");
        storage.setReadOnly(handle, true).join();
        assertTrue(other.openWrite("c").join().isReadOnly());
        for (Executable change : List.<Executable>of(() -> write(other, "c", 1, "b"), () -> other.truncate(handle, 0).join(),
            () -> concat(other, "c:1", "d:1"))) {
            assertTrue(fails(ChunkStorageException.class, change).getMessage().contains("read-only"));
        }
        storage.setReadOnly(handle, false).join();
        write(other, "c", 1, "b");
        storage.setReadOnly(handle, true).join();
        assertEquals("ab", content(other, "c"));
        delete(other, "c");
        assertFalse(storage.exists("c").join());
    }

    @Test
    void truncationKeepsTheFirstBytes() {
        ChunkHandle handle = put("c", "abcdef");
        assertFalse(storage.truncate(handle, 7).join());
        assertTrue(storage.truncate(handle, 6).join());
        write(storage, "c", 6, "g");
        for (int length : new int[] {4, 1}) {
            assertTrue(storage.truncate(handle, length).join());
            assertEquals(length, other.getInfo("c").join().getLength());
            assertEquals("abcdef".substring(0, length), content(other, "c"));
        }
        assertEquals(2, fails(InvalidOffsetException.class, () -> write(other, "c", 1, "x")).getExpectedOffset());
        put("t", "t");
        concat(storage, "t:1", "c:1");
        assertEquals("ta", content(other, "t"));
    }

    @Test
    void concatMovesWithoutCopyingAndItsSourcesLastUntilDeleted() throws Exception {
        storage.create("t").join();
        storage.create("empty").join();
        put("a", "aa");
        put("b", "bbb");
        List<String> calls = new ArrayList<>();
        faults.before = calls::add;
        assertEquals(5, concat(storage, "t:0", "a:2", "empty:0", "b:3"));
        assertEquals(List.of("Concat", "Concat"), calls.stream().filter(List.of("Concat", "Read", "Write")::contains).collect(Collectors.toList()));
        write(other, "t", 5, "t");
        assertEquals(List.of("aabbbt", "aa", "bbb"), List.of(content(other, "t"), content(other, "a"), content(other, "b")));
        fails(ChunkAlreadyExistsException.class, () -> put("a", "again"));
        assertEquals(3, fails(InvalidOffsetException.class, () -> write(other, "a", 2, "x")).getExpectedOffset());
        assertEquals(6, fails(InvalidOffsetException.class, () -> concat(other, "t:0", "a:2")).getExpectedOffset());
        List.of("a", "b", "empty").forEach(chunk -> delete(other, chunk));
        assertEquals(List.of("t"), segments());
        assertEquals(List.of(), new Segment(client.info(prefix + "t")).guests());
        assertEquals("aabbbt", content(other, "t"));
    }

    @Test
    void concatTakesOnlyTheBytesThatPravegaKnowsOf() {
        put("t", "t");
        put("s", "ab and a failed write");
        fails(IllegalArgumentException.class, () -> concat(storage, "t:1", "s:100"));
        assertEquals(2, concat(storage, "t:1", "s:2"));
        assertEquals("tab", content(other, "t"));
    }

    @Test
    void aHostThatCanListNoMoreGuestsCopiesThem() throws Exception {
        put("t", "t");
        put("s", "s");
        Handle host = new Segment(client.info(prefix + "t")).handle();
        client.updateAttributes(host, Segments.set("filler", "x".repeat((64 << 10) - 30)).build());
        concat(storage, "t:1", "s:1");
        assertEquals("ts", content(other, "t"));
        assertEquals(List.of("s", "t"), segments());
    }

    @Test
    void whoeverTakesAChunkOverFencesPravega() throws Exception {
        put("c", "a");
        client.openWrite(prefix + "c", 2);
        assertTrue(fails(ChunkStorageException.class, () -> write(storage, "c", 1, "b")).getMessage().contains("not owner"));
        assertEquals("a", content(storage, "c"));
    }

    @Test
    void segmentsOfAnotherFormatAndNamesOutOfBoundsAreRefused() throws Exception {
        put("c", "a");
        client.updateAttributes(new Segment(client.info(prefix + "c")).handle(), Segments.set(Segment.FORMAT, "2").build());
        assertTrue(fails(ChunkStorageException.class, () -> delete(storage, "c")).getMessage().contains("upgrade the plug-in"));
        fails(IllegalArgumentException.class, () -> put("#moved/c", "x"));
        String longest = "n".repeat(1017 - prefix.length());
        fails(IllegalArgumentException.class, () -> put(longest + "n", "x"));
        put(longest, "x");
        delete(storage, longest);
    }

    @Test
    void aSegmentWithoutAttributesIsAChunk() throws Exception {
        put("c", "a");
        client.updateAttributes(new Segment(client.info(prefix + "c")).handle(), Segments.set(Segment.FORMAT, "").clearValue().build());
        assertTrue(client.info(prefix + "c").getAttributesMap().isEmpty());
        assertEquals(1, storage.getInfo("c").join().getLength());
        delete(storage, "c");
    }

    @Test
    void spaceIsMeasuredWhenPravegaHasALimit() throws Exception {
        put("a", "abc");
        put("b", "de");
        assertEquals(0, storage.getUsedSpace().join());
        assertEquals(5, factory(faults, ChunkedSegmentStorageConfig.DEFAULT_CONFIG.toBuilder().maxSafeStorageSize(100).build(), "")
            .createChunkStorage().getUsedSpace().join());
    }

    @Test
    void aFullClusterAndAnOutageAreWhatTheyAre() throws Exception {
        Servers.Bookie lone = Servers.standalone(processes);
        other = factory(new Faults(), ChunkedSegmentStorageConfig.DEFAULT_CONFIG, "daybook.servers=" + lone.address).createChunkStorage();
        put("present", "p");
        lone.kill();
        lone.start("--disk-reserve", "1000TiB");
        fails(ChunkStorageFullException.class, () -> write(other, "present", 1, "x"));
        fails(ChunkStorageFullException.class, () -> put("new", "x"));
        assertEquals("p", content(other, "present"));
        ChunkStorage hasty = factory(faults, ChunkedSegmentStorageConfig.DEFAULT_CONFIG, "daybook.patience.seconds=1\ndaybook.servers=" + lone.address)
            .createChunkStorage();
        lone.kill();
        for (Executable call : List.<Executable>of(() -> hasty.exists("c").join(), () -> hasty.getInfo("c").join(), () -> delete(hasty, "c"))) {
            assertEquals(ChunkStorageException.class, fails(ChunkStorageException.class, call).getClass());
        }
    }
}
