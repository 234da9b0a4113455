package protocol

import (
	"errors"
	"fmt"
	"math"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
)

// ErrStorageFull is a read-only bookie's answer to an add.
var ErrStorageFull = errors.New("read-only, as its disk is nearly full or has failed, or by an operator's choice")

// ErrLostState is the answer to a Fence of a bookie that is another incarnation by now.
var ErrLostState = errors.New("it has lost its state and cannot say what it held")

// Request is the message for the bookie.
func (a Add) Request(ledger uint64) *bookiev1.Add {
	return &bookiev1.Add{LedgerId: ledger, Incarnation: a.To.Incarnation, Recovery: a.Recovery, Entries: a.Entries}
}

// Request is the message for the bookie.
func (f Fence) Request(ledger uint64) *bookiev1.FenceRequest {
	return &bookiev1.FenceRequest{LedgerId: ledger, Incarnation: f.To.Incarnation}
}

// Request is the message for the bookie.
func (r Read) Request(ledger uint64, maxBytes uint32) *bookiev1.ReadRequest {
	return &bookiev1.ReadRequest{
		LedgerId: ledger, Incarnation: r.To.Incarnation, FirstEntry: r.First, LastEntry: math.MaxInt64, MaxBytes: maxBytes, Fence: true,
	}
}

// AddError is what AddAnswered takes for a bookie's answer.
func AddError(result bookiev1.AddResult) error {
	switch result {
	case bookiev1.AddResult_ADD_RESULT_STORED:
		return nil
	case bookiev1.AddResult_ADD_RESULT_FENCED:
		return ErrFenced
	case bookiev1.AddResult_ADD_RESULT_READ_ONLY:
		return ErrStorageFull
	}
	return fmt.Errorf("it refused an add: %v", result)
}
