package io.daybook.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.base.Ascii;
import com.google.common.base.Utf8;
import io.daybook.failure.v1.Reason;
import io.daybook.storage.v1.AttributeUpdate;
import io.daybook.storage.v1.ConcatRequest;
import io.daybook.storage.v1.CreateRequest;
import io.daybook.storage.v1.DeleteRequest;
import io.daybook.storage.v1.ExistsRequest;
import io.daybook.storage.v1.Handle;
import io.daybook.storage.v1.InfoRequest;
import io.daybook.storage.v1.ListRequest;
import io.daybook.storage.v1.ListResponse;
import io.daybook.storage.v1.Mode;
import io.daybook.storage.v1.OpenRequest;
import io.daybook.storage.v1.ReadRequest;
import io.daybook.storage.v1.ReadResponse;
import io.daybook.storage.v1.SealRequest;
import io.daybook.storage.v1.SegmentInfo;
import io.daybook.storage.v1.StorageServiceGrpc.StorageServiceBlockingV2Stub;
import io.daybook.storage.v1.TruncateRequest;
import io.daybook.storage.v1.UnsealRequest;
import io.daybook.storage.v1.UpdateAttributesRequest;
import io.grpc.ClientInterceptor;
import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * A client of Daybook's segments. It is safe for concurrent use. When a gateway fails, a call is retried on another,
 * and takes effect only once, within the limits that docs/segments.md gives. Calls block. An interrupt, or the
 * cancellation of the current {@link io.grpc.Context}, fails a call as UNAVAILABLE.
 */
public final class StorageClient implements AutoCloseable {
    /** Passed as the epoch of an open, it takes the epoch after the segment's present one. */
    public static final long NEXT_EPOCH = 0;
    /** The size limit of one write. */
    public static final int MAX_WRITE_BYTES = 64 << 20;
    /** The size limit of a name, in UTF-8. */
    public static final int MAX_NAME_BYTES = 1024;

    /** A call that ends with one of these reasons may still have taken effect in an earlier attempt. */
    private static final Set<Reason> INCONCLUSIVE = Set.of(Reason.REASON_UNSPECIFIED, Reason.REASON_UNAVAILABLE, Reason.REASON_NOT_FOUND,
        Reason.REASON_UNAUTHENTICATED, Reason.REASON_PERMISSION_DENIED);

    private interface Method<RequestT, ResponseT> {
        ResponseT call(StorageServiceBlockingV2Stub stub, RequestT request) throws StatusException;
    }

    private final Gateways gateways;
    private final Writes writes;

    StorageClient(ClientOptions options, List<ClientInterceptor> interceptors) throws DaybookException {
        gateways = Gateways.connect(options, interceptors);
        writes = new Writes(gateways);
    }

    /** Returns a client once a server has answered. It fails if none answers within the options' patience. */
    public static StorageClient connect(ClientOptions options) throws DaybookException {
        return new StorageClient(options, List.of());
    }

    /** Makes an empty segment and returns a write handle. The request needs only a name. */
    public Handle create(CreateRequest request) throws DaybookException {
        return change(request.getName(), StorageServiceBlockingV2Stub::create,
            request.getToken().isEmpty() ? request.toBuilder().setToken(Tokens.next()).build() : request).getHandle();
    }

    /**
     * Takes ownership if epoch is above the segment's, or is {@link #NEXT_EPOCH}: on return the previous owner is fenced.
     * An equal epoch leaves the live writer alone; a lower one is NOT_OWNER.
     */
    public Handle openWrite(String name, long epoch) throws DaybookException {
        return open(name, Mode.MODE_WRITE, epoch);
    }

    /** Takes ownership as {@link #openWrite} does, and returns a read handle. With a lower epoch it reads without ownership. */
    public Handle openRead(String name, long epoch) throws DaybookException {
        return open(name, Mode.MODE_READ, epoch);
    }

    /** Returns a read handle and leaves the owner alone. */
    public Handle observe(String name) throws DaybookException {
        return open(name, Mode.MODE_OBSERVE, 0);
    }

    private Handle open(String name, Mode mode, long epoch) throws DaybookException {
        Handle handle = query(name, StorageServiceBlockingV2Stub::open,
            OpenRequest.newBuilder().setName(name).setMode(mode).setEpoch(epoch).setToken(Tokens.next()).build()).getHandle();
        writes.forgetLength(handle);
        return handle;
    }

    /** Describes a segment, counting every acknowledged byte. It does not disturb the owner. */
    public SegmentInfo info(String name) throws DaybookException {
        return query(name, StorageServiceBlockingV2Stub::info, InfoRequest.newBuilder().setName(name).build()).getInfo();
    }

    /** Tells whether a segment has the name. */
    public boolean exists(String name) throws DaybookException {
        return query(name, StorageServiceBlockingV2Stub::exists, ExistsRequest.newBuilder().setName(name).build()).getExists();
    }

    /** Returns a page of the segments whose names start with prefix. Pass an empty after, and then each page's next_after until that is empty. */
    public ListResponse list(String prefix, String after) throws DaybookException {
        checkText(prefix);
        checkText(after);
        return gateways.call(prefix, (stub, progress) -> stub.list(ListRequest.newBuilder().setPrefix(prefix).setAfter(after).build()));
    }

    /** Adds the remaining bytes of data atomically, and returns where they start once they are durable. The buffer's position stays. */
    public long append(Handle handle, ByteBuffer data) throws DaybookException {
        return write(handle, OptionalLong.empty(), data);
    }

    /** Like {@link #append}, but fails as BAD_OFFSET unless the segment's length is offset. */
    public void write(Handle handle, long offset, ByteBuffer data) throws DaybookException {
        write(handle, OptionalLong.of(offset), data);
    }

    private long write(Handle handle, OptionalLong offset, ByteBuffer data) throws DaybookException {
        checkText(handle.getName());
        if (data.remaining() > MAX_WRITE_BYTES) {
            throw DaybookException.of(Reason.REASON_TOO_LARGE, handle.getName(),
                "a write takes at most " + MAX_WRITE_BYTES + " bytes, not " + data.remaining() + "; split it", null);
        }
        return writes.write(handle, offset, data);
    }

    /** Fills buffer from offset, and returns the number of bytes, which is short only at the segment's end. */
    public int read(Handle handle, long offset, ByteBuffer buffer) throws DaybookException {
        checkText(handle.getName());
        int start = buffer.position();
        return gateways.call(handle.getName(), (stub, progress) -> {
            BlockingClientCall<?, ReadResponse> stream = stub.read(
                ReadRequest.newBuilder().setHandle(handle).setOffset(offset + buffer.position() - start).setLength(buffer.remaining()).build());
            for (ReadResponse frame = stream.read(); frame != null; frame = stream.read()) {
                frame.getData().copyTo(buffer);
                progress.run();
            }
            return buffer.position() - start;
        });
    }

    /** Makes writes fail as SEALED until {@link #unseal}. */
    public void seal(Handle handle) throws DaybookException {
        change(handle.getName(), StorageServiceBlockingV2Stub::seal, SealRequest.newBuilder().setHandle(handle).setToken(Tokens.next()).build());
    }

    /** Allows writes again. */
    public void unseal(Handle handle) throws DaybookException {
        change(handle.getName(), StorageServiceBlockingV2Stub::unseal, UnsealRequest.newBuilder().setHandle(handle).setToken(Tokens.next()).build());
    }

    /** Moves source, which is sealed and not truncated, to the end of target, whose length must be offset. It is atomic, and copies no data. */
    public void concat(Handle target, long offset, Handle source) throws DaybookException {
        checkText(source.getName());
        change(target.getName(), StorageServiceBlockingV2Stub::concat,
            ConcatRequest.newBuilder().setTarget(target).setOffset(offset).setSource(source).setToken(Tokens.next()).build());
    }

    /** Drops the bytes before offset. The remaining bytes keep their offsets. */
    public void truncate(Handle handle, long offset) throws DaybookException {
        change(handle.getName(), StorageServiceBlockingV2Stub::truncate,
            TruncateRequest.newBuilder().setHandle(handle).setOffset(offset).setToken(Tokens.next()).build());
    }

    /** Makes all of updates, or fails as FAILED_PRECONDITION and makes none. */
    public void updateAttributes(Handle handle, AttributeUpdate... updates) throws DaybookException {
        change(handle.getName(), StorageServiceBlockingV2Stub::updateAttributes,
            UpdateAttributesRequest.newBuilder().setHandle(handle).addAllUpdates(List.of(updates)).setToken(Tokens.next()).build());
    }

    /** Removes a segment, sealed or not. */
    public void delete(Handle handle) throws DaybookException {
        try {
            change(handle.getName(), StorageServiceBlockingV2Stub::delete, DeleteRequest.newBuilder().setHandle(handle).build());
        } catch (DaybookException failure) {
            // NOT_FOUND after an attempt of unknown outcome counts as success: that attempt may have deleted it.
            if (failure.reason() != Reason.REASON_NOT_FOUND || !failure.maybeApplied()) {
                throw failure;
            }
        }
    }

    /** Fails the calls in progress. */
    @Override
    public void close() {
        gateways.close();
    }

    private <RequestT, ResponseT> ResponseT query(String name, Method<RequestT, ResponseT> method, RequestT request) throws DaybookException {
        checkText(name);
        return gateways.call(name, (stub, progress) -> method.call(stub, request));
    }

    private <RequestT, ResponseT> ResponseT change(String name, Method<RequestT, ResponseT> method, RequestT request) throws DaybookException {
        AtomicBoolean doubtful = new AtomicBoolean();
        try {
            return query(name, (stub, sent) -> {
                try {
                    return method.call(stub, sent);
                } catch (StatusException failure) {
                    if (DaybookException.verdict(failure).map(DaybookException::maybeApplied).orElse(true)) {
                        doubtful.set(true);
                    }
                    throw failure;
                }
            }, request);
        } catch (DaybookException failure) {
            throw INCONCLUSIVE.contains(failure.reason()) ? failure.withMaybeApplied(doubtful.get()) : failure;
        }
    }

    /**
     * Checks a name's size and encoding. Protobuf would send half a surrogate pair as a question mark, and so name
     * another segment. The server checks the other rules.
     */
    private static void checkText(String name) throws DaybookException {
        if (name.length() > MAX_NAME_BYTES || !UTF_8.newEncoder().canEncode(name) || Utf8.encodedLength(name) > MAX_NAME_BYTES) {
            throw DaybookException.of(Reason.REASON_INVALID_ARGUMENT, Ascii.truncate(name, 100, "..."),
                "a name is well-formed Unicode of up to " + MAX_NAME_BYTES + " bytes in UTF-8", null);
        }
    }
}
