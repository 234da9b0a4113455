// Package tier2 is the Go client for segments: named, append-only files that only their owner may write,
// which are Daybook's long-term storage. docs/segments.md is its manual.
//
// Start with Dial. A Client needs only the address of one server, and moves to another when that fails.
// It reaches neither ZooKeeper nor the bookies: the servers do that, with package storageledger.
package tier2

import (
	"cmp"
	"time"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// The limits on what a client may send.
const (
	// MaxNameBytes bounds a segment's name, at 1,024 bytes.
	MaxNameBytes = failure.MaxNameBytes
	// MaxWriteBytes bounds one atomic write.
	MaxWriteBytes = 64 << 20
	// MaxAttributeBytes bounds the keys and values of one segment together, at 64 KiB.
	MaxAttributeBytes = failure.MaxAttributeBytes
)

// Mode is what a handle is for.
type Mode int

// The modes of the handles that OpenWrite, OpenRead and Observe return. Changes need ModeWrite, except that
// Unseal also accepts ModeRead.
const (
	ModeWrite Mode = iota + 1
	ModeRead
	ModeObserve
)

// Handle is a plain value: it needs no closing, and is good with any Client and across restarts.
type Handle struct {
	Name string
	// Incarnation tells the segment from earlier and later ones of its name.
	Incarnation uint64
	Epoch       fencing.Epoch
	Mode        Mode
}

// ValidateWrite checks, without asking the cluster, that a write of length bytes may be sent through h.
func (h Handle) ValidateWrite(length int64) error {
	segment := failure.Segment(h.Name)
	switch {
	case length < 0:
		return segment.Errorf(ErrInvalidArgument, "a write's length cannot be %d", length)
	case length > MaxWriteBytes:
		return segment.Errorf(ErrTooLarge, "one atomic write takes at most %d bytes (64 MiB); split it", MaxWriteBytes)
	case h.Mode != ModeWrite:
		return segment.Errorf(ErrInvalidArgument, "this is not a write handle; open the segment for writing")
	}
	return segment.ValidateName()
}

// Info describes a segment.
type Info struct {
	Name        string
	Incarnation uint64
	// Length counts every acknowledged byte. In a listing it is -1 if the segment's open ledger cannot
	// be recovered, and Client.Info then fails with the cause. It is also -1 if the segment's
	// metadata is damaged, and then only Name and Incarnation are set besides.
	Length int64
	// StartOffset is the first byte that is not truncated.
	StartOffset int64
	Epoch       fencing.Epoch
	Sealed      bool
	Quorum      fencing.Quorum
	// Extents counts the ledgers, or parts of ledgers, that hold the segment's bytes.
	Extents        int64
	Pool           string
	RetentionBytes int64
	RetentionAge   time.Duration
	// These two are 0 where the segment takes the default.
	RolloverBytes int64
	RolloverAge   time.Duration
	Attributes    map[string][]byte
	// Unfinished says that the segment has UnfinishedAttribute. It is set in a listing too, which has no Attributes.
	Unfinished bool
	Created    time.Time
}

// CreateOptions describe a new segment. The zero value takes every default.
type CreateOptions struct {
	// Epoch is the creator's own. Without one it gets the automatic epoch 1.
	Epoch int64
	// Quorum defaults to the cluster's.
	Quorum fencing.Quorum
	// A write starts a new ledger once the last has RolloverBytes (by default 256 MiB) or is RolloverAge old (by
	// default an hour). Retention can lower both.
	RolloverBytes int64
	RolloverAge   time.Duration
	// Pool is the named group of bookies that stores the segment. It defaults to the gateway's.
	Pool string
	// The cluster truncates what lies more than RetentionBytes from the end, or is
	// older than RetentionAge, a ledger at a time. Zero keeps everything.
	RetentionBytes int64
	RetentionAge   time.Duration
	Attributes     map[string][]byte
	// Token is up to 32 random bytes. A call that is repeated with the same token gets the first
	// one's result, and not ErrExists. The client makes one up for its own retries.
	Token []byte
}

// Validate checks the options, and the name of the segment, without asking the cluster.
func (o CreateOptions) Validate(name string) error {
	segment := failure.Segment(name)
	err := cmp.Or(
		segment.ValidateName(),
		segment.ValidateToken("token", o.Token),
		segment.ValidatePlacement(o.Quorum, o.Pool),
		segment.ValidateAttributes(o.Attributes),
	)
	if err != nil {
		return err
	}
	if o.RolloverBytes < 0 || o.RolloverAge < 0 || o.RetentionBytes < 0 || o.RetentionAge < 0 {
		return segment.Errorf(ErrInvalidArgument, "a size or age for rollover or retention cannot be negative")
	}
	return nil
}

// Error is a failure concerning one segment. Its Kind is one of the values below, and Segment is
// the segment's name. Where they explain the error, Offset is what the caller gave, and Length and
// Start are the segment's. MaybeApplied is set if the call may have taken effect all the same.
type Error = failure.Error

// The kinds of Error. Match them with errors.Is.
var (
	// ErrNotFound is never the result of an outage.
	ErrNotFound           = failure.ErrNotFound
	ErrExists             = failure.ErrExists
	ErrNotOwner           = failure.ErrNotOwner
	ErrSealed             = failure.ErrSealed
	ErrTruncated          = failure.ErrTruncated
	ErrFailedPrecondition = failure.ErrFailedPrecondition
	ErrBadOffset          = failure.ErrBadOffset
	ErrOutOfRange         = failure.ErrOutOfRange
	ErrInvalidArgument    = failure.ErrInvalidArgument
	ErrTooLarge           = failure.ErrTooLarge
	ErrTooFewBookies      = failure.ErrTooFewBookies
	ErrStorageFull        = failure.ErrStorageFull
	// ErrUnavailable means that trying again may work.
	ErrUnavailable = failure.ErrUnavailable
	// ErrOutcomeUnknown means that a call took effect whole or not at all. It
	// also matches an Error of another kind that has MaybeApplied set.
	ErrOutcomeUnknown = failure.ErrOutcomeUnknown
	ErrCorrupt        = failure.ErrCorrupt
	// The server does not know the caller, or the caller lacks a right.
	ErrUnauthenticated  = failure.ErrUnauthenticated
	ErrPermissionDenied = failure.ErrPermissionDenied
)

// ErrClientClosed fails calls on a closed Client.
var ErrClientClosed = rpc.ErrClosed
