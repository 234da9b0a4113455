package storageledger

import (
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/tier2"
)

// HeldElsewhereError refuses a write because another live gateway holds the segment's tail. The write,
// and those after it, are to be sent there. Only the Store of a server returns it.
type HeldElsewhereError struct {
	Address string
}

func (e *HeldElsewhereError) Error() string {
	return "the segment is being written through " + e.Address
}

func errorf(kind error, segment, format string, args ...any) *tier2.Error {
	return failure.Segment(segment).Errorf(kind, format, args...)
}

func errSealed(name string) *tier2.Error {
	return errorf(tier2.ErrSealed, name, "unseal it to add to it")
}

func errNotOwner(h head, epoch fencing.Epoch) *tier2.Error {
	return errorf(tier2.ErrNotOwner, h.Record.Name, "epoch %v owns it, not %v; stop writing, or open it with a higher epoch", epochOf(h), epoch)
}

func errNegativeOffset(name string, offset int64) error {
	return errorf(tier2.ErrInvalidArgument, name, "an offset cannot be %d", offset)
}

func errBadOffset(name string, offset, length int64) *tier2.Error {
	refusal := errorf(tier2.ErrBadOffset, name, "the next write goes at %d, not %d", length, offset)
	refusal.Offset = offset
	refusal.Length = length
	return refusal
}

func errOutOfRange(name string, offset, length int64) error {
	refusal := errorf(tier2.ErrOutOfRange, name, "offset %d is past its length, %d", offset, length)
	refusal.Offset = offset
	refusal.Length = length
	return refusal
}

func errTruncated(name string, offset, start int64) error {
	refusal := errorf(tier2.ErrTruncated, name, "offset %d is gone; it starts at %d", offset, start)
	refusal.Offset = offset
	refusal.Start = start
	return refusal
}
