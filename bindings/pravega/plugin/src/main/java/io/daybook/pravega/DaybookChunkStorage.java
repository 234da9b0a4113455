package io.daybook.pravega;

import io.daybook.client.DaybookException;
import io.daybook.client.StorageClient;
import io.daybook.failure.v1.Reason;
import io.daybook.storage.v1.Handle;
import io.pravega.segmentstore.storage.chunklayer.BaseChunkStorage;
import io.pravega.segmentstore.storage.chunklayer.ChunkAlreadyExistsException;
import io.pravega.segmentstore.storage.chunklayer.ChunkHandle;
import io.pravega.segmentstore.storage.chunklayer.ChunkInfo;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorageException;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorageFullException;
import io.pravega.segmentstore.storage.chunklayer.ConcatArgument;
import io.pravega.segmentstore.storage.chunklayer.InvalidOffsetException;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.Executor;

/**
 * Implements Pravega's ChunkStorage on Daybook's segments. Each call looks its chunk up anew. No call opens a segment,
 * so none takes a segment over.
 */
final class DaybookChunkStorage extends BaseChunkStorage {
    private interface Operation<T> {
        T run() throws IOException;
    }

    private final Chunks chunks;
    private final StorageClient client;
    private final JournalFiles journal;
    private final boolean measuresSpace;

    DaybookChunkStorage(Chunks chunks, boolean measuresSpace, Executor executor) {
        super(executor);
        this.chunks = chunks;
        client = chunks.segments.client;
        journal = new JournalFiles(chunks.segments);
        this.measuresSpace = measuresSpace;
    }

    @Override
    public boolean supportsAppend() {
        return true;
    }

    @Override
    public boolean supportsConcat() {
        return true;
    }

    @Override
    public boolean supportsTruncation() {
        return true;
    }

    @Override
    protected ChunkHandle doCreate(String chunk) throws ChunkStorageException {
        return translating(chunk, () -> {
            journal.create(chunk, () -> {
                if (chunks.find(chunk).isPresent()) {
                    throw new ChunkAlreadyExistsException(chunk, "Daybook has it");
                }
                chunks.segments.createOwn(chunk, Map.of());
            });
            return ChunkHandle.writeHandle(chunk);
        });
    }

    @Override
    protected boolean checkExists(String chunk) throws ChunkStorageException {
        return translating(chunk, () -> chunks.find(chunk).isPresent());
    }

    @Override
    protected ChunkInfo doGetInfo(String chunk) throws ChunkStorageException {
        return translating(chunk, () -> ChunkInfo.builder().name(chunk).length(chunks.locate(chunk).length).build());
    }

    @Override
    protected ChunkHandle doOpenRead(String chunk) throws ChunkStorageException {
        return ChunkHandle.readHandle(doGetInfo(chunk).getName());
    }

    /** A read-only chunk gets a read handle, as it does from Pravega's own file system storage. */
    @Override
    protected ChunkHandle doOpenWrite(String chunk) throws ChunkStorageException {
        return translating(chunk, () -> new ChunkHandle(chunk, isReadOnly(chunk, chunks.locate(chunk))));
    }

    @Override
    protected int doRead(ChunkHandle handle, long offset, int length, byte[] buffer, int bufferOffset) throws ChunkStorageException {
        String chunk = handle.getChunkName();
        return translating(chunk, () -> {
            Location location = chunks.locate(chunk);
            // A read at the end must fail: Pravega would repeat a read that returns no bytes for ever.
            if (offset > location.length || offset == location.length && length > 0) {
                throw new IllegalArgumentException("chunk " + chunk + " has " + location.length + " bytes, and none at offset " + offset);
            }
            int count = (int) Math.min(length, location.length - offset);
            chunks.read(chunk, location, offset, ByteBuffer.wrap(buffer, bufferOffset, count));
            return count;
        });
    }

    /**
     * After an InvalidOffsetException, Pravega writes the rest of the same input stream to a new chunk. So this method
     * throws that exception only before it has consumed any input, and a later BAD_OFFSET from the server is a plain
     * failure.
     */
    @Override
    protected int doWrite(ChunkHandle handle, long offset, int length, InputStream data) throws ChunkStorageException {
        String chunk = handle.getChunkName();
        return translating(chunk, () -> {
            Handle segment = writableAt(chunk, offset);
            byte[] piece = new byte[Math.min(length, Chunks.PIECE_BYTES)];
            for (long done = 0; done < length; done += piece.length) {
                int count = (int) Math.min(piece.length, length - done);
                if (data.readNBytes(piece, 0, count) < count) {
                    throw new EOFException("the data ended before " + length + " bytes");
                }
                client.write(segment, offset + done, ByteBuffer.wrap(piece, 0, count));
            }
            return length;
        });
    }

    /**
     * The sources stay readable until they are deleted. If Pravega names fewer bytes than a source has, only those
     * bytes are added.
     */
    @Override
    protected int doConcat(ConcatArgument[] parts) throws ChunkStorageException {
        String target = parts[0].getName();
        return translating(target, () -> {
            Location[] sources = new Location[parts.length];
            for (int i = 1; i < parts.length; i++) {
                sources[i] = chunks.locate(parts[i].getName());
                if (sources[i].length < parts[i].getLength()) {
                    throw new IllegalArgumentException("chunk " + parts[i].getName() + " has " + sources[i].length + " bytes, not " + parts[i].getLength());
                }
            }
            long end = parts[0].getLength();
            Handle segment = writableAt(target, end);
            for (int i = 1; i < parts.length; i++) {
                chunks.join(target, segment, end, parts[i].getName(), sources[i], parts[i].getLength());
                end += parts[i].getLength();
            }
            return (int) Math.min(Integer.MAX_VALUE, end - parts[0].getLength());
        });
    }

    /** Pravega's truncation keeps the first bytes of a chunk, where Daybook's drops them. */
    @Override
    protected boolean doTruncate(ChunkHandle handle, long length) throws ChunkStorageException {
        String chunk = handle.getChunkName();
        return translating(chunk, () -> {
            Location location = chunks.locate(chunk);
            refuseIfReadOnly(chunk, location);
            if (length < location.length) {
                chunks.cut(chunk, location, length);
            }
            return length <= location.length;
        });
    }

    @Override
    protected void doSetReadOnly(ChunkHandle handle, boolean readOnly) throws ChunkStorageException {
        String chunk = handle.getChunkName();
        translating(chunk, () -> {
            Location location = chunks.locate(chunk);
            if (chunks.isFinal(chunk, location)) {
                if (!readOnly) {
                    throw new ChunkStorageException(chunk, "chunk " + chunk + " was truncated or concatenated, and takes no more bytes");
                }
            } else if (readOnly) {
                client.seal(location.segment.handle());
            } else if (location.segment.info.getSealed()) {
                client.unseal(location.segment.handle());
            }
            return null;
        });
    }

    @Override
    protected void doDelete(ChunkHandle handle) throws ChunkStorageException {
        translating(handle.getChunkName(), () -> {
            chunks.delete(handle.getChunkName());
            return null;
        });
    }

    /**
     * Returns 0 unless Pravega has a limit on its storage to enforce. Every container asks once a minute, and a true
     * answer takes a listing of all chunks.
     */
    @Override
    protected long doGetUsedSpace(OperationContext context) throws ChunkStorageException {
        return measuresSpace ? translating("", chunks.segments::usedBytes) : 0;
    }

    private Handle writableAt(String chunk, long offset) throws IOException {
        Location location = chunks.locate(chunk);
        // Pravega continues in a new chunk only if the exception's expected offset is above the offset it gave.
        if (chunks.isFinal(chunk, location)) {
            throw new InvalidOffsetException(chunk, Math.max(location.length, offset + 1), offset, "it was truncated or concatenated, and takes no more bytes");
        }
        refuseIfReadOnly(chunk, location);
        if (offset != location.length) {
            throw new InvalidOffsetException(chunk, location.length, offset, "bytes are added at the end");
        }
        return location.segment.handle();
    }

    private boolean isReadOnly(String chunk, Location location) throws IOException {
        return location.segment.info.getSealed() && !chunks.isFinal(chunk, location);
    }

    private void refuseIfReadOnly(String chunk, Location location) throws IOException {
        if (isReadOnly(chunk, location)) {
            throw new ChunkStorageException(chunk, "chunk " + chunk + " is read-only");
        }
    }

    /**
     * Runs operation, and translates its failure into Pravega's exceptions. A NOT_FOUND from the server does not become
     * a ChunkNotFoundException, because a segment that vanishes during a call may only have moved. Pravega takes that
     * exception for the end of its journal, so only a lookup of the chunk may throw it.
     */
    private static <T> T translating(String chunk, Operation<T> operation) throws ChunkStorageException {
        try {
            return operation.run();
        } catch (ChunkStorageException translated) {
            throw translated;
        } catch (IOException failure) {
            switch (failure instanceof DaybookException ? ((DaybookException) failure).reason() : Reason.REASON_UNSPECIFIED) {
                case REASON_EXISTS:
                    throw new ChunkAlreadyExistsException(chunk, failure.getMessage(), failure);
                case REASON_STORAGE_FULL:
                    throw new ChunkStorageFullException(failure.getMessage(), failure);
                default:
                    throw new ChunkStorageException(chunk, "chunk " + chunk + ": " + failure.getMessage(), failure);
            }
        }
    }
}
