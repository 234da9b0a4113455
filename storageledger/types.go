package storageledger

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/receipts"
)

// Limits.
const (
	MaxNameBytes  = 1024
	MaxWriteBytes = 64 << 20
	// MaxUnanswered is how many writes one Appender has in flight.
	MaxUnanswered = receipts.PerWriter
	maxTokenBytes = receipts.MaxWriterID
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
	// Length counts every acknowledged byte.
	Length      int64
	StartOffset int64
	Epoch       fencing.Epoch
	Sealed      bool
	Quorum      fencing.Quorum
	// Extents counts the stretches of ledgers that make up the segment.
	Extents int64
	Created time.Time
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
	// the write again: it is stored once, and answered the same.
	WriterID []byte
	Sequence uint64
	// KnownLength, if set, is a length that the segment had reached before this
	// write could first be applied. Should the segment have forgotten writers
	// since, the write fails with ErrOutcomeUnknown and is not stored again.
	KnownLength *int64
}

// ValidateName checks that name is UTF-8 without NUL, of 1 to MaxNameBytes bytes.
func ValidateName(name string) error {
	switch {
	case len(name) > MaxNameBytes:
		return errorf(ErrTooLarge, strings.ToValidUTF8(name[:64], "")+"...", "the name has %d bytes, and the limit is %d", len(name), MaxNameBytes)
	case name == "" || !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return errorf(ErrInvalidArgument, name, "a name is UTF-8 text, not empty and without NUL")
	}
	return nil
}

// ValidateWrite checks that a write of length bytes may be sent through handle.
func ValidateWrite(handle Handle, length int64) error {
	switch {
	case handle.Mode != ModeWrite:
		return errorf(ErrInvalidArgument, handle.Name, "this is not a write handle; open the segment for writing")
	case length < 0:
		return errorf(ErrInvalidArgument, handle.Name, "a write's length cannot be %d", length)
	case length > MaxWriteBytes:
		return errorf(ErrTooLarge, handle.Name, "one atomic write takes at most %d bytes (64 MiB); split it", MaxWriteBytes)
	}
	return ValidateName(handle.Name)
}

func validateToken(name, what string, token []byte) error {
	if len(token) > maxTokenBytes {
		return errorf(ErrTooLarge, name, "the %s has %d bytes, and the limit is %d", what, len(token), maxTokenBytes)
	}
	return nil
}
