package tier1

import (
	"time"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// A message stops taking records at either of these.
const (
	batchBytes   = rpc.FrameBytes
	batchRecords = 4096
)

func handleMessage(h Handle) *logv1.Handle {
	return &logv1.Handle{Name: h.Name, Incarnation: h.Incarnation, Epoch: h.Epoch}
}

func handleOf(m *logv1.Handle) Handle {
	return Handle{Name: m.GetName(), Incarnation: m.GetIncarnation(), Epoch: m.GetEpoch()}
}

func quorumMessage(q fencing.Quorum) *logv1.Quorum {
	return &logv1.Quorum{Ensemble: int32(q.Ensemble), Write: int32(q.Write), Ack: int32(q.Ack)}
}

func quorumOf(m *logv1.Quorum) fencing.Quorum {
	return fencing.Quorum{Ensemble: int(m.GetEnsemble()), Write: int(m.GetWrite()), Ack: int(m.GetAck())}
}

func infoMessage(i Info) *logv1.LogInfo {
	return &logv1.LogInfo{
		Name: i.Name, Incarnation: i.Incarnation, Epoch: i.Epoch, FirstAddress: i.FirstAddress, NextAddress: i.NextAddress,
		Disabled: i.Disabled, Quorum: quorumMessage(i.Quorum), Pool: i.Pool, Ledgers: i.Ledgers, CreatedUnixMs: i.Created.UnixMilli(),
		RolloverBytes: i.RolloverBytes,
	}
}

func infoOf(m *logv1.LogInfo) Info {
	return Info{
		Name: m.GetName(), Incarnation: m.GetIncarnation(), Epoch: m.GetEpoch(), FirstAddress: m.GetFirstAddress(), NextAddress: m.GetNextAddress(),
		Disabled: m.GetDisabled(), Quorum: quorumOf(m.GetQuorum()), Pool: m.GetPool(), Ledgers: m.GetLedgers(), Created: time.UnixMilli(m.GetCreatedUnixMs()),
		RolloverBytes: m.GetRolloverBytes(),
	}
}
