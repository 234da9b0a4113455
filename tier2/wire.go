package tier2

import (
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/gateways"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/storageledger"
)

// maxDetailBytes keeps a status within the 8 KiB that gRPC clients allow for trailers.
const maxDetailBytes = 1024

// Only ErrUnavailable has the code that clients retry.
var errorKinds = []struct {
	kind   error
	reason storagev1.Reason
	code   codes.Code
}{
	{ErrNotFound, storagev1.Reason_REASON_NOT_FOUND, codes.NotFound},
	{ErrExists, storagev1.Reason_REASON_EXISTS, codes.AlreadyExists},
	{ErrNotOwner, storagev1.Reason_REASON_NOT_OWNER, codes.FailedPrecondition},
	{ErrBadOffset, storagev1.Reason_REASON_BAD_OFFSET, codes.FailedPrecondition},
	{ErrOutOfRange, storagev1.Reason_REASON_OUT_OF_RANGE, codes.OutOfRange},
	{ErrInvalidArgument, storagev1.Reason_REASON_INVALID_ARGUMENT, codes.InvalidArgument},
	{ErrTooLarge, storagev1.Reason_REASON_TOO_LARGE, codes.InvalidArgument},
	{ErrTooFewBookies, storagev1.Reason_REASON_TOO_FEW_BOOKIES, codes.FailedPrecondition},
	{ErrStorageFull, storagev1.Reason_REASON_STORAGE_FULL, codes.ResourceExhausted},
	{ErrUnavailable, storagev1.Reason_REASON_UNAVAILABLE, codes.Unavailable},
	{ErrOutcomeUnknown, storagev1.Reason_REASON_OUTCOME_UNKNOWN, codes.Aborted},
	{ErrCorrupt, storagev1.Reason_REASON_CORRUPT, codes.DataLoss},
}

func statusOf(err error) error {
	typed, ok := errors.AsType[*Error](err)
	if !ok {
		if _, isStatus := status.FromError(err); isStatus {
			return err
		}
		return status.FromContextError(err).Err()
	}
	sent := *typed
	sent.Detail = strings.ToValidUTF8(sent.Detail[:min(len(sent.Detail), maxDetailBytes)], "")
	for _, k := range errorKinds {
		if errors.Is(sent.Kind, k.kind) {
			s, detailErr := status.New(k.code, sent.Error()).WithDetails(&storagev1.ErrorDetail{
				Reason: k.reason, Segment: sent.Segment, Detail: sent.Detail,
				Length: sent.Length, Offset: sent.Offset, MaybeApplied: sent.MaybeApplied,
			})
			if detailErr == nil {
				return s.Err()
			}
		}
	}
	return status.Error(codes.Internal, sent.Error())
}

// errorOf turns the outcome of a call about segment back into an *Error, if it is one.
func errorOf(segment string, err error) error {
	if errors.Is(err, gateways.ErrUnavailable) {
		return &Error{Kind: ErrUnavailable, Segment: segment, Detail: err.Error()}
	}
	for _, detail := range status.Convert(err).Details() {
		d, _ := detail.(*storagev1.ErrorDetail)
		for _, k := range errorKinds {
			if d.GetReason() == k.reason {
				return &Error{Kind: k.kind, Segment: d.Segment, Detail: d.Detail, Length: d.Length, Offset: d.Offset, MaybeApplied: d.MaybeApplied}
			}
		}
	}
	return err
}

// The modes have the same numbers in Go and on the wire.
func handleMessage(h Handle) *storagev1.Handle {
	return &storagev1.Handle{
		Name: h.Name, Incarnation: h.Incarnation, Epoch: h.Epoch.Number, EpochAutomatic: h.Epoch.Automatic, Mode: storagev1.Mode(h.Mode),
	}
}

func handleOf(m *storagev1.Handle) Handle {
	return Handle{
		Name: m.GetName(), Incarnation: m.GetIncarnation(), Mode: storageledger.Mode(m.GetMode()),
		Epoch: fencing.Epoch{Number: m.GetEpoch(), Automatic: m.GetEpochAutomatic()},
	}
}

func quorumMessage(q fencing.Quorum) *storagev1.Quorum {
	return &storagev1.Quorum{Ensemble: int32(q.Ensemble), Write: int32(q.Write), Ack: int32(q.Ack)}
}

func quorumOf(m *storagev1.Quorum) fencing.Quorum {
	return fencing.Quorum{Ensemble: int(m.GetEnsemble()), Write: int(m.GetWrite()), Ack: int(m.GetAck())}
}

func infoMessage(i Info) *storagev1.SegmentInfo {
	return &storagev1.SegmentInfo{
		Name: i.Name, Incarnation: i.Incarnation, Length: i.Length, StartOffset: i.StartOffset,
		Epoch: i.Epoch.Number, EpochAutomatic: i.Epoch.Automatic, Sealed: i.Sealed,
		Quorum: quorumMessage(i.Quorum), Extents: i.Extents, CreatedUnixMs: i.Created.UnixMilli(),
	}
}

func infoOf(m *storagev1.SegmentInfo) Info {
	return Info{
		Name: m.GetName(), Incarnation: m.GetIncarnation(), Length: m.GetLength(), StartOffset: m.GetStartOffset(),
		Epoch: fencing.Epoch{Number: m.GetEpoch(), Automatic: m.GetEpochAutomatic()}, Sealed: m.GetSealed(),
		Quorum: quorumOf(m.GetQuorum()), Extents: m.GetExtents(), Created: time.UnixMilli(m.GetCreatedUnixMs()),
	}
}

// sendWrite sends one write as frames. handle is nil except on a stream's first.
func sendWrite(stream storagev1.StorageService_WriteClient, handle *storagev1.Handle, header *storagev1.WriteHeader, data ...[]byte) error {
	if header.Length == 0 {
		return stream.Send(&storagev1.WriteRequest{Handle: handle, Header: header})
	}
	for _, piece := range data {
		for frame := range slices.Chunk(piece, rpc.FrameBytes) {
			if err := stream.Send(&storagev1.WriteRequest{Handle: handle, Header: header, Data: frame}); err != nil {
				return err
			}
			handle, header = nil, nil
		}
	}
	return nil
}
