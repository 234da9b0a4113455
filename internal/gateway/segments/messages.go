package segments

import (
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/tier2"
)

// handleMessage and handleOf convert a handle to and from its message. They rely on the modes having the same
// numbers in Go and on the wire.
func handleMessage(h tier2.Handle) *storagev1.Handle {
	return &storagev1.Handle{
		Name: h.Name, Incarnation: h.Incarnation, Epoch: h.Epoch.Number, EpochAutomatic: h.Epoch.Automatic, Mode: storagev1.Mode(h.Mode),
	}
}

func handleOf(m *storagev1.Handle) tier2.Handle {
	epoch := fencing.Epoch{Number: m.GetEpoch(), Automatic: m.GetEpochAutomatic()}
	return tier2.Handle{Name: m.GetName(), Incarnation: m.GetIncarnation(), Epoch: epoch, Mode: tier2.Mode(m.GetMode())}
}

func infoMessage(i tier2.Info) *storagev1.SegmentInfo {
	return &storagev1.SegmentInfo{
		Name:           i.Name,
		Incarnation:    i.Incarnation,
		Length:         i.Length,
		StartOffset:    i.StartOffset,
		Epoch:          i.Epoch.Number,
		EpochAutomatic: i.Epoch.Automatic,
		Sealed:         i.Sealed,
		Quorum:         wire.StorageQuorum(i.Quorum),
		Extents:        i.Extents,
		CreatedUnixMs:  i.Created.UnixMilli(),
		Pool:           i.Pool,
		RetentionBytes: i.RetentionBytes,
		RetentionAgeMs: i.RetentionAge.Milliseconds(),
		Attributes:     i.Attributes,
		RolloverBytes:  i.RolloverBytes,
		RolloverAgeMs:  i.RolloverAge.Milliseconds(),
		Unfinished:     i.Unfinished,
	}
}

// updateOf converts an update from its message. A message without a value means a removal.
func updateOf(m *storagev1.AttributeUpdate) tier2.AttributeUpdate {
	u := tier2.AttributeUpdate{Key: m.Key, Value: m.Value, Remove: m.Value == nil, Expected: m.GetExpectedValue()}
	if _, compares := m.Condition.(*storagev1.AttributeUpdate_ExpectedValue); compares {
		u.If = tier2.IfEqual
	} else if m.GetExpectedAbsent() {
		u.If = tier2.IfAbsent
	}
	return u
}
