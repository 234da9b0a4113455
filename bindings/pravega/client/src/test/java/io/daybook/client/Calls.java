package io.daybook.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.daybook.failure.v1.Reason;
import io.daybook.storage.v1.CreateRequest;
import io.daybook.storage.v1.Handle;
import java.nio.ByteBuffer;
import org.junit.jupiter.api.function.Executable;

final class Calls {
    private Calls() {
    }

    static Handle create(StorageClient client, String name) throws DaybookException {
        return client.create(CreateRequest.newBuilder().setName(name).build());
    }

    static ByteBuffer text(String text) {
        return UTF_8.encode(text);
    }

    static String content(StorageClient client, String name) throws DaybookException {
        ByteBuffer buffer = ByteBuffer.allocate(1 << 20);
        client.read(client.observe(name), client.info(name).getStartOffset(), buffer);
        return UTF_8.decode(buffer.flip()).toString();
    }

    static DaybookException refused(Reason reason, Executable call) {
        DaybookException failure = assertThrows(DaybookException.class, call);
        assertEquals(reason, failure.reason(), failure::getMessage);
        return failure;
    }
}
