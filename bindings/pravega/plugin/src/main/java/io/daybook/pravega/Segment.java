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
     * Pravega tells its chunk storage of no epoch, and fences segment stores by its own metadata. So all share this one,
     * every write names its offset, and whoever else takes a chunk over fences them all.
     */
    static final long EPOCH = 1;

    static final String FORMAT = "pravega.format";
    static final String FORMAT_VERSION = "1";
    /** The chunk has this length for good. Bytes past it are cut off; with fewer, the segment is a copy that is not complete. */
    static final String FINAL_LENGTH = "pravega.length";
    /** Before a chunk's name: the "OFFSET LENGTH" in this segment to which that chunk has moved, or was going to. */
    static final String GUEST = "pravega.guest:";
    /** On a forwarding record: the chunk that has this one as a guest. */
    static final String HOST = "pravega.host";

    final SegmentInfo info;

    Segment(SegmentInfo info) {
        this.info = info;
    }

    /** A handle is a plain value, and reading through it never disturbs a writer. */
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
