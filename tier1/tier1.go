// Package tier1 is the Go client for logs: named sequences of records, addressed from 1, with one owner
// at a time, which serve as a stream system's write-ahead log. docs/logs.md is its manual.
//
// Start with Dial. A Client needs only the address of one server, and moves to another when that fails.
// It reaches neither ZooKeeper nor the bookies: the servers do that.
package tier1

import (
	"cmp"
	"time"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// A log's name takes up to 1,024 bytes, and a record up to 4 MiB.
const (
	MaxNameBytes   = failure.MaxNameBytes
	MaxRecordBytes = failure.MaxRecordBytes
)

// Info describes a log.
type Info struct {
	Name string
	// Incarnation tells the log from earlier and later ones of its name.
	Incarnation uint64
	Epoch       int64
	// The log holds the records from FirstAddress up to and excluding NextAddress.
	// In a listing, NextAddress is -1 if the log's open ledger cannot be recovered, and Client.Info then fails
	// with the cause. It is also -1 if the log's metadata is damaged, and then only Name and Incarnation are set besides.
	FirstAddress, NextAddress int64
	Disabled                  bool
	Quorum                    fencing.Quorum
	Pool                      string
	Ledgers                   int64
	Created                   time.Time
	// RolloverBytes is 0 where the log takes the default.
	RolloverBytes int64
}

// OpenOptions describe an open. The zero value takes every default.
type OpenOptions struct {
	// MustExist fails with ErrNotFound instead of creating the log.
	MustExist bool
	// These apply to a log that the call creates. Quorum defaults to the cluster's,
	// Pool to the gateway's, and RolloverBytes, the size of a ledger, to 256 MiB.
	Quorum        fencing.Quorum
	Pool          string
	RolloverBytes int64
	// Token is up to 32 random bytes. A call that is repeated with the same token gets the first one's
	// epoch, unless another open came between. The client makes one up for its own retries.
	Token []byte
}

// Validate checks the options, and the name of the log, without asking the cluster.
func (o OpenOptions) Validate(name string) error {
	log := failure.Log(name)
	if err := cmp.Or(log.ValidateName(), log.ValidateToken("token", o.Token), log.ValidatePlacement(o.Quorum, o.Pool)); err != nil {
		return err
	}
	if o.RolloverBytes < 0 {
		return log.Errorf(ErrInvalidArgument, "a rollover size cannot be negative")
	}
	return nil
}

// Record is a record as it is read.
type Record struct {
	Address int64
	Data    []byte
}

// Error is a failure concerning one log. Its Kind is one of the values below, and Log is the log's name.
// Where they explain the error, Offset is the address that the caller gave, Length the log's next address,
// and Start its first. MaybeApplied is set if the call may have taken effect all the same.
type Error = failure.Error

// The kinds of Error. Match them with errors.Is.
var (
	// ErrNotFound is never the result of an outage.
	ErrNotFound        = failure.ErrNotFound
	ErrNotOwner        = failure.ErrNotOwner
	ErrDisabled        = failure.ErrDisabled
	ErrBadOffset       = failure.ErrBadOffset
	ErrOutOfRange      = failure.ErrOutOfRange
	ErrTruncated       = failure.ErrTruncated
	ErrInvalidArgument = failure.ErrInvalidArgument
	ErrTooLarge        = failure.ErrTooLarge
	ErrTooFewBookies   = failure.ErrTooFewBookies
	ErrStorageFull     = failure.ErrStorageFull
	ErrUnavailable     = failure.ErrUnavailable
	// ErrOutcomeUnknown matches an Error of any kind that has MaybeApplied set.
	ErrOutcomeUnknown = failure.ErrOutcomeUnknown
	ErrCorrupt        = failure.ErrCorrupt
	// The server does not know the caller, or the caller lacks a right.
	ErrUnauthenticated  = failure.ErrUnauthenticated
	ErrPermissionDenied = failure.ErrPermissionDenied
)

// ErrClosed fails calls on a closed Client or Log.
var ErrClosed = rpc.ErrClosed
