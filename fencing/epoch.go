package fencing

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// ErrInvalidEpoch means that a requested epoch is negative, or that the current epoch is the largest
// possible, so that there is no next one.
var ErrInvalidEpoch = errors.New("invalid epoch")

// Epoch ranks the successive owners of one segment. A client with a higher epoch takes the segment over.
type Epoch struct {
	Number int64
	// Automatic is set if Daybook chose the number. An epoch that a caller gave outranks an automatic one with
	// the same number, because the caller could not know that Daybook had used that number.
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

// Claim returns the epoch of a caller that asks for the number requested while e is the current owner's epoch.
// Zero asks for the automatic epoch after e. The caller takes over if the result outranks e, shares ownership
// if the two are equal, and is not an owner otherwise.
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
