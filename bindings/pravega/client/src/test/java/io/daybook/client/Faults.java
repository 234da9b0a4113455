package io.daybook.client;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;

/** Stands between a client and a real server. It leaves discovery alone. */
public final class Faults implements ClientInterceptor {
    /** Runs before each call is sent. What it throws ends the client's operation, as a crash would. */
    public interface Hook {
        void run(String method) throws Exception;
    }

    public volatile Hook before = method -> { };
    /** So many of the next calls take effect, and then break off. */
    public final AtomicInteger repliesToLose = new AtomicInteger();
    /** The messages that such a call still delivers. */
    public volatile int delivered;
    /** What such a call fails with. */
    public volatile Status loss = Status.UNAVAILABLE.withDescription("the reply was lost");

    public StorageClient connect(ClientOptions options) throws DaybookException {
        return new StorageClient(options, List.of(this));
    }

    @Override
    public <RequestT, ResponseT> ClientCall<RequestT, ResponseT> interceptCall(
        MethodDescriptor<RequestT, ResponseT> method, CallOptions options, Channel next) {
        if (method.getBareMethodName().equals("Discover")) {
            return next.newCall(method, options);
        }
        try {
            before.run(method.getBareMethodName());
        } catch (RuntimeException crash) {
            throw crash;
        } catch (Exception unexpected) {
            throw new AssertionError(unexpected);
        }
        ClientCall<RequestT, ResponseT> call = next.newCall(method, options);
        if (repliesToLose.getAndUpdate(left -> Math.max(0, left - 1)) == 0) {
            return call;
        }
        return new SimpleForwardingClientCall<>(call) {
            @Override
            public void start(Listener<ResponseT> listener, Metadata headers) {
                super.start(new SimpleForwardingClientCallListener<>(listener) {
                    private int seen;

                    @Override
                    public void onMessage(ResponseT message) {
                        if (seen++ < delivered) {
                            super.onMessage(message);
                        } else {
                            call.cancel("lost", null);
                        }
                    }

                    @Override
                    public void onClose(Status status, Metadata trailers) {
                        super.onClose(loss, new Metadata());
                    }
                }, headers);
            }
        };
    }
}
