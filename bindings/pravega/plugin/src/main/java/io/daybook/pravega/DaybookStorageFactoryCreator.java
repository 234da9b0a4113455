package io.daybook.pravega;

import io.daybook.client.DaybookException;
import io.daybook.client.StorageClient;
import io.daybook.failure.v1.Reason;
import io.pravega.segmentstore.storage.ConfigSetup;
import io.pravega.segmentstore.storage.StorageFactory;
import io.pravega.segmentstore.storage.StorageFactoryCreator;
import io.pravega.segmentstore.storage.StorageFactoryInfo;
import io.pravega.segmentstore.storage.StorageLayoutType;
import io.pravega.segmentstore.storage.chunklayer.ChunkedSegmentStorageConfig;
import java.io.UncheckedIOException;
import java.util.concurrent.ScheduledExecutorService;
import org.slf4j.LoggerFactory;

/**
 * The plug-in's entry point. Pravega's service loader finds it, and {@code pravegaservice.storage.impl.name=DAYBOOK}
 * selects it.
 */
public final class DaybookStorageFactoryCreator implements StorageFactoryCreator {
    /** For the service loader. */
    public DaybookStorageFactoryCreator() {
    }

    @Override
    public StorageFactoryInfo[] getStorageFactories() {
        return new StorageFactoryInfo[] {StorageFactoryInfo.builder().name("DAYBOOK").storageLayoutType(StorageLayoutType.CHUNKED_STORAGE).build()};
    }

    /** Connects at once, so that a wrong address or token stops the segment store with its cause. */
    @Override
    public StorageFactory createFactory(StorageFactoryInfo info, ConfigSetup setup, ScheduledExecutorService executor) {
        Settings settings = setup.getConfig(Settings::builder);
        ChunkedSegmentStorageConfig config = setup.getConfig(ChunkedSegmentStorageConfig::builder);
        try {
            Segments segments = new Segments(StorageClient.connect(settings.client), settings);
            probe(segments);
            return new DaybookStorageFactory(segments, config, executor);
        } catch (DaybookException failure) {
            throw new UncheckedIOException("cannot use Daybook with these daybook.* properties: " + failure.getMessage(), failure);
        }
    }

    /**
     * Tries to create a segment, and fails if the settings or the caller's rights are wrong. Any other failure is only
     * logged, because a cluster that is full or short of bookies can still serve reads and deletions.
     */
    private static void probe(Segments segments) throws DaybookException {
        try {
            segments.probe();
        } catch (DaybookException failure) {
            if (failure.reason() == Reason.REASON_PERMISSION_DENIED || failure.reason() == Reason.REASON_INVALID_ARGUMENT) {
                segments.client.close();
                throw failure;
            }
            LoggerFactory.getLogger(DaybookStorageFactoryCreator.class)
                .error("Daybook cannot take chunks now; check daybook.pool, daybook.system.pool and daybook.quorum: {}", failure.getMessage());
        }
    }
}
