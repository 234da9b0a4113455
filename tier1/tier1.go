// Package tier1 is durable logs: sequences of records, addressed from 1, with one
// owner at a time. Programs use Client, which needs only the address of one
// server. Store is the same logs without gRPC, and is what servers run.
package tier1

import (
	"cmp"
	"time"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
)

// Limits.
const (
	MaxNameBytes   = failure.MaxNameBytes
	MaxRecordBytes = ledger.MaxEntryBytes
)

// Handle is what one Open gives its caller. It is a plain value, good on any gateway.
type Handle struct {
	Name string
	// Incarnation tells the log from earlier and later ones of its name.
	Incarnation uint64
	// Epoch is above that of every earlier owner of the name.
	Epoch int64
}

// Info describes a log.
type Info struct {
	Name        string
	Incarnation uint64
	Epoch       int64
	// The log holds the records from FirstAddress up to and excluding NextAddress.
	// In a listing that is -1 if the open ledger cannot be recovered; Info then fails with the cause.
	// If the log's head cannot be read, a listing has only Name and Incarnation besides.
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
	// Token, up to 32 random bytes, lets a repeated call get the first one's result.
	Token []byte
}

func (o OpenOptions) validate(log failure.Subject) error {
	err := cmp.Or(log.ValidateName(), log.ValidateToken("token", o.Token), placement.ValidatePool(o.Pool))
	if err == nil && o.Quorum != (fencing.Quorum{}) {
		err = o.Quorum.Validate()
	}
	switch {
	case err != nil:
		return log.Classify(err)
	case o.RolloverBytes < 0:
		return log.Errorf(ErrInvalidArgument, "a rollover size cannot be negative")
	}
	return nil
}

// Record is a record as it is read.
type Record struct {
	Address int64
	Data    []byte
}

func validateRecord(name string, data []byte) error {
	if len(data) > MaxRecordBytes {
		return failure.Log(name).Errorf(ErrTooLarge, "a record has %d bytes, and the limit is %d (4 MiB); split it", len(data), MaxRecordBytes)
	}
	return nil
}

// Error is a failure concerning one log. Its Kind is one of the values below,
// and Log names it. Offset is the address that the caller gave, Length the log's
// next address and Start its first, for the kinds that they explain.
// MaybeApplied is set if the call may have taken effect all the same.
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

// ErrClosed fails calls on a closed Client, Log or Appender.
var ErrClosed = rpc.ErrClosed
