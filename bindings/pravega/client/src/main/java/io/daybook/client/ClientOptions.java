package io.daybook.client;

import java.nio.file.Path;
import java.time.Duration;
import java.util.List;

/** How to reach a cluster. {@link StorageClient#connect} checks the values, and ignores later changes. */
public final class ClientOptions {
    final List<String> servers;
    Duration patience = Duration.ofSeconds(10);
    Path ca;
    Path certificate;
    Path key;
    Path tokenFile;

    /** Takes the host:port of one or more servers. The client learns the rest from the first that answers. */
    public ClientOptions(List<String> servers) {
        this.servers = List.copyOf(servers);
    }

    /** Sets how long a call is retried while no server can serve it. The default is 10 seconds. */
    public ClientOptions patience(Duration patience) {
        this.patience = patience;
        return this;
    }

    /** Turns TLS on, and trusts the CAs of a PEM file. TLS files are read again after a failed connection. */
    public ClientOptions tls(Path ca) {
        this.ca = ca;
        return this;
    }

    /** Presents a client certificate to servers. Both files are PEM, and the key is unencrypted PKCS #8. */
    public ClientOptions certificate(Path certificate, Path key) {
        this.certificate = certificate;
        this.key = key;
        return this;
    }

    /** Sends the bearer token that a file holds. A change to the file takes effect within two seconds. */
    public ClientOptions tokenFile(Path tokenFile) {
        this.tokenFile = tokenFile;
        return this;
    }
}
