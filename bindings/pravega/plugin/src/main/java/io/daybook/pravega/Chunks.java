package io.daybook.pravega;

import static io.daybook.failure.v1.Reason.REASON_EXISTS;
import static io.daybook.failure.v1.Reason.REASON_FAILED_PRECONDITION;
import static io.daybook.failure.v1.Reason.REASON_NOT_FOUND;
import static io.daybook.failure.v1.Reason.REASON_TOO_LARGE;
import static io.daybook.pravega.Segments.unless;

import com.google.protobuf.ByteString;
import io.daybook.client.StorageClient;
import io.daybook.storage.v1.AttributeUpdate;
import io.daybook.storage.v1.Handle;
import io.pravega.segmentstore.storage.chunklayer.ChunkNotFoundException;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorageException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicReference;

/**
 * Keeps every chunk readable from its creation until its own deletion, wherever its bytes are.
 *
 * <p>A chunk normally lives in the segment of its own name. Daybook's concat removes its source segment, but Pravega
 * still needs the source: it concatenates first and commits its metadata later, and that commit may fail. So a chunk
 * that a concat moves into another (its host) stays readable there, as the host's guest.
 *
 * <p>Before the move, the host gets an attribute with the guest's range, and a forwarding record is created that names
 * the host. A host is deleted only after its guests have been copied back to their own names. The steps are ordered so
 * that nothing is lost if a crash, or a second segment store, comes between any two.
 */
final class Chunks {
    /** The most bytes in one write or copy, which bounds the memory of a call. */
    static final int PIECE_BYTES = 8 << 20;
    /** How many places a read tries. A chunk moves at most twice: into a host, and back. */
    private static final int PLACES = 3;

    final Segments segments;
    private final StorageClient client;

    Chunks(Segments segments) {
        this.segments = segments;
        client = segments.client;
    }

    /** Returns where a chunk's bytes are: in its own segment, or else in its host. */
    Optional<Location> find(String chunk) throws IOException {
        Optional<Location> own = findOwn(chunk);
        if (own.isPresent()) {
            return own;
        }
        Optional<Segment> forward = segments.forward(chunk);
        if (forward.isEmpty()) {
            return Optional.empty();
        }
        Optional<Location> moved = hostOf(forward.get())
            .flatMap(host -> host.attribute(Segment.GUEST + chunk).map(range -> Location.guest(host, range))).filter(Location::isComplete);
        // If the host was deleted meanwhile, the chunk was first copied back to its own name.
        return moved.isPresent() ? moved : findOwn(chunk);
    }

    Location locate(String chunk) throws IOException {
        return find(chunk).orElseThrow(() -> notFound(chunk));
    }

    /** Whether the chunk can never take more bytes, because it was truncated or has been the source of a concat. */
    boolean isFinal(String chunk, Location location) throws IOException {
        return location.moved || location.segment.finalLength().isPresent()
            || location.segment.info.getSealed() && segments.forward(chunk).isPresent();
    }

    /** Fills buffer from offset. The chunk must have that many bytes. If it has left location, the read follows it. */
    void read(String chunk, Location location, long offset, ByteBuffer buffer) throws IOException {
        for (int place = 0; place < PLACES; place++) {
            Location current = place == 0 ? location : locate(chunk);
            ByteBuffer unfilled = buffer.duplicate();
            if (offset + buffer.remaining() > current.length) {
                throw new ChunkStorageException(chunk, "chunk " + chunk + " was cut or replaced during a read");
            }
            if (unless(() -> client.read(current.segment.handle(), current.offset + offset, unfilled), REASON_NOT_FOUND)) {
                if (unfilled.hasRemaining()) {
                    throw new ChunkStorageException(chunk, "segment " + current.segment.info.getName() + " is shorter than it was");
                }
                return;
            }
        }
        throw new ChunkStorageException(chunk, "chunk " + chunk + " keeps changing its place; try again");
    }

    /**
     * Adds the first length bytes of source to target, which must end at offset. It moves them if it can, and otherwise
     * copies them.
     */
    void join(String target, Handle handle, long offset, String source, Location location, long length) throws IOException {
        if (length > 0 && !move(target, handle, offset, source, location, length)) {
            copy(source, location, 0, length, handle, offset);
        }
    }

    /** Moves source into target without copying. It returns false if the bytes have to be copied instead. */
    private boolean move(String target, Handle handle, long offset, String source, Location location, long length) throws IOException {
        if (location.moved || !isMovable(location.segment, length)) {
            return false;
        }
        // Go on only if this call creates both the guest attribute and the forwarding record. If an earlier attempt
        // left either, it may describe another place.
        AttributeUpdate guest = Segments.set(Segment.GUEST + source, Location.formatRange(offset, length)).setExpectedAbsent(true).build();
        AtomicReference<Handle> forward = new AtomicReference<>();
        if (!unless(() -> client.updateAttributes(handle, guest), REASON_FAILED_PRECONDITION, REASON_TOO_LARGE)
            || !unless(() -> forward.set(segments.createForward(source, target)), REASON_EXISTS)) {
            return false;
        }
        // Once sealed, the source gains neither bytes nor guests. If it has been deleted, remove the forwarding record
        // again, which would otherwise make the chunk reappear.
        if (!unless(() -> client.seal(location.segment.handle()), REASON_NOT_FOUND)) {
            unless(() -> client.delete(forward.get()), REASON_NOT_FOUND);
            throw notFound(source);
        }
        if (segments.own(source).filter(sealed -> isMovable(sealed, length)).isEmpty()) {
            return false;
        }
        client.concat(handle, offset, location.segment.handle());
        return true;
    }

    private static boolean isMovable(Segment segment, long length) {
        return segment.info.getLength() == length && segment.finalLength().isEmpty() && segment.guests().isEmpty();
    }

    private void copy(String source, Location location, long from, long to, Handle target, long shift) throws IOException {
        for (long offset = from; offset < to; offset += PIECE_BYTES) {
            ByteBuffer piece = ByteBuffer.allocate((int) Math.min(PIECE_BYTES, to - offset));
            read(source, location, offset, piece);
            client.write(target, shift + offset, piece);
        }
    }

    /** Truncates a chunk to length by hiding the later bytes. They stay in the segment, because they may be a guest's. */
    void cut(String chunk, Location location, long length) throws IOException {
        Segment segment = location.moved ? bringBack(chunk, location) : location.segment;
        AttributeUpdate.Builder update = Segments.set(Segment.FINAL_LENGTH, Long.toString(length));
        // The update is conditional, so that a slow truncation cannot uncover bytes that a later one has hidden.
        if (segment.finalLength().isPresent()) {
            update.setExpectedValue(ByteString.copyFromUtf8(Long.toString(location.length)));
        } else {
            update.setExpectedAbsent(true);
        }
        client.updateAttributes(segment.handle(), update.build());
    }

    /**
     * Copies a guest back to a segment of its own name, or resumes such a copy. Readers use the host until the copy is
     * complete.
     */
    private Segment bringBack(String chunk, Location location) throws IOException {
        unless(() -> segments.createOwn(chunk, Map.of(Segment.FINAL_LENGTH, Long.toString(location.length))), REASON_EXISTS);
        Segment own = segments.own(chunk).orElseThrow(() -> notFound(chunk));
        copy(chunk, location, own.info.getLength(), own.chunkLength(), own.handle(), 0);
        return own;
    }

    void delete(String chunk) throws IOException {
        Optional<Segment> own = segments.own(chunk);
        if (own.isPresent()) {
            releaseGuests(chunk, own.get());
        }
        // Delete the forwarding record before the segment. If a crash left only the record, it could point to a move
        // that never happened.
        Optional<Segment> forward = segments.forward(chunk);
        if (forward.isPresent()) {
            unless(() -> client.delete(forward.get().handle()), REASON_NOT_FOUND);
            Optional<Segment> host = hostOf(forward.get());
            if (host.isPresent()) {
                unless(() -> client.updateAttributes(host.get().handle(), AttributeUpdate.newBuilder().setKey(Segment.GUEST + chunk).build()),
                    REASON_NOT_FOUND);
            }
            own = own.isPresent() ? own : segments.own(chunk);
        } else if (own.isEmpty()) {
            throw notFound(chunk);
        }
        if (own.isPresent()) {
            Handle handle = own.get().handle();
            // If the segment is gone, a concat may have moved the chunk meanwhile and left a forwarding record. Start
            // over.
            if (!unless(() -> client.delete(handle), REASON_NOT_FOUND)) {
                delete(chunk);
            }
        }
    }

    /** Copies each guest of a host back to its own name, so that the host can be deleted. */
    private void releaseGuests(String chunk, Segment host) throws IOException {
        // Seal the host first, so that no further chunk moves in.
        unless(() -> client.seal(host.handle()), REASON_NOT_FOUND);
        for (String guest : segments.own(chunk).map(Segment::guests).orElse(List.of())) {
            Optional<Location> location = find(guest).filter(found -> found.moved && found.segment.handle().equals(host.handle()));
            if (location.isPresent()) {
                release(guest, location.get());
            }
        }
    }

    /**
     * Copies one guest back. Pravega deletes chunks concurrently, so the guest may be deleted at any step. A failure is
     * then ignored, and the copy is removed.
     */
    private void release(String guest, Location location) throws IOException {
        try {
            bringBack(guest, location);
        } catch (IOException failure) {
            if (segments.forward(guest).isPresent()) {
                throw failure;
            }
        }
        if (segments.forward(guest).isEmpty()) {
            Optional<Segment> copy = segments.own(guest).filter(own -> own.finalLength().isPresent());
            if (copy.isPresent()) {
                unless(() -> client.delete(copy.get().handle()), REASON_NOT_FOUND);
            }
        }
    }

    private Optional<Location> findOwn(String chunk) throws IOException {
        return segments.own(chunk).map(Location::own).filter(Location::isComplete);
    }

    private Optional<Segment> hostOf(Segment forward) throws IOException {
        return segments.own(forward.attribute(Segment.HOST).orElseThrow());
    }

    private static ChunkNotFoundException notFound(String chunk) {
        return new ChunkNotFoundException(chunk, "Daybook has no segment for it");
    }
}
