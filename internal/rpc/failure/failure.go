// Package failure defines the typed errors of segments and logs, and carries them through gRPC
// statuses (wire.go), so that a client's errors.Is matches what the server returned. It also has the
// checks of input that clients and servers both make (validate.go). Packages tier1 and tier2 give
// these errors their public names.
package failure

import (
	"errors"
	"fmt"
	"strings"
)

// The kinds of Error. docs/segments.md and docs/logs.md say what each means.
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
	// Kind is one of the Err values.
	Kind error
	// One of Segment and Log is set, to the name of what the call was about.
	Segment, Log string
	Detail       string
	// Offset is the offset or address that the caller gave. Length is the segment's length or the
	// log's next address. Start is the first offset or address that can be read. Each is set
	// only where it explains the error, as Start does for ErrTruncated.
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

// IsRefusedCaller reports whether the server does not know the caller, or does not allow it the call.
// A retry on another gateway would get the same answer.
func IsRefusedCaller(err error) bool {
	return errors.Is(err, ErrUnauthenticated) || errors.Is(err, ErrPermissionDenied)
}

// Subject is the segment or log that an error is about. Make one with Segment or Log.
type Subject struct {
	Name  string
	isLog bool
}

// Segment is the segment of that name.
func Segment(name string) Subject { return Subject{Name: name} }

// Log is the log of that name.
func Log(name string) Subject { return Subject{Name: name, isLog: true} }

// Errorf returns an error of a kind about s, with the formatted text as its detail.
func (s Subject) Errorf(kind error, format string, args ...any) *Error {
	detail := fmt.Sprintf(format, args...)
	if s.isLog {
		return &Error{Kind: kind, Log: s.Name, Detail: detail}
	}
	return &Error{Kind: kind, Segment: s.Name, Detail: detail}
}

// Wrap returns an error of a kind about s, with the text of cause as its detail. It does not say the kind twice.
func (s Subject) Wrap(kind, cause error) *Error {
	return s.Errorf(kind, "%s", strings.TrimPrefix(cause.Error(), kind.Error()+": "))
}

// ShuttingDown returns the error that sends a caller to another gateway.
func (s Subject) ShuttingDown() *Error {
	return s.Errorf(ErrUnavailable, "this gateway is shutting down; use another")
}
