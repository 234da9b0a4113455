package io.daybook.pravega;

import io.pravega.segmentstore.storage.SimpleStorageFactory;
import io.pravega.segmentstore.storage.Storage;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorage;
import io.pravega.segmentstore.storage.chunklayer.ChunkedSegmentStorage;
import io.pravega.segmentstore.storage.chunklayer.ChunkedSegmentStorageConfig;
import io.pravega.segmentstore.storage.metadata.ChunkMetadataStore;
import java.util.concurrent.Executor;
import java.util.concurrent.ScheduledExecutorService;

/**
 * Creates the storage of each container of a segment store. All share one client, which lasts as long as the process,
 * because Pravega never closes a factory.
 */
final class DaybookStorageFactory implements SimpleStorageFactory {
    private final Segments segments;
    private final ChunkedSegmentStorageConfig config;
    private final ScheduledExecutorService executor;

    DaybookStorageFactory(Segments segments, ChunkedSegmentStorageConfig config, ScheduledExecutorService executor) {
        this.segments = segments;
        this.config = config;
        this.executor = executor;
    }

    @Override
    public Storage createStorageAdapter(int containerId, ChunkMetadataStore metadataStore) {
        return new ChunkedSegmentStorage(containerId, createChunkStorage(), metadataStore, executor, config);
    }

    @Override
    public Storage createStorageAdapter() {
        throw new UnsupportedOperationException("Daybook stores chunks, and needs a container's metadata store to make segments of them");
    }

    @Override
    public ChunkStorage createChunkStorage() {
        return new DaybookChunkStorage(new Chunks(segments), config.getMaxSafeStorageSize() < Long.MAX_VALUE, executor);
    }

    @Override
    public Executor getExecutor() {
        return executor;
    }

    @Override
    public ChunkedSegmentStorageConfig getChunkedSegmentStorageConfig() {
        return config;
    }
}
