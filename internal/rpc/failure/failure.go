// Package failure is the typed errors of segments and logs, in Go and on the wire.
package failure

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// The kinds of Error.
var (
	ErrNotFound           = errors.New("not found")
	ErrExists             = errors.New("already exists")
	ErrNotOwner           = errors.New("not the owner")
	ErrSealed             = errors.New("sealed")
	ErrDisabled           = errors.New("disabled")
	ErrBadOffset          = errors.New("bad offset")
	ErrOutOfRange         = errors.New("out of range")
	ErrTruncated          = errors.New("truncated")
	ErrFailedPrecondition = errors.New("failed precondition")
	ErrInvalidArgument    = errors.New("invalid argument")
	ErrTooLarge           = errors.New("too large")
	ErrTooFewBookies      = errors.New("too few bookies")
	ErrStorageFull        = errors.New("storage full")
	ErrUnavailable        = errors.New("unavailable")
	ErrOutcomeUnknown     = errors.New("outcome unknown")
	ErrCorrupt            = errors.New("data lost or damaged")
	ErrUnauthenticated    = errors.New("unauthenticated")
	ErrPermissionDenied   = errors.New("permission denied")
)

// Error is a failure concerning one segment or one log.
type Error struct {
	Kind         error
	Segment, Log string
	Detail       string
	// Offset is the offset or address that the caller gave, Length the segment's
	// length or the log's next address, and Start the first that can be read.
	// Each is set for the kinds that it explains.
	Offset, Length, Start int64
	// MaybeApplied is set if the failed call may have taken effect all the same.
	// The error then matches ErrOutcomeUnknown too.
	MaybeApplied bool
}

func (e *Error) Error() string {
	text := fmt.Sprint(e.Kind)
	if e.Segment != "" {
		text = fmt.Sprintf("segment %.200q: %s", e.Segment, text)
	} else if e.Log != "" {
		text = fmt.Sprintf("log %.200q: %s", e.Log, text)
	}
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	if e.MaybeApplied {
		text += " (it may have taken effect, but not in part; read to find out)"
	}
	return text
}

// Unwrap returns the kinds that the error matches.
func (e *Error) Unwrap() []error {
	if e.MaybeApplied {
		return []error{e.Kind, ErrOutcomeUnknown}
	}
	return []error{e.Kind}
}

// IsRefusedCaller reports whether err is about who the caller is, which no retry changes.
func IsRefusedCaller(err error) bool {
	return errors.Is(err, ErrUnauthenticated) || errors.Is(err, ErrPermissionDenied)
}

// Subject is what errors are about. Make one with Segment or Log.
type Subject struct {
	Name  string
	isLog bool
}

// Segment is the segment of that name.
func Segment(name string) Subject { return Subject{Name: name} }

// Log is the log of that name.
func Log(name string) Subject { return Subject{Name: name, isLog: true} }

// Errorf returns an error of a kind.
func (s Subject) Errorf(kind error, format string, args ...any) *Error {
	e := &Error{Kind: kind, Segment: s.Name, Detail: fmt.Sprintf(format, args...)}
	if s.isLog {
		e.Segment, e.Log = "", s.Name
	}
	return e
}

// ShuttingDown sends the caller to another gateway.
func (s Subject) ShuttingDown() *Error {
	return s.Errorf(ErrUnavailable, "this gateway is shutting down; use another")
}

// Classify gives a failure from the layers below its meaning. The result is the caller's to change.
func (s Subject) Classify(err error) *Error {
	if typed, ok := errors.AsType[*Error](err); ok {
		return new(*typed)
	}
	kind := ErrUnavailable
	switch {
	case errors.Is(err, ledger.ErrStorageFull):
		kind = ErrStorageFull
	case errors.Is(err, ledger.ErrTooFewBookies):
		kind = ErrTooFewBookies
	case errors.Is(err, fencing.ErrInvalidQuorum), errors.Is(err, fencing.ErrInvalidEpoch), errors.Is(err, placement.ErrInvalidPool):
		kind = ErrInvalidArgument
	case errors.Is(err, metadata.ErrConflict):
	// A missing head is reported where it is read; this is something that a head names.
	case errors.Is(err, ledger.ErrNotFound), errors.Is(err, ledger.ErrTrimmed), errors.Is(err, metadata.ErrNotFound),
		errors.Is(err, ledger.ErrCorrupt), errors.Is(err, cluster.ErrBadRecord):
		kind = ErrCorrupt
	}
	return s.Errorf(kind, "%s", strings.TrimPrefix(err.Error(), kind.Error()+": "))
}

// Report is the error that an exported call returns for err.
func (s Subject) Report(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return s.Classify(err)
}

// ReportChange is Report for a call that commits: one that ends in an outage may have.
func (s Subject) ReportChange(ctx context.Context, err error) error {
	// A change that could not be journalled for want of bookies is in the metadata store all the same.
	unjournalled := errors.Is(err, metadata.ErrUnavailable) || errors.Is(err, metadata.ErrOutcomeUnknown)
	err = s.Report(ctx, err)
	if typed, ok := errors.AsType[*Error](err); ok && (unjournalled || errors.Is(typed.Kind, ErrUnavailable)) {
		typed.MaybeApplied = true
	}
	return err
}
