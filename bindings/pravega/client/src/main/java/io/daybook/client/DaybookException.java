package io.daybook.client;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.Status;
import io.daybook.failure.v1.ErrorDetail;
import io.daybook.failure.v1.Reason;
import io.grpc.StatusException;
import io.grpc.protobuf.StatusProto;
import java.io.IOException;
import java.util.Locale;
import java.util.Optional;

/** The failure of a call. Match on {@link #reason()}. */
public final class DaybookException extends IOException {
    private static final long serialVersionUID = 1L;

    private final ErrorDetail detail;

    private DaybookException(ErrorDetail detail, Throwable cause) {
        super(cause);
        this.detail = detail;
    }

    static DaybookException of(Reason reason, String segment, String text, Throwable cause) {
        return new DaybookException(ErrorDetail.newBuilder().setReason(reason).setSegment(segment).setDetail(text).build(), cause);
    }

    /** Returns the typed error that a server has attached to a status. It is empty for a failure of gRPC itself. */
    static Optional<DaybookException> verdict(StatusException failure) {
        Status status = StatusProto.fromThrowable(failure);
        for (Any attached : status == null ? Status.getDefaultInstance().getDetailsList() : status.getDetailsList()) {
            if (attached.is(ErrorDetail.class)) {
                try {
                    return Optional.of(new DaybookException(attached.unpack(ErrorDetail.class), failure));
                } catch (InvalidProtocolBufferException unreadable) {
                    failure.addSuppressed(unreadable);
                }
            }
        }
        return Optional.empty();
    }

    DaybookException withMaybeApplied(boolean maybeApplied) {
        return new DaybookException(detail.toBuilder().setMaybeApplied(maybeApplied).build(), getCause());
    }

    /** The kind of failure. It is UNSPECIFIED for a gRPC status that is not Daybook's. */
    public Reason reason() {
        return detail.getReason();
    }

    /** Whether the call may have taken effect. If it did, it did so whole. */
    public boolean maybeApplied() {
        return detail.getMaybeApplied() || reason() == Reason.REASON_OUTCOME_UNKNOWN;
    }

    /** The segment concerned, and the offset, length or start that explains the failure. */
    public ErrorDetail detail() {
        return detail;
    }

    @Override
    public String getMessage() {
        String kind = reason().name().replace("REASON_", "").replace('_', ' ').toLowerCase(Locale.ROOT);
        return (detail.getSegment().isEmpty() ? "" : "segment \"" + detail.getSegment().replaceAll("\\p{Cc}", "?") + "\": ")
            + kind + (detail.getDetail().isEmpty() ? "" : ": " + detail.getDetail())
            + (maybeApplied() ? " (the call may have taken effect)" : "");
    }
}
