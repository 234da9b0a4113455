package io.daybook.client;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import com.google.protobuf.ByteString;
import io.daybook.failure.v1.Reason;
import io.daybook.storage.v1.Handle;
import io.daybook.storage.v1.StorageServiceGrpc.StorageServiceBlockingV2Stub;
import io.daybook.storage.v1.WriteHeader;
import io.daybook.storage.v1.WriteRequest;
import io.daybook.storage.v1.WriteResponse;
import io.grpc.Status;
import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;
import java.nio.ByteBuffer;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.BlockingDeque;
import java.util.concurrent.LinkedBlockingDeque;

/** Sends each write under a writer id and a sequence, by which the segment recognises a copy that is sent again. */
final class Writes {
    private static final int FRAME_BYTES = 1 << 20;
    /** Each write in flight needs a writer id of its own. This is half as many as a segment remembers. */
    private static final int CONCURRENT_WRITES = 128;
    private static final int KNOWN_SEGMENTS = 4096;
    /** A server gives these reasons only after it has looked for an earlier copy of the write. */
    private static final Set<Reason> AFTER_DUPLICATE_CHECK = Set.of(Reason.REASON_SEALED, Reason.REASON_NOT_OWNER, Reason.REASON_BAD_OFFSET);

    private final Gateways gateways;
    /** The writer ids that are not in use. The last one used is taken first, so that segments have few to remember. */
    private final BlockingDeque<Writer> idle = new LinkedBlockingDeque<>(CONCURRENT_WRITES);
    /** For each segment, by incarnation, a length that it has reached. Writes send it as their known_length. */
    private final Cache<Long, Long> lengths = CacheBuilder.newBuilder().maximumSize(KNOWN_SEGMENTS).build();

    Writes(Gateways gateways) {
        this.gateways = gateways;
        while (idle.remainingCapacity() > 0) {
            idle.add(new Writer());
        }
    }

    /**
     * Forgets a segment's length when it is opened. A salvage can shorten a segment, and forces its owner to open it
     * again.
     */
    void forgetLength(Handle handle) {
        lengths.invalidate(handle.getIncarnation());
    }

    long write(Handle handle, OptionalLong offset, ByteBuffer data) throws DaybookException {
        Writer writer;
        try {
            // This wait ends, because every write that holds a writer id has a deadline.
            writer = idle.takeFirst();
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw Gateways.stopped(handle.getName(), interrupted);
        }
        boolean answered = false;
        try {
            WriteHeader.Builder header = WriteHeader.newBuilder().setLength(data.remaining()).setWriterId(writer.id).setSequence(++writer.sequence)
                .setKnownLength(lengths.asMap().getOrDefault(handle.getIncarnation(), 0L));
            offset.ifPresent(header::setOffset);
            long start = new Write(handle, header, data).complete();
            answered = true;
            lengths.put(handle.getIncarnation(), start + data.remaining());
            return start;
        } finally {
            // After a failure the writer id is replaced, because a copy of the write may still be on its way under it.
            idle.addFirst(answered ? writer : new Writer());
        }
    }

    private static final class Writer {
        private final ByteString id = Tokens.next();
        private long sequence;
    }

    private final class Write {
        private final Handle handle;
        private final WriteHeader.Builder header;
        private final ByteBuffer data;
        /** Set once an attempt has ended without a clear answer, so that the write may be stored. */
        private boolean doubtful;

        Write(Handle handle, WriteHeader.Builder header, ByteBuffer data) {
            this.handle = handle;
            this.header = header;
            this.data = data;
        }

        long complete() throws DaybookException {
            while (true) {
                try {
                    return gateways.call(handle.getName(), (stub, progress) -> attempt(stub));
                } catch (DaybookException failure) {
                    long length = failure.detail().getLength();
                    if (failure.reason() != Reason.REASON_OUTCOME_UNKNOWN || doubtful || header.getKnownLength() >= length) {
                        throw failure.withMaybeApplied(AFTER_DUPLICATE_CHECK.contains(failure.reason())
                            ? failure.maybeApplied() && doubtful : failure.maybeApplied() || doubtful);
                    }
                    // The segment has forgotten some writers, and cannot rule out an earlier copy. No attempt has
                    // stored one, so it is safe to send the write again with the segment's present length.
                    header.setKnownLength(length);
                }
            }
        }

        private long attempt(StorageServiceBlockingV2Stub stub) throws StatusException, InterruptedException {
            boolean refused = false;
            try {
                return send(stub.write());
            } catch (StatusException failure) {
                // An error from the server that ends the call says itself whether the write may be stored. Only an
                // error that is retried, or a failure of gRPC, has to be remembered.
                refused = DaybookException.verdict(failure)
                    .filter(verdict -> failure.getStatus().getCode() != Status.Code.UNAVAILABLE || !verdict.maybeApplied()).isPresent();
                throw failure;
            } finally {
                doubtful |= !refused;
            }
        }

        private long send(BlockingClientCall<WriteRequest, WriteResponse> stream) throws StatusException, InterruptedException {
            ByteBuffer unsent = data.duplicate();
            WriteRequest.Builder frame = WriteRequest.newBuilder().setHandle(handle).setHeader(header);
            while (stream.write(frame.setData(ByteString.copyFrom(unsent, Math.min(unsent.remaining(), FRAME_BYTES))).build()) && unsent.hasRemaining()) {
                frame.clear();
            }
            stream.halfClose();
            WriteResponse response = stream.read();
            if (response == null) {
                throw Status.UNAVAILABLE.withDescription("the gateway ended the stream without an answer").asException();
            }
            return response.getOffset();
        }
    }
}
