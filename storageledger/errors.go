package storageledger

import "github.com/daybook-storage/daybook/internal/rpc/failure"

// Error is a failure concerning one segment. Its Kind is one of the values
// below, and Segment names it. Offset is what the caller gave, and Length and
// Start are the segment's, for the kinds that they explain. MaybeApplied is set
// if the call may have taken effect all the same.
type Error = failure.Error

// The kinds of Error. Match them with errors.Is.
var (
	// ErrNotFound is never the result of an outage.
	ErrNotFound           = failure.ErrNotFound
	ErrExists             = failure.ErrExists
	ErrNotOwner           = failure.ErrNotOwner
	ErrSealed             = failure.ErrSealed
	ErrBadOffset          = failure.ErrBadOffset
	ErrOutOfRange         = failure.ErrOutOfRange
	ErrTruncated          = failure.ErrTruncated
	ErrFailedPrecondition = failure.ErrFailedPrecondition
	ErrInvalidArgument    = failure.ErrInvalidArgument
	ErrTooLarge           = failure.ErrTooLarge
	ErrTooFewBookies      = failure.ErrTooFewBookies
	ErrStorageFull        = failure.ErrStorageFull
	// ErrUnavailable means that trying again, here or on another gateway, may work.
	ErrUnavailable = failure.ErrUnavailable
	// ErrOutcomeUnknown means that a call took effect whole or not at all. It
	// also matches an Error of another kind that has MaybeApplied set.
	ErrOutcomeUnknown = failure.ErrOutcomeUnknown
	ErrCorrupt        = failure.ErrCorrupt
)

// HeldElsewhereError refuses a write because a live gateway holds the segment's
// tail. Send it, and those after it, there. Only a server's Store returns it.
type HeldElsewhereError struct {
	Address string
}

func (e *HeldElsewhereError) Error() string {
	return "the segment is being written through " + e.Address
}

func errorf(kind error, segment, format string, args ...any) *Error {
	return failure.Segment(segment).Errorf(kind, format, args...)
}

func errSealed(h head) *Error { return errorf(ErrSealed, h.Name, "unseal it to add to it") }

func errBadOffset(name string, offset, length int64) *Error {
	refusal := errorf(ErrBadOffset, name, "the next write goes at %d, not %d", length, offset)
	refusal.Offset, refusal.Length = offset, length
	return refusal
}

func errOutOfRange(name string, offset, length int64) *Error {
	refusal := errorf(ErrOutOfRange, name, "offset %d is past its length, %d", offset, length)
	refusal.Offset, refusal.Length = offset, length
	return refusal
}

func errTruncated(h head, offset int64) *Error {
	refusal := errorf(ErrTruncated, h.Name, "offset %d is gone; it starts at %d", offset, h.StartOffset)
	refusal.Offset, refusal.Start = offset, h.StartOffset
	return refusal
}
