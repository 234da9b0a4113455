package io.daybook.client;

import static io.daybook.client.Calls.content;
import static io.daybook.client.Calls.create;
import static io.daybook.client.Calls.refused;
import static io.daybook.client.Calls.text;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.ByteString;
import io.daybook.failure.v1.Reason;
import io.daybook.storage.v1.AttributeUpdate;
import io.daybook.storage.v1.Handle;
import io.grpc.Status;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedChannelException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class StorageClientTest {
    private static Processes processes;
    private static List<String> servers;
    private static StorageClient other;
    private final Faults faults = new Faults();
    private StorageClient client;

    @BeforeAll
    static void start(@TempDir Path dir) throws Exception {
        processes = new Processes(dir);
        servers = List.of(Servers.standalone(processes).address);
        other = StorageClient.connect(new ClientOptions(servers));
    }

    @AfterAll
    static void stop() {
        other.close();
        processes.close();
    }

    @BeforeEach
    void connect() throws Exception {
        client = faults.connect(new ClientOptions(servers));
    }

    @AfterEach
    void close() {
        client.close();
    }

    @Test
    void failuresAreTypedAndCarryTheirNumbers() throws Exception {
        Handle handle = create(client, "typed");
        assertEquals(0, client.append(handle, text("hello")));
        assertEquals("typed", refused(Reason.REASON_EXISTS, () -> create(client, "typed")).detail().getSegment());
        refused(Reason.REASON_NOT_FOUND, () -> client.info("missing"));
        DaybookException badOffset = refused(Reason.REASON_BAD_OFFSET, () -> client.write(handle, 2, text("x")));
        assertEquals(List.of(2L, 5L, false), List.of(badOffset.detail().getOffset(), badOffset.detail().getLength(), badOffset.maybeApplied()));
        refused(Reason.REASON_OUT_OF_RANGE, () -> client.read(handle, 6, ByteBuffer.allocate(1)));
        assertEquals(0, client.read(handle, 5, ByteBuffer.allocate(1)));
        client.truncate(handle, 2);
        assertEquals(2, refused(Reason.REASON_TRUNCATED, () -> client.read(handle, 1, ByteBuffer.allocate(1))).detail().getStart());
        client.seal(handle);
        refused(Reason.REASON_SEALED, () -> client.append(handle, ByteBuffer.allocate(9 << 20)));
        client.unseal(handle);
        client.write(handle, 5, text(""));
        refused(Reason.REASON_TOO_LARGE, () -> client.append(handle, ByteBuffer.allocate(StorageClient.MAX_WRITE_BYTES + 1)));
        assertEquals("llo", content(client, "typed"));
        client.delete(handle);
        assertFalse(refused(Reason.REASON_NOT_FOUND, () -> client.delete(handle)).maybeApplied());
    }

    @Test
    void anOwningOpenFencesAndObservingDoesNot() throws Exception {
        Handle handle = create(client, "owned");
        client.append(handle, text("a"));
        assertEquals("a", content(other, "owned"));
        client.append(handle, text("b"));
        other.openRead("owned", 7);
        refused(Reason.REASON_NOT_OWNER, () -> client.append(handle, text("c")));
        refused(Reason.REASON_NOT_OWNER, () -> client.openWrite("owned", 6));
        assertEquals(2, other.append(other.openWrite("owned", 7), text("d")));
    }

    @Test
    void everyCallTakesEffectOnceThoughItsReplyIsLost() throws Exception {
        AtomicInteger calls = new AtomicInteger();
        faults.before = method -> faults.repliesToLose.set(calls.incrementAndGet() % 3 == 0 ? 0 : 1);
        Handle first = create(client, "lost/target");
        Handle target = client.openWrite("lost/target", StorageClient.NEXT_EPOCH);
        assertEquals(first.getEpoch() + 1, target.getEpoch());
        assertEquals(0, client.append(target, text("ab")));
        client.write(target, 2, text("cd"));
        Handle source = create(client, "lost/source");
        client.append(source, text("ef"));
        client.seal(source);
        client.concat(target, 4, source);
        client.updateAttributes(target, AttributeUpdate.newBuilder().setKey("k").setValue(ByteString.EMPTY).setExpectedAbsent(true).build());
        client.truncate(target, 1);
        assertEquals("bcdef", content(other, "lost/target"));
        assertEquals(1, client.list("lost/", "").getSegmentsCount());
        client.delete(target);
        assertFalse(client.exists("lost/target"));
        assertEquals(3 * 13, calls.get());
    }

    @Test
    void theLargestWriteIsStoredOnceAndABrokenReadGoesOn() throws Exception {
        byte[] data = Processes.randomBytes(1, StorageClient.MAX_WRITE_BYTES);
        Handle handle = create(client, "large");
        faults.repliesToLose.set(1);
        assertEquals(0, client.append(handle, ByteBuffer.wrap(data)));
        assertEquals(data.length, client.info("large").getLength());
        faults.delivered = 1;
        faults.repliesToLose.set(3);
        byte[] read = new byte[data.length];
        assertEquals(data.length, client.read(handle, 0, ByteBuffer.wrap(read)));
        assertEquals(0, faults.repliesToLose.get());
        assertArrayEquals(data, read);
    }

    @Test
    void aStoredWriteIsAcknowledgedThoughATakeoverComesBeforeItsRetry() throws Exception {
        Handle handle = create(client, "raced");
        beforeRetry(() -> other.openWrite("raced", 9));
        assertEquals(0, client.append(handle, text("once")));
        assertEquals("once", content(other, "raced"));
    }

    @Test
    void aWriteOnAConnectionThatHasJustClosedIsRepeatedAndStoredOnce() throws Exception {
        Handle handle = create(client, "closed");
        faults.loss = Status.UNKNOWN.withDescription("channel closed").withCause(new ClosedChannelException());
        faults.repliesToLose.set(1);
        client.append(handle, text("x"));
        assertEquals(0, faults.repliesToLose.get());
        assertEquals("x", content(other, "closed"));
    }

    @Test
    void aWriteThatTheSegmentHasForgottenIsNotRepeated() throws Exception {
        Handle handle = create(client, "forgetful");
        beforeRetry(() -> {
            for (int i = 0; i < 257; i++) {
                try (StorageClient stranger = StorageClient.connect(new ClientOptions(servers))) {
                    stranger.append(handle, text("."));
                }
            }
            return null;
        });
        assertTrue(refused(Reason.REASON_OUTCOME_UNKNOWN, () -> client.append(handle, text("x"))).maybeApplied());
        // This one is a first copy, from a client that knows of no length.
        assertEquals(258, other.append(handle, text("y")));
        assertEquals("x" + ".".repeat(257) + "y", content(other, "forgetful"));
    }

    @Test
    void whatIsNeverAnsweredMayHaveBeenApplied() throws Exception {
        Handle handle = create(client, "unanswered");
        try (StorageClient hasty = faults.connect(new ClientOptions(servers).patience(Duration.ofMillis(500)))) {
            faults.repliesToLose.set(Integer.MAX_VALUE);
            assertTrue(refused(Reason.REASON_UNAVAILABLE, () -> hasty.append(handle, text("x"))).maybeApplied());
            assertTrue(refused(Reason.REASON_UNAVAILABLE, () -> hasty.seal(handle)).maybeApplied());
            assertFalse(refused(Reason.REASON_UNAVAILABLE, () -> hasty.exists("missing")).maybeApplied());
        }
        assertEquals("x", content(other, "unanswered"));
    }

    @Test
    void anInterruptOrACloseEndsACallThatWouldGoOn() throws Exception {
        Handle handle = create(client, "ended");
        try (StorageClient patient = faults.connect(new ClientOptions(servers).patience(Duration.ofDays(1)))) {
            faults.repliesToLose.set(Integer.MAX_VALUE);
            faults.before = method -> Thread.currentThread().interrupt();
            refused(Reason.REASON_UNAVAILABLE, () -> patient.append(handle, text("x")));
            assertTrue(Thread.interrupted());
            refused(Reason.REASON_UNAVAILABLE, () -> patient.seal(handle));
            assertTrue(Thread.interrupted());
            Runnable close = patient::close;
            faults.before = method -> close.run();
            refused(Reason.REASON_UNAVAILABLE, () -> patient.info("ended"));
        }
    }

    @Test
    void badNamesAreRefused() throws Exception {
        create(client, "odd?");
        for (String name : List.of("", "nul\0", "odd\ud800", "é".repeat(513), "x".repeat(7 << 20))) {
            assertTrue(refused(Reason.REASON_INVALID_ARGUMENT, () -> client.info(name)).getMessage().length() < 300);
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"", " ", "127.0.0.1", "127.0.0.1:", ":4181", "127.0.0.1:99999", "grpc://127.0.0.1:4181", "::1", "127.0.0.1:1 127.0.0.1:2"})
    void badAddressesAreRefused(String address) {
        String message = refused(Reason.REASON_INVALID_ARGUMENT, () -> StorageClient.connect(new ClientOptions(List.of(address)))).getMessage();
        assertTrue(message.contains(address.isBlank() ? "no server address" : "write it as host:port"), message);
    }

    /** The next call takes effect and loses its reply, and meanwhile runs before it is sent again. */
    private void beforeRetry(Callable<?> meanwhile) {
        AtomicInteger calls = new AtomicInteger();
        faults.repliesToLose.set(1);
        faults.before = method -> {
            if (calls.incrementAndGet() == 2) {
                meanwhile.call();
            }
        };
    }
}
