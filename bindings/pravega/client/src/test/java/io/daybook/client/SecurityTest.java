package io.daybook.client;

import static io.daybook.client.Calls.content;
import static io.daybook.client.Calls.create;
import static io.daybook.client.Calls.refused;
import static io.daybook.client.Calls.text;
import static java.nio.charset.StandardCharsets.UTF_16LE;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.daybook.failure.v1.Reason;
import io.daybook.storage.v1.Handle;
import java.nio.charset.Charset;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SecurityTest {
    @TempDir
    private static Path dir;
    private static Processes processes;
    private static List<String> servers;

    @BeforeAll
    static void start() throws Exception {
        processes = new Processes(dir);
        Secrets.make(processes);
        servers = List.of(Servers.standalone(processes, Secrets.FLAGS.toArray(String[]::new)).address);
    }

    @AfterAll
    static void stop() {
        processes.close();
    }

    private static ClientOptions tls() {
        return new ClientOptions(servers).tls(dir.resolve("ca.pem"));
    }

    @Test
    void aTokenHasItsRightsAndANewOneCountsWithoutARestart() throws Exception {
        Path token = Files.copy(dir.resolve("app.token"), dir.resolve("changing.token"));
        try (StorageClient client = StorageClient.connect(tls().tokenFile(token))) {
            Handle handle = create(client, "app/s");
            client.append(handle, text("secret"));
            assertEquals("secret", content(client, "app/s"));
            assertFalse(refused(Reason.REASON_PERMISSION_DENIED, () -> create(client, "other/s")).maybeApplied());
            Files.copy(dir.resolve("ops.token"), token, StandardCopyOption.REPLACE_EXISTING);
            Processes.await("the new token counts", () -> {
                try {
                    return !client.exists("other/s");
                } catch (DaybookException denied) {
                    assertEquals(Reason.REASON_PERMISSION_DENIED, denied.reason());
                    return false;
                }
            });
        }
    }

    @Test
    void aCertificateNamesItsHolder() throws Exception {
        try (StorageClient client = StorageClient.connect(tls().certificate(dir.resolve("bookie.pem"), dir.resolve("bookie.key")))) {
            assertEquals("anywhere", create(client, "anywhere").getName());
        }
    }

    @Test
    void aTokenFileWorksHoweverItWasSaved() throws Exception {
        for (Charset charset : List.of(UTF_8, UTF_16LE)) {
            Path saved = Files.writeString(dir.resolve("saved.token"), "\ufeff" + Files.readString(dir.resolve("app.token")).strip() + " \r\n", charset);
            try (StorageClient client = StorageClient.connect(tls().tokenFile(saved))) {
                assertFalse(client.exists("app/missing"));
            }
        }
    }

    @Test
    void badCredentialsNameTheirCause() throws Exception {
        Path wrong = Files.writeString(dir.resolve("wrong.token"), "w".repeat(32));
        assertRefused(Reason.REASON_UNAUTHENTICATED, "token", tls());
        assertRefused(Reason.REASON_UNAUTHENTICATED, "token", tls().tokenFile(wrong));
        assertRefused(Reason.REASON_INVALID_ARGUMENT, "only sent over TLS", new ClientOptions(servers).tokenFile(wrong));
        assertRefused(Reason.REASON_INVALID_ARGUMENT, "none.token", tls().tokenFile(dir.resolve("none.token")));
        assertRefused(Reason.REASON_INVALID_ARGUMENT, "one line", tls().tokenFile(dir.resolve("ca.pem")));
        assertRefused(Reason.REASON_INVALID_ARGUMENT, "none.pem", tls().tls(dir.resolve("none.pem")));
        assertRefused(Reason.REASON_INVALID_ARGUMENT, "wrong.token", tls().tls(wrong));
        assertRefused(Reason.REASON_INVALID_ARGUMENT, "wrong.token", tls().certificate(dir.resolve("bookie.pem"), wrong));
        assertRefused(Reason.REASON_INVALID_ARGUMENT, "go together", tls().certificate(dir.resolve("bookie.pem"), null));
        assertRefused(Reason.REASON_UNAVAILABLE, servers.get(0), new ClientOptions(servers).patience(Duration.ZERO));
        try (Processes stranger = new Processes(Files.createDirectory(dir.resolve("stranger")))) {
            Secrets.make(stranger);
            assertRefused(Reason.REASON_UNAVAILABLE, "SSLHandshakeException", tls().tls(stranger.dir.resolve("ca.pem")).patience(Duration.ofSeconds(1)));
        }
    }

    private static void assertRefused(Reason reason, String cause, ClientOptions options) {
        String message = refused(reason, () -> StorageClient.connect(options)).getMessage();
        assertTrue(message.contains(cause) && !message.contains("w".repeat(32)), message);
    }
}
