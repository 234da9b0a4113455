package io.daybook.client;

import com.google.common.net.HostAndPort;
import io.grpc.ConnectivityState;
import io.grpc.Grpc;
import io.grpc.ManagedChannel;
import io.grpc.Status;
import io.grpc.StatusException;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** A channel to each server that has been called. Safe for concurrent use. */
final class Connections implements AutoCloseable {
    private static final int MAX_MESSAGE_BYTES = 6 << 20;

    private final Credentials credentials;
    private final Map<String, ManagedChannel> channels = new HashMap<>();
    private boolean closed;

    Connections(Credentials credentials) {
        this.credentials = credentials;
    }

    static HostAndPort parse(String address) {
        try {
            HostAndPort parsed = HostAndPort.fromString(address).requireBracketsForIPv6();
            if (parsed.hasPort() && parsed.getHost().matches("[^/\\s]+")) {
                return parsed;
            }
        } catch (IllegalArgumentException malformed) {
            throw new IllegalArgumentException(badAddress(address), malformed);
        }
        throw new IllegalArgumentException(badAddress(address));
    }

    private static String badAddress(String address) {
        return "invalid server address \"" + address + "\": write it as host:port";
    }

    /**
     * Returns the channel to a server. A channel that has failed is replaced, which skips gRPC's growing back-off and
     * reads the TLS files again.
     */
    synchronized ManagedChannel get(String address) throws StatusException {
        if (closed) {
            throw Status.UNAVAILABLE.withDescription("the client is closed").asException();
        }
        ManagedChannel channel = channels.get(address);
        if (channel == null || channel.getState(false) == ConnectivityState.TRANSIENT_FAILURE) {
            ManagedChannel failed = channel;
            channel = open(address);
            channels.put(address, channel);
            if (failed != null) {
                failed.shutdown();
            }
        }
        return channel;
    }

    private ManagedChannel open(String address) throws StatusException {
        try {
            HostAndPort server = parse(address);
            // The pings notice a frozen server within 15 seconds.
            return Grpc.newChannelBuilderForAddress(server.getHost(), server.getPort(), credentials.forNewChannel())
                .keepAliveTime(10, TimeUnit.SECONDS).keepAliveTimeout(5, TimeUnit.SECONDS)
                .maxInboundMessageSize(MAX_MESSAGE_BYTES).disableRetry().build();
        } catch (IOException | RuntimeException unusable) {
            // gRPC reports a file that is not PEM by an unchecked exception of its own.
            throw Status.UNAVAILABLE.withDescription("cannot set up a connection").withCause(unusable).asException();
        }
    }

    /** Keeps the channels to addresses. It closes every other channel, once that channel's calls have ended. */
    synchronized void retain(List<String> addresses) {
        channels.entrySet().removeIf(entry -> {
            boolean gone = !addresses.contains(entry.getKey());
            if (gone) {
                entry.getValue().shutdown();
            }
            return gone;
        });
    }

    synchronized boolean isClosed() {
        return closed;
    }

    @Override
    public synchronized void close() {
        closed = true;
        channels.values().forEach(ManagedChannel::shutdownNow);
    }
}
