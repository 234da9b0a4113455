package tier2

import (
	"slices"
	"time"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/storageledger"
)

func errorOf(segment string, err error) error { return failover.Failure(failure.Segment(segment), err) }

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
		Pool: i.Pool, RetentionBytes: i.RetentionBytes, RetentionAgeMs: i.RetentionAge.Milliseconds(), Attributes: i.Attributes,
		RolloverBytes: i.RolloverBytes, RolloverAgeMs: i.RolloverAge.Milliseconds(), Unfinished: i.Unfinished,
	}
}

func infoOf(m *storagev1.SegmentInfo) Info {
	return Info{
		Name: m.GetName(), Incarnation: m.GetIncarnation(), Length: m.GetLength(), StartOffset: m.GetStartOffset(),
		Epoch: fencing.Epoch{Number: m.GetEpoch(), Automatic: m.GetEpochAutomatic()}, Sealed: m.GetSealed(),
		Quorum: quorumOf(m.GetQuorum()), Extents: m.GetExtents(), Created: time.UnixMilli(m.GetCreatedUnixMs()),
		Pool: m.GetPool(), RetentionBytes: m.GetRetentionBytes(), RetentionAge: wire.Duration(m.GetRetentionAgeMs()), Attributes: m.GetAttributes(),
		RolloverBytes: m.GetRolloverBytes(), RolloverAge: wire.Duration(m.GetRolloverAgeMs()), Unfinished: m.GetUnfinished(),
	}
}

func updateMessage(u AttributeUpdate) *storagev1.AttributeUpdate {
	m := &storagev1.AttributeUpdate{Key: u.Key}
	if !u.Remove {
		m.Value = append([]byte{}, u.Value...)
	}
	switch u.If {
	case IfAbsent:
		m.Condition = &storagev1.AttributeUpdate_ExpectedAbsent{ExpectedAbsent: true}
	case IfEqual:
		m.Condition = &storagev1.AttributeUpdate_ExpectedValue{ExpectedValue: u.Expected}
	}
	return m
}

func updateOf(m *storagev1.AttributeUpdate) AttributeUpdate {
	u := AttributeUpdate{Key: m.Key, Value: m.Value, Remove: m.Value == nil, Expected: m.GetExpectedValue()}
	if _, compares := m.Condition.(*storagev1.AttributeUpdate_ExpectedValue); compares {
		u.If = IfEqual
	} else if m.GetExpectedAbsent() {
		u.If = IfAbsent
	}
	return u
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
