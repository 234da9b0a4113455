package io.daybook.pravega;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import io.daybook.client.DaybookException;
import io.daybook.client.StorageClient;
import io.daybook.failure.v1.Reason;
import io.daybook.storage.v1.AttributeUpdate;
import io.daybook.storage.v1.CreateRequest;
import io.daybook.storage.v1.Handle;
import io.daybook.storage.v1.ListResponse;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorageException;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;

/** Names, finds and creates the segments under one Pravega cluster's prefix. */
final class Segments {
    /**
     * The prefix of forwarding records' names. It cannot clash with a chunk's, because no Pravega scope can have this
     * name.
     */
    private static final String FORWARDS = "#moved/";

    interface Call {
        void run() throws IOException;
    }

    final StorageClient client;
    private final Settings settings;

    Segments(StorageClient client, Settings settings) {
        this.client = client;
        this.settings = settings;
    }

    /** Makes a call, and returns false if it was refused for one of reasons. */
    static boolean unless(Call call, Reason... reasons) throws IOException {
        try {
            call.run();
            return true;
        } catch (DaybookException failure) {
            if (Arrays.asList(reasons).contains(failure.reason())) {
                return false;
            }
            throw failure;
        }
    }

    static AttributeUpdate.Builder set(String key, String value) {
        return AttributeUpdate.newBuilder().setKey(key).setValue(ByteString.copyFromUtf8(value));
    }

    /** Finds the segment that has the chunk's own name. */
    Optional<Segment> own(String chunk) throws IOException {
        return find(chunk, ownName(chunk));
    }

    /** Finds a chunk's forwarding record: an empty segment whose attribute names the host that the chunk was moved into. */
    Optional<Segment> forward(String chunk) throws IOException {
        return find(chunk, forwardName(chunk));
    }

    Handle createOwn(String chunk, Map<String, String> attributes) throws DaybookException {
        return create(chunk, ownName(chunk), attributes);
    }

    Handle createForward(String chunk, String host) throws DaybookException {
        return create(chunk, forwardName(chunk), Map.of(Segment.HOST, host));
    }

    /**
     * Creates and deletes a segment in each pool, to check that the pools, the quorum and the caller's rights allow
     * chunks.
     */
    void probe() throws DaybookException {
        for (String kind : List.of("", "_system/")) {
            client.delete(create(kind, forwardName("probe-" + UUID.randomUUID()), Map.of()));
        }
    }

    long usedBytes() throws DaybookException {
        long total = 0;
        String after = "";
        do {
            ListResponse page = client.list(settings.prefix, after);
            total += page.getSegmentsList().stream().mapToLong(info -> Math.max(0, info.getLength())).sum();
            after = page.getNextAfter();
        } while (!after.isEmpty());
        return total;
    }

    private String ownName(String chunk) {
        if (chunk.startsWith(FORWARDS)) {
            throw new IllegalArgumentException("a chunk's name cannot start with " + FORWARDS + ": " + chunk);
        }
        if (forwardName(chunk).getBytes(UTF_8).length > StorageClient.MAX_NAME_BYTES) {
            throw new IllegalArgumentException("a chunk's name and daybook.prefix take at most "
                + (StorageClient.MAX_NAME_BYTES - FORWARDS.length()) + " bytes together");
        }
        return settings.prefix + chunk;
    }

    private String forwardName(String chunk) {
        return settings.prefix + FORWARDS + chunk;
    }

    private Handle create(String chunk, String name, Map<String, String> attributes) throws DaybookException {
        CreateRequest.Builder request = settings.placement(chunk).setName(name).setEpoch(Segment.EPOCH)
            .putAttributes(Segment.FORMAT, ByteString.copyFromUtf8(Segment.FORMAT_VERSION));
        attributes.forEach((key, value) -> request.putAttributes(key, ByteString.copyFromUtf8(value)));
        return client.create(request.build());
    }

    private Optional<Segment> find(String chunk, String name) throws IOException {
        Segment segment;
        try {
            segment = new Segment(client.info(name));
        } catch (DaybookException failure) {
            if (failure.reason() == Reason.REASON_NOT_FOUND) {
                return Optional.empty();
            }
            throw failure;
        }
        // A missing attribute is accepted: a restore at format 1 can bring a segment back without its attributes.
        String format = segment.attribute(Segment.FORMAT).orElse(Segment.FORMAT_VERSION);
        if (!format.equals(Segment.FORMAT_VERSION)) {
            throw new ChunkStorageException(chunk, "segment " + name + " has " + Segment.FORMAT + " " + format + ", and this plug-in reads "
                + Segment.FORMAT_VERSION + "; upgrade the plug-in, or give Pravega a daybook.prefix of its own");
        }
        return Optional.of(segment);
    }
}
