package storageledger

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// The kinds of Error. Match them with errors.Is.
var (
	// ErrNotFound is never the result of an outage.
	ErrNotFound        = errors.New("not found")
	ErrExists          = errors.New("already exists")
	ErrNotOwner        = errors.New("not the owner")
	ErrBadOffset       = errors.New("bad offset")
	ErrOutOfRange      = errors.New("out of range")
	ErrInvalidArgument = errors.New("invalid argument")
	ErrTooLarge        = errors.New("too large")
	ErrTooFewBookies   = errors.New("too few bookies")
	ErrStorageFull     = errors.New("storage full")
	// ErrUnavailable means that trying again, here or on another gateway, may work.
	ErrUnavailable = errors.New("unavailable")
	// ErrOutcomeUnknown means that a write is stored whole or not at all. It
	// also matches an Error of another kind that has MaybeApplied set.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	ErrCorrupt        = errors.New("data lost or damaged")
)

// Error is a failure concerning one segment.
type Error struct {
	Kind    error
	Segment string
	Detail  string
	// Length is the segment's, and Offset the caller's, for ErrBadOffset,
	// ErrOutOfRange and ErrOutcomeUnknown.
	Length, Offset int64
	// MaybeApplied is set if the failed write may be stored all the same.
	MaybeApplied bool
}

func (e *Error) Error() string {
	text := fmt.Sprintf("segment %.200q: %v", e.Segment, e.Kind)
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	if e.MaybeApplied {
		text += " (the write is stored whole or not at all; the segment's length will tell)"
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

// HeldElsewhereError refuses a write because a live gateway holds the segment's
// tail. Send it, and those after it, there.
type HeldElsewhereError struct {
	Address string
}

func (e *HeldElsewhereError) Error() string {
	return "the segment is being written through " + e.Address
}

func errorf(kind error, segment, format string, args ...any) *Error {
	return &Error{Kind: kind, Segment: segment, Detail: fmt.Sprintf(format, args...)}
}

// classify gives a failure from the layers below its meaning for a segment.
func classify(segment string, err error) *Error {
	if typed, ok := errors.AsType[*Error](err); ok {
		return typed
	}
	kind := ErrUnavailable
	switch {
	case errors.Is(err, ledger.ErrStorageFull):
		kind = ErrStorageFull
	case errors.Is(err, ledger.ErrTooFewBookies):
		kind = ErrTooFewBookies
	case errors.Is(err, fencing.ErrInvalidQuorum), errors.Is(err, fencing.ErrInvalidEpoch):
		kind = ErrInvalidArgument
	// A missing head is reported where it is read; this is something that a head names.
	case errors.Is(err, ledger.ErrNotFound), errors.Is(err, metadata.ErrNotFound),
		errors.Is(err, ledger.ErrCorrupt), errors.Is(err, cluster.ErrBadRecord):
		kind = ErrCorrupt
	}
	return &Error{Kind: kind, Segment: segment, Detail: strings.TrimPrefix(err.Error(), kind.Error()+": ")}
}

// report is the error that an exported call returns for err.
func report(ctx context.Context, segment string, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return classify(segment, err)
}
