package failure

import (
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	failurev1 "github.com/daybook-storage/daybook/api/proto/daybook/failure/v1"
)

// maxDetailBytes keeps a status within the 8 KiB that gRPC clients allow for trailers.
const maxDetailBytes = 1024

// kinds gives each kind of Error its reason and its gRPC code. Clients retry on the code
// Unavailable, so no kind but ErrUnavailable may have it.
var kinds = []struct {
	kind   error
	reason failurev1.Reason
	code   codes.Code
}{
	{ErrNotFound, failurev1.Reason_REASON_NOT_FOUND, codes.NotFound},
	{ErrExists, failurev1.Reason_REASON_EXISTS, codes.AlreadyExists},
	{ErrNotOwner, failurev1.Reason_REASON_NOT_OWNER, codes.FailedPrecondition},
	{ErrSealed, failurev1.Reason_REASON_SEALED, codes.FailedPrecondition},
	{ErrDisabled, failurev1.Reason_REASON_DISABLED, codes.FailedPrecondition},
	{ErrBadOffset, failurev1.Reason_REASON_BAD_OFFSET, codes.FailedPrecondition},
	{ErrOutOfRange, failurev1.Reason_REASON_OUT_OF_RANGE, codes.OutOfRange},
	{ErrTruncated, failurev1.Reason_REASON_TRUNCATED, codes.OutOfRange},
	{ErrFailedPrecondition, failurev1.Reason_REASON_FAILED_PRECONDITION, codes.FailedPrecondition},
	{ErrInvalidArgument, failurev1.Reason_REASON_INVALID_ARGUMENT, codes.InvalidArgument},
	{ErrTooLarge, failurev1.Reason_REASON_TOO_LARGE, codes.InvalidArgument},
	{ErrTooFewBookies, failurev1.Reason_REASON_TOO_FEW_BOOKIES, codes.FailedPrecondition},
	{ErrStorageFull, failurev1.Reason_REASON_STORAGE_FULL, codes.ResourceExhausted},
	{ErrUnavailable, failurev1.Reason_REASON_UNAVAILABLE, codes.Unavailable},
	{ErrOutcomeUnknown, failurev1.Reason_REASON_OUTCOME_UNKNOWN, codes.Aborted},
	{ErrCorrupt, failurev1.Reason_REASON_CORRUPT, codes.DataLoss},
	{ErrUnauthenticated, failurev1.Reason_REASON_UNAUTHENTICATED, codes.Unauthenticated},
	{ErrPermissionDenied, failurev1.Reason_REASON_PERMISSION_DENIED, codes.PermissionDenied},
}

// Status returns err as the gRPC status that a handler should return. An Error travels in the status's details.
func Status(err error) error {
	typed, ok := errors.AsType[*Error](err)
	if !ok {
		if _, isStatus := status.FromError(err); isStatus {
			return err
		}
		return status.FromContextError(err).Err()
	}
	sent := *typed
	sent.Detail = strings.ToValidUTF8(sent.Detail[:min(len(sent.Detail), maxDetailBytes)], "")
	for _, k := range kinds {
		if errors.Is(sent.Kind, k.kind) {
			s, detailErr := status.New(k.code, sent.Error()).WithDetails(&failurev1.ErrorDetail{
				Reason: k.reason, Segment: sent.Segment, Log: sent.Log, Detail: sent.Detail,
				Offset: sent.Offset, Length: sent.Length, Start: sent.Start, MaybeApplied: sent.MaybeApplied,
			})
			if detailErr == nil {
				return s.Err()
			}
		}
	}
	return status.Error(codes.Internal, sent.Error())
}

// FromStatus undoes Status. It reports false if err carries no Error, as when the
// connection has failed and the server has said nothing.
func FromStatus(err error) (*Error, bool) {
	for _, detail := range status.Convert(err).Details() {
		d, _ := detail.(*failurev1.ErrorDetail)
		for _, k := range kinds {
			if d.GetReason() == k.reason {
				return &Error{
					Kind: k.kind, Segment: d.Segment, Log: d.Log, Detail: d.Detail,
					Offset: d.Offset, Length: d.Length, Start: d.Start, MaybeApplied: d.MaybeApplied,
				}, true
			}
		}
	}
	return nil, false
}
