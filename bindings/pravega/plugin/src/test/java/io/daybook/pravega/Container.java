package io.daybook.pravega;

import io.pravega.segmentstore.storage.SegmentHandle;
import io.pravega.segmentstore.storage.chunklayer.AbstractTaskQueueManager;
import io.pravega.segmentstore.storage.chunklayer.ChunkedSegmentStorage;
import io.pravega.segmentstore.storage.chunklayer.GarbageCollector.TaskInfo;
import io.pravega.segmentstore.storage.chunklayer.SnapshotInfo;
import io.pravega.segmentstore.storage.chunklayer.SnapshotInfoStore;
import io.pravega.segmentstore.storage.mocks.InMemoryMetadataStore;
import java.io.ByteArrayInputStream;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicReference;

/** One life of Pravega's own segment layer, journal and garbage collector on the plug-in. What it keeps in tier-1 is in memory. */
final class Container implements AbstractTaskQueueManager<TaskInfo> {
    static final int ID = 3;

    final ChunkedSegmentStorage storage;
    final InMemoryMetadataStore metadata;
    private final DaybookStorageFactory factory;
    private final long epoch;
    private final AtomicReference<SnapshotInfo> snapshot;
    private final Queue<TaskInfo> garbage;

    Container(DaybookStorageFactory factory) {
        this(factory, 1, new InMemoryMetadataStore(factory.getChunkedSegmentStorageConfig(), factory.getExecutor()),
            new AtomicReference<>(), new ConcurrentLinkedQueue<>());
    }

    private Container(DaybookStorageFactory factory, long epoch, InMemoryMetadataStore metadata,
        AtomicReference<SnapshotInfo> snapshot, Queue<TaskInfo> garbage) {
        this.factory = factory;
        this.epoch = epoch;
        this.metadata = metadata;
        this.snapshot = snapshot;
        this.garbage = garbage;
        storage = (ChunkedSegmentStorage) factory.createStorageAdapter(ID, metadata);
        storage.initialize(epoch);
        storage.bootstrap(new SnapshotInfoStore(ID, info -> CompletableFuture.runAsync(() -> snapshot.set(info), Runnable::run),
            () -> CompletableFuture.completedFuture(snapshot.get())), this).join();
        storage.finishBootstrap().join();
    }

    /** The next life, which has the metadata that this one has stored. The system segments come from the journal in Daybook. */
    Container successor() {
        return new Container(factory, epoch + 1, InMemoryMetadataStore.clone(metadata), snapshot, garbage);
    }

    void write(String segment, long offset, byte[] data) {
        storage.write(open(segment), offset, new ByteArrayInputStream(data), data.length, null).join();
    }

    SegmentHandle open(String segment) {
        return storage.openWrite(segment).join();
    }

    /** From its start to its end. */
    byte[] read(String segment) {
        SegmentHandle handle = storage.openRead(segment).join();
        var info = storage.getStreamSegmentInfo(segment, null).join();
        byte[] data = new byte[(int) (info.getLength() - info.getStartOffset())];
        if (data.length > 0) {
            storage.read(handle, info.getStartOffset(), data, 0, data.length, null).join();
        }
        return data;
    }

    void collectGarbage() {
        for (TaskInfo task = garbage.poll(); task != null; task = garbage.poll()) {
            storage.getGarbageCollector().processBatch(List.of(task)).join();
        }
    }

    @Override
    public CompletableFuture<Void> addQueue(String name, Boolean ignoreProcessing) {
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public CompletableFuture<Void> addTask(String queue, TaskInfo task) {
        garbage.add(task);
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public void close() {
        garbage.clear();
    }
}
