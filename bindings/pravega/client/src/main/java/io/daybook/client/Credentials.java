package io.daybook.client;

import static java.nio.charset.StandardCharsets.UTF_16;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.base.Supplier;
import com.google.common.base.Suppliers;
import io.grpc.ChannelCredentials;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.logging.Logger;

/** The client's TLS files and token. Error messages never include the files' content. */
final class Credentials {
    private static final Logger LOG = Logger.getLogger(Credentials.class.getName());
    private static final Metadata.Key<String> AUTHORIZATION = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
    private static final int MAX_TOKEN_BYTES = 4096;

    private final Path ca;
    private final Path certificate;
    private final Path key;
    private final Path tokenFile;
    private final Supplier<String> token = Suppliers.memoizeWithExpiration(this::rereadToken, Duration.ofSeconds(1));
    private volatile String lastGoodToken;

    Credentials(ClientOptions options) throws IOException {
        ca = options.ca;
        certificate = options.certificate;
        key = options.key;
        tokenFile = options.tokenFile;
        if (ca == null && (tokenFile != null || certificate != null)) {
            throw new IOException("a token or a certificate is only sent over TLS; name the file of the cluster's CA too");
        }
        if ((certificate == null) != (key == null)) {
            throw new IOException("a certificate and its key go together");
        }
        if (tokenFile != null) {
            lastGoodToken = readToken();
        }
    }

    ChannelCredentials forNewChannel() throws IOException {
        if (ca == null) {
            return InsecureChannelCredentials.create();
        }
        TlsChannelCredentials.Builder tls = TlsChannelCredentials.newBuilder().trustManager(ca.toFile());
        return (certificate == null ? tls : tls.keyManager(certificate.toFile(), key.toFile())).build();
    }

    String tlsFiles() {
        return ca + (certificate == null ? "" : ", " + certificate + ", " + key);
    }

    void addTo(Metadata headers) {
        if (tokenFile != null) {
            headers.put(AUTHORIZATION, "Bearer " + token.get());
        }
    }

    private String rereadToken() {
        try {
            lastGoodToken = readToken();
        } catch (IOException unusable) {
            LOG.warning("keeping the last good token: " + unusable.getMessage());
        }
        return lastGoodToken;
    }

    /** Reads the token. Like the servers, it accepts UTF-8 or UTF-16, a byte order mark and surrounding white space. */
    private String readToken() throws IOException {
        byte[] content;
        try (InputStream file = Files.newInputStream(tokenFile)) {
            content = file.readNBytes(MAX_TOKEN_BYTES + 1);
        } catch (IOException unreadable) {
            throw new IOException("cannot read the token file " + tokenFile + ": " + unreadable, unreadable);
        }
        boolean utf16Mark = content.length > 0 && Byte.toUnsignedInt(content[0]) >= 0xfe;
        String line = new String(content, utf16Mark ? UTF_16 : UTF_8).replaceFirst("^\ufeff", "").strip();
        if (content.length > MAX_TOKEN_BYTES || !line.matches("[ -~]+")) {
            throw new IOException(tokenFile + " must hold one line of up to " + MAX_TOKEN_BYTES + " printable ASCII characters");
        }
        return line;
    }
}
