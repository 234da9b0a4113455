package io.daybook.pravega;

import io.daybook.storage.v1.Handle;
import io.daybook.storage.v1.Mode;
import io.daybook.storage.v1.SegmentInfo;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.Collectors;

/** One of the plug-in's segments, as it was seen at some moment. Its attributes are a stored format. */
final class Segment {
    /**
     * The epoch of every chunk. Pravega passes no epoch to its chunk storage, and fences segment stores by its own
     * metadata. So all segment stores share this epoch, and every write names its offset. Any other client that takes a
     * chunk over fences them all.
     */
    static final long EPOCH = 1;

    static final String FORMAT = "pravega.format";
    static final String FORMAT_VERSION = "1";
    /**
     * The attribute that fixes a chunk's length for good. Bytes past that length are hidden. A segment with fewer bytes
     * is an unfinished copy.
     */
    static final String FINAL_LENGTH = "pravega.length";
    /**
     * The prefix of a host's attributes, which a guest chunk's name follows. The value, "OFFSET LENGTH", is the range
     * of this segment to which the guest has moved, or was about to move.
     */
    static final String GUEST = "pravega.guest:";
    /** The attribute of a forwarding record that names the host, which is the chunk that this chunk was moved into. */
    static final String HOST = "pravega.host";

    final SegmentInfo info;

    Segment(SegmentInfo info) {
        this.info = info;
    }

    /**
     * Builds a write handle without an open, which works because a handle is a plain value. Reading through it never
     * disturbs a writer.
     */
    Handle handle() {
        return Handle.newBuilder().setName(info.getName()).setIncarnation(info.getIncarnation()).setEpoch(EPOCH).setMode(Mode.MODE_WRITE).build();
    }

    Optional<String> attribute(String key) {
        return Optional.ofNullable(info.getAttributesMap().get(key)).map(value -> value.toStringUtf8());
    }

    OptionalLong finalLength() {
        return attribute(FINAL_LENGTH).stream().mapToLong(Long::parseLong).findAny();
    }

    long chunkLength() {
        return finalLength().orElse(info.getLength());
    }

    List<String> guests() {
        return info.getAttributesMap().keySet().stream().filter(key -> key.startsWith(GUEST))
            .map(key -> key.substring(GUEST.length())).collect(Collectors.toList());
    }
}
