// Package wire holds what the clients of both tiers and the gateways must agree on beyond the
// protos: limits, and how quorums, durations, tokens and writes are put into messages.
// Stored records use the same form of a duration.
package wire

import (
	"cmp"
	"crypto/rand"
	"math"
	"slices"
	"time"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc"
)

const (
	// MaxWriters is how many writers a segment remembers, in order to recognise a write that is sent again.
	// Their receipts must fit in the header of one entry.
	MaxWriters = 256
	// MaxUnanswered is how many writes of one writer a segment remembers, and so how many a writer may have in
	// flight.
	MaxUnanswered = 64
	// MaxBatchRecords is how many records of a log one message may carry.
	MaxBatchRecords = 4096
	// RecordOverhead is what a record of a log counts against a memory budget, beside its own bytes.
	RecordOverhead = 128
)

// Token returns given, or a random token if that is empty. A change stores its token
// in the head, so that a retry can tell whether an earlier attempt took effect.
func Token(given []byte) []byte {
	if len(given) > 0 {
		return given
	}
	token := make([]byte, 12)
	_, _ = rand.Read(token) // never fails
	return token
}

// Milliseconds returns d as messages and records have it. It rounds away from 0, because 0 stands for a
// default.
func Milliseconds(d time.Duration) int64 {
	return d.Milliseconds() + int64(cmp.Compare(d%time.Millisecond, 0))
}

// Duration undoes Milliseconds. A value that would overflow becomes the longest duration.
func Duration(ms int64) time.Duration {
	const longest = math.MaxInt64 / int64(time.Millisecond)
	return time.Duration(max(-longest, min(ms, longest))) * time.Millisecond
}

// QuorumMessage is a quorum as either tier's service has it.
type QuorumMessage interface {
	GetEnsemble() int32
	GetWrite() int32
	GetAck() int32
}

// Quorum returns the quorum in a message, which may be nil.
func Quorum(m QuorumMessage) fencing.Quorum {
	return fencing.Quorum{Ensemble: int(m.GetEnsemble()), Write: int(m.GetWrite()), Ack: int(m.GetAck())}
}

// LogQuorum returns q as the Log service has it.
func LogQuorum(q fencing.Quorum) *logv1.Quorum {
	return &logv1.Quorum{Ensemble: int32(q.Ensemble), Write: int32(q.Write), Ack: int32(q.Ack)}
}

// StorageQuorum returns q as the Storage service has it.
func StorageQuorum(q fencing.Quorum) *storagev1.Quorum {
	return &storagev1.Quorum{Ensemble: int32(q.Ensemble), Write: int32(q.Write), Ack: int32(q.Ack)}
}

// SendWrite cuts one write to a segment into frames and sends them. Only the first frame
// carries the header and the handle. The handle is nil except for a stream's first write.
func SendWrite(stream storagev1.StorageService_WriteClient, handle *storagev1.Handle, header *storagev1.WriteHeader, data ...[]byte) error {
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
