package storageledger

import (
	"time"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// Limits.
const (
	MaxNameBytes  = failure.MaxNameBytes
	MaxWriteBytes = 64 << 20
	// MaxUnanswered is how many writes one Appender has in flight.
	MaxUnanswered = wire.MaxUnanswered
	// MaxAttributeBytes bounds the keys and values of one segment together.
	MaxAttributeBytes = 64 << 10
	// MaxPage is how many segments one List returns.
	MaxPage = catalog.MaxPage
)

// Mode is what a handle is for.
type Mode int

// The modes. Opening for ModeWrite or ModeRead takes ownership.
const (
	ModeWrite Mode = iota + 1
	ModeRead
	ModeObserve
)

// Handle is a plain value: it needs no closing, and is good on any gateway and
// across restarts.
type Handle struct {
	Name string
	// Incarnation tells the segment from earlier and later ones of its name.
	Incarnation uint64
	Epoch       fencing.Epoch
	Mode        Mode
}

// Info describes a segment.
type Info struct {
	Name        string
	Incarnation uint64
	// Length counts every acknowledged byte. In a listing it is -1 if the segment's
	// open ledger cannot be recovered; Info then fails with the cause. If its head
	// cannot be read, a listing has only Name and Incarnation besides.
	Length      int64
	StartOffset int64
	Epoch       fencing.Epoch
	Sealed      bool
	Quorum      fencing.Quorum
	// Extents counts the stretches of ledgers that make up the segment.
	Extents        int64
	Pool           string
	RetentionBytes int64
	RetentionAge   time.Duration
	// These two are 0 where the segment takes the default.
	RolloverBytes int64
	RolloverAge   time.Duration
	Attributes    map[string][]byte
	// Unfinished says that it has UnfinishedAttribute, also in a listing.
	Unfinished bool
	Created    time.Time
}

// CreateOptions describe a new segment. The zero value takes every default.
type CreateOptions struct {
	// Epoch is the creator's own. Without one it gets the automatic epoch 1.
	Epoch int64
	// Quorum defaults to the cluster's.
	Quorum fencing.Quorum
	// A write starts a new ledger once the last has RolloverBytes (by default
	// 256 MiB) or is RolloverAge old (by default an hour).
	RolloverBytes int64
	RolloverAge   time.Duration
	// Pool is where its bookies are chosen from. It defaults to the gateway's.
	Pool string
	// The cluster truncates what lies more than RetentionBytes from the end, or is
	// older than RetentionAge, a ledger at a time. Zero keeps everything.
	RetentionBytes int64
	RetentionAge   time.Duration
	Attributes     map[string][]byte
	// Token, up to 32 random bytes, lets a repeated call get the first one's result.
	Token []byte
}

// OpenOptions describe an open.
type OpenOptions struct {
	Mode Mode
	// Epoch is the caller's own. Zero takes the next one.
	Epoch int64
	// Token is as in CreateOptions.
	Token []byte
}

// Write is one atomic write.
type Write struct {
	// Data is written as if joined. It must not change until the write is answered.
	Data [][]byte
	// Offset, if set, must be the segment's length. Otherwise the write goes at the end.
	Offset *int64
	// WriterID, up to 32 bytes, and an ascending Sequence make it safe to send
	// the write again: it is stored once, and answered the same. Other bytes,
	// or another place, under the same two fail with ErrInvalidArgument.
	WriterID []byte
	Sequence uint64
	// KnownLength, if set, is a length that the segment had reached before this
	// write could first be applied. Should the segment have forgotten writers
	// since, the write fails with ErrOutcomeUnknown and is not stored again.
	// A write with a WriterID needs this or an Offset.
	KnownLength *int64
}

// ValidateWrite checks that a write of length bytes may be sent through handle.
func ValidateWrite(handle Handle, length int64) error {
	switch {
	case length < 0:
		return errorf(ErrInvalidArgument, handle.Name, "a write's length cannot be %d", length)
	case length > MaxWriteBytes:
		return errorf(ErrTooLarge, handle.Name, "one atomic write takes at most %d bytes (64 MiB); split it", MaxWriteBytes)
	}
	return validateChange(handle, nil)
}
