package io.daybook.pravega;

/** Where a chunk's bytes are. */
final class Location {
    final Segment segment;
    final long offset;
    final long length;
    /** Set if the segment belongs to another chunk, the host into which this chunk was moved. */
    final boolean moved;

    private Location(Segment segment, long offset, long length, boolean moved) {
        this.segment = segment;
        this.offset = offset;
        this.length = length;
        this.moved = moved;
    }

    static Location own(Segment segment) {
        return new Location(segment, 0, segment.chunkLength(), false);
    }

    static String formatRange(long offset, long length) {
        return offset + " " + length;
    }

    static Location guest(Segment host, String range) {
        String[] numbers = range.split(" ");
        return new Location(host, Long.parseLong(numbers[0]), Long.parseLong(numbers[1]), true);
    }

    /** Whether the segment has all of the chunk's bytes. It lacks some while a move or a copy is unfinished. */
    boolean isComplete() {
        return offset + length <= segment.info.getLength();
    }
}
