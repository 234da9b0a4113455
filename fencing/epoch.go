package fencing

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// ErrInvalidEpoch means that an epoch is negative, or that none is left to take.
var ErrInvalidEpoch = errors.New("invalid epoch")

// Epoch ranks the owners of one segment.
type Epoch struct {
	Number int64
	// Automatic marks a number that Daybook chose. A caller's own epoch
	// outranks an automatic one of the same number, which it knew nothing of.
	Automatic bool
}

// Compare returns -1, 0 or 1 as e ranks below, with or above other.
func (e Epoch) Compare(other Epoch) int {
	switch {
	case e.Number != other.Number || e.Automatic == other.Automatic:
		return cmp.Compare(e.Number, other.Number)
	case e.Automatic:
		return -1
	}
	return 1
}

func (e Epoch) String() string {
	if e.Automatic {
		return fmt.Sprintf("%d (automatic)", e.Number)
	}
	return fmt.Sprint(e.Number)
}

// Claim is the epoch of a caller who asks for requested while e is the owner's.
// Zero asks for the next one. The caller takes over if the result outranks e,
// shares ownership if it is equal, and is no owner otherwise.
func (e Epoch) Claim(requested int64) (Epoch, error) {
	switch {
	case requested < 0:
		return Epoch{}, fmt.Errorf("%w: %d is negative", ErrInvalidEpoch, requested)
	case requested > 0:
		return Epoch{Number: requested}, nil
	case e.Number == math.MaxInt64:
		return Epoch{}, fmt.Errorf("%w: none follows %d; give that one", ErrInvalidEpoch, e.Number)
	}
	return Epoch{Number: e.Number + 1, Automatic: true}, nil
}
