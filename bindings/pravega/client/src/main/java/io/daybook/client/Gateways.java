package io.daybook.client;

import io.daybook.failure.v1.Reason;
import io.daybook.gateway.v1.DiscoverRequest;
import io.daybook.gateway.v1.DiscoverResponse;
import io.daybook.gateway.v1.DiscoveryServiceGrpc;
import io.daybook.storage.v1.StorageServiceGrpc;
import io.daybook.storage.v1.StorageServiceGrpc.StorageServiceBlockingV2Stub;
import io.grpc.Channel;
import io.grpc.ClientInterceptor;
import io.grpc.ClientInterceptors;
import io.grpc.ConnectivityState;
import io.grpc.Context;
import io.grpc.Deadline;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusException;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.nio.channels.ClosedChannelException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Finds a cluster's gateways from any one of them, and moves calls to another when one fails. */
final class Gateways implements AutoCloseable {
    private static final Metadata.Key<String> CLUSTER = Metadata.Key.of("daybook-cluster", Metadata.ASCII_STRING_MARSHALLER);
    private static final Set<Status.Code> RETRIED = Set.of(Status.Code.UNAVAILABLE, Status.Code.CANCELLED, Status.Code.DEADLINE_EXCEEDED);
    private static final long DISCOVERY_SECONDS = 3;
    /** The deadline of one attempt. It is longer than any wait inside a working gateway. */
    private static final long ATTEMPT_SECONDS = 60;
    private static final long ROUND_PAUSE_MILLIS = 100;

    /**
     * One attempt at a call, which must be safe to repeat. A long attempt runs progress each time it advances, which
     * restarts the time for which the call is retried.
     */
    interface Attempt<T> {
        T run(StorageServiceBlockingV2Stub stub, Runnable progress) throws StatusException, InterruptedException;
    }

    private final List<String> seeds;
    private final Duration patience;
    private final Credentials credentials;
    private final Connections connections;
    private final List<ClientInterceptor> interceptors;
    /** The known gateways, in the order in which they are tried. The one that answered discovery last comes first. */
    private volatile List<String> addresses;
    /** Sent with every call once it is known, so that a server of another cluster at a reused address refuses the call. */
    private volatile String clusterId;

    private Gateways(ClientOptions options, List<ClientInterceptor> interceptors) throws IOException {
        seeds = options.servers.stream().map(String::strip).filter(seed -> !seed.isEmpty()).collect(Collectors.toList());
        if (seeds.isEmpty()) {
            throw new IOException("no server address was given");
        }
        seeds.forEach(Connections::parse);
        addresses = seeds;
        patience = options.patience;
        credentials = new Credentials(options);
        connections = new Connections(credentials);
        this.interceptors = interceptors;
        try {
            connections.get(seeds.get(0));
        } catch (StatusException unusable) {
            throw new IOException((options.ca == null ? seeds.get(0) : credentials.tlsFiles()) + ": " + describe(unusable), unusable);
        }
    }

    static Gateways connect(ClientOptions options, List<ClientInterceptor> interceptors) throws DaybookException {
        Gateways gateways;
        try {
            gateways = new Gateways(options, interceptors);
        } catch (IOException | IllegalArgumentException invalid) {
            throw DaybookException.of(Reason.REASON_INVALID_ARGUMENT, "", invalid.getMessage(), invalid);
        }
        try {
            return gateways.call("", (stub, progress) -> gateways);
        } catch (DaybookException failure) {
            gateways.close();
            throw failure;
        }
    }

    /** Repeats attempt, on one gateway after another, while it fails as unavailable. */
    <T> T call(String segment, Attempt<T> attempt) throws DaybookException {
        Outage outage = new Outage();
        try {
            while (true) {
                for (String address : addresses) {
                    try {
                        return tryOn(address, outage, attempt);
                    } catch (StatusException failure) {
                        if (!isRetried(failure.getStatus())) {
                            throw DaybookException.verdict(failure)
                                .orElseGet(() -> DaybookException.of(Reason.REASON_UNSPECIFIED, segment, describe(failure), failure));
                        }
                        if (Thread.currentThread().isInterrupted() || Context.current().isCancelled() || connections.isClosed()) {
                            throw stopped(segment, failure);
                        }
                        outage.add(address, failure);
                    }
                }
                if (outage.giveUp.isExpired()) {
                    throw DaybookException.of(Reason.REASON_UNAVAILABLE, segment, "no server can answer: " + outage.causes, null);
                }
                Thread.sleep(ROUND_PAUSE_MILLIS);
            }
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw stopped(segment, interrupted);
        }
    }

    /** gRPC reports a write to a connection that has just closed as UNKNOWN, where it reports other lost connections as UNAVAILABLE. */
    private static boolean isRetried(Status status) {
        return RETRIED.contains(status.getCode()) || status.getCause() instanceof ClosedChannelException;
    }

    static DaybookException stopped(String segment, Exception cause) {
        return DaybookException.of(Reason.REASON_UNAVAILABLE, segment, "the call was interrupted or cancelled, or its client closed", cause);
    }

    private <T> T tryOn(String address, Outage outage, Attempt<T> attempt) throws StatusException, InterruptedException {
        ManagedChannel channel = connections.get(address);
        // Start with a discovery, whose deadline is short. A server that accepts connections but never answers then
        // costs seconds, and not an attempt's whole deadline.
        if (clusterId == null || !outage.causes.isEmpty() || channel.getState(false) != ConnectivityState.READY) {
            learn(address, DiscoveryServiceGrpc.newBlockingV2Stub(withHeaders(channel))
                .withDeadlineAfter(DISCOVERY_SECONDS, TimeUnit.SECONDS).discover(DiscoverRequest.getDefaultInstance()));
        }
        // Cancelling ends a stream that the attempt has left open.
        Context.CancellableContext scope = Context.current().withCancellation();
        Context outer = scope.attach();
        try {
            return attempt.run(StorageServiceGrpc.newBlockingV2Stub(withHeaders(channel)).withDeadlineAfter(ATTEMPT_SECONDS, TimeUnit.SECONDS),
                () -> outage.giveUp = null);
        } finally {
            scope.detachAndCancel(outer, null);
        }
    }

    private Channel withHeaders(Channel channel) {
        Metadata headers = new Metadata();
        if (clusterId != null) {
            headers.put(CLUSTER, clusterId);
        }
        credentials.addTo(headers);
        return ClientInterceptors.intercept(ClientInterceptors.intercept(channel, interceptors), MetadataUtils.newAttachHeadersInterceptor(headers));
    }

    /**
     * Takes the gateways from a discovery. If its list is empty, the server could not read the metadata store, so the
     * known addresses are kept.
     */
    private synchronized void learn(String current, DiscoverResponse found) {
        clusterId = found.getClusterId();
        addresses = Stream.of(List.of(current), seeds, found.getGatewaysCount() == 0 ? addresses : found.getGatewaysList())
            .flatMap(List::stream).distinct().collect(Collectors.toList());
        connections.retain(addresses);
    }

    private static String describe(StatusException failure) {
        return failure.getMessage() + (failure.getCause() == null ? "" : " (" + failure.getCause() + ")");
    }

    @Override
    public void close() {
        connections.close();
    }

    /** The latest failure of one call on each gateway, and when the call gives up. */
    private final class Outage {
        private final Map<String, String> causes = new TreeMap<>();
        private Deadline giveUp;

        void add(String address, StatusException failure) {
            causes.put(address, describe(failure));
            if (giveUp == null) {
                giveUp = Deadline.after(TimeUnit.NANOSECONDS.convert(patience), TimeUnit.NANOSECONDS);
            }
        }
    }
}
