// Package admission is what a bookie accepts and what it vouches for, given its
// incarnation. With engine.State it makes up the bookie's part of the protocol.
// It does no I/O.
package admission

import (
	"errors"
	"slices"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/entry"
)

// ErrLostState answers for an incarnation whose fences and entries are forgotten.
var ErrLostState = errors.New("this bookie is another incarnation, and cannot answer for the one asked for")

// Admitted is the result of an add that goes on to the store.
const Admitted = bookiev1.AddResult_ADD_RESULT_UNSPECIFIED

// Gate admits adds only for a running bookie's own incarnation. It says that an entry is absent only
// for an incarnation of which the disk holds everything, since recovery ends a ledger on that word.
type Gate struct {
	Incarnation uint64
	// Former is the retired incarnations of this same disk, of which it has lost nothing.
	Former []uint64
}

// IsCurrent reports whether a request is meant for this incarnation.
func (g Gate) IsCurrent(incarnation uint64) bool { return incarnation == g.Incarnation }

func (g Gate) holdsAllOf(incarnation uint64) bool {
	return g.IsCurrent(incarnation) || slices.Contains(g.Former, incarnation)
}

// Room is which adds a bookie takes.
type Room int32

// Each takes less than the one before.
const (
	Ample Room = iota
	Tier1Only
	ReadOnly
)

// Screen verifies an add, and returns either its operation or a refusal.
func (g Gate) Screen(add *bookiev1.Add, room Room) (engine.Op, bookiev1.AddResult) {
	op := engine.Op{Kind: engine.Add, Ledger: add.LedgerId, Identity: add.LedgerIdentity, Tier1: add.Tier1}
	if add.Recovery || add.Repair {
		op.Kind = engine.WriteBack
	}
	if !g.IsCurrent(add.Incarnation) {
		return op, bookiev1.AddResult_ADD_RESULT_WRONG_INCARNATION
	}
	// Recovery may use the reserve: until it ends, the ledger cannot be read.
	if readOnly := room == ReadOnly || room == Tier1Only && !add.Tier1; readOnly && !add.Recovery {
		return op, bookiev1.AddResult_ADD_RESULT_READ_ONLY
	}
	for _, piece := range add.Entries {
		if op.Entries, op.Err = entry.DecodeAll(op.Entries, piece, add.LedgerId); op.Err != nil {
			return op, bookiev1.AddResult_ADD_RESULT_BAD_ENTRY
		}
	}
	return op, Admitted
}

// ResultOf answers an add for which the store returned err.
func ResultOf(err error) bookiev1.AddResult {
	switch {
	case err == nil:
		return bookiev1.AddResult_ADD_RESULT_STORED
	case errors.Is(err, engine.ErrFenced), errors.Is(err, engine.ErrDeleted):
		return bookiev1.AddResult_ADD_RESULT_FENCED
	case errors.Is(err, engine.ErrOtherLedger):
		return bookiev1.AddResult_ADD_RESULT_OTHER_LEDGER
	case errors.Is(err, engine.ErrConflict):
		return bookiev1.AddResult_ADD_RESULT_CONFLICT
	}
	return bookiev1.AddResult_ADD_RESULT_IO_ERROR
}

// BeforeRead is the operation, if any, that must be durable before a read is served.
func BeforeRead(request *bookiev1.ReadRequest) (op engine.Op, needed bool) {
	return engine.Op{Kind: engine.Fence, Ledger: request.LedgerId, Identity: request.LedgerIdentity}, request.Fence
}

// ReadResponse denies no entry on behalf of another disk.
func (g Gate) ReadResponse(request *bookiev1.ReadRequest, result engine.Result) *bookiev1.ReadResponse {
	response := &bookiev1.ReadResponse{Entries: result.Entries}
	if g.holdsAllOf(request.Incarnation) {
		response.AbsentBefore = result.Next
	}
	return response
}

// FenceResponse takes the ledger's state once the fence is durable.
func (g Gate) FenceResponse(request *bookiev1.FenceRequest, state engine.State) (*bookiev1.FenceResponse, error) {
	if !g.holdsAllOf(request.Incarnation) {
		return nil, ErrLostState
	}
	return &bookiev1.FenceResponse{Lac: state.LAC, LastEntry: state.LastEntry, LedgerIdentity: state.Identity}, nil
}
