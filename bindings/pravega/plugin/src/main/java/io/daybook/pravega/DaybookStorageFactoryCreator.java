package io.daybook.pravega;

import io.daybook.client.DaybookException;
import io.daybook.client.StorageClient;
import io.pravega.segmentstore.storage.ConfigSetup;
import io.pravega.segmentstore.storage.StorageFactory;
import io.pravega.segmentstore.storage.StorageFactoryCreator;
import io.pravega.segmentstore.storage.StorageFactoryInfo;
import io.pravega.segmentstore.storage.StorageLayoutType;
import io.pravega.segmentstore.storage.chunklayer.ChunkedSegmentStorageConfig;
import java.io.UncheckedIOException;
import java.util.concurrent.ScheduledExecutorService;

/** What Pravega's service loader finds, and {@code pravegaservice.storage.impl.name=DAYBOOK} chooses. */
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
            return new DaybookStorageFactory(StorageClient.connect(settings.client), settings, config, executor);
        } catch (DaybookException failure) {
            throw new UncheckedIOException("cannot use Daybook with these daybook.* properties: " + failure.getMessage(), failure);
        }
    }
}
