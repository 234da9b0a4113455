package tier2

import (
	"time"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// handleMessage and handleOf convert a handle to and from its message. They rely on the modes having the same
// numbers in Go and on the wire.
func handleMessage(h Handle) *storagev1.Handle {
	return &storagev1.Handle{
		Name: h.Name, Incarnation: h.Incarnation, Epoch: h.Epoch.Number, EpochAutomatic: h.Epoch.Automatic, Mode: storagev1.Mode(h.Mode),
	}
}

func handleOf(m *storagev1.Handle) Handle {
	epoch := fencing.Epoch{Number: m.GetEpoch(), Automatic: m.GetEpochAutomatic()}
	return Handle{Name: m.GetName(), Incarnation: m.GetIncarnation(), Epoch: epoch, Mode: Mode(m.GetMode())}
}

func infoOf(m *storagev1.SegmentInfo) Info {
	return Info{
		Name:           m.GetName(),
		Incarnation:    m.GetIncarnation(),
		Length:         m.GetLength(),
		StartOffset:    m.GetStartOffset(),
		Epoch:          fencing.Epoch{Number: m.GetEpoch(), Automatic: m.GetEpochAutomatic()},
		Sealed:         m.GetSealed(),
		Quorum:         wire.Quorum(m.GetQuorum()),
		Extents:        m.GetExtents(),
		Created:        time.UnixMilli(m.GetCreatedUnixMs()),
		Pool:           m.GetPool(),
		RetentionBytes: m.GetRetentionBytes(),
		RetentionAge:   wire.Duration(m.GetRetentionAgeMs()),
		Attributes:     m.GetAttributes(),
		RolloverBytes:  m.GetRolloverBytes(),
		RolloverAge:    wire.Duration(m.GetRolloverAgeMs()),
		Unfinished:     m.GetUnfinished(),
	}
}

func updateMessage(u AttributeUpdate) *storagev1.AttributeUpdate {
	m := &storagev1.AttributeUpdate{Key: u.Key}
	// A message without a value means a removal, so an empty value must not be nil.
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
