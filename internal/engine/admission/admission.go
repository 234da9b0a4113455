// Package admission decides which adds a bookie accepts and when it may say that it lacks an entry, given its
// incarnation, its free space and its mode. It also chooses the incarnation under which a bookie starts. Together with
// engine.State it is the bookie's part of the ledger protocol. It does no I/O, so package bookie and the
// simulation run the same rules.
package admission

import (
	"errors"
	"slices"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/entry"
)

// ErrLostState refuses a request for another incarnation, whose fences and entries this disk may lack.
var ErrLostState = errors.New("this bookie is another incarnation, and cannot answer for the one asked for")

// Admitted is what Screen returns for an add that it does not refuse. It is never sent to a client: ResultOf
// gives the add's real result once the store has answered.
const Admitted = bookiev1.AddResult_ADD_RESULT_UNSPECIFIED

// Gate compares the incarnation that a request names with the running bookie's. It admits adds only for the
// current incarnation. It reports an entry as absent, or confirms a fence, only for an incarnation of which
// the disk has lost nothing, because recovery relies on those answers to decide where a ledger ends.
type Gate struct {
	Incarnation uint64
	// Former lists this disk's retired incarnations, of which it still holds everything.
	Former []uint64
}

// IsCurrent reports whether a request is meant for this incarnation.
func (g Gate) IsCurrent(incarnation uint64) bool { return incarnation == g.Incarnation }

func (g Gate) holdsAllOf(incarnation uint64) bool {
	return g.IsCurrent(incarnation) || slices.Contains(g.Former, incarnation)
}

// Room says which adds a bookie accepts, which depends on its free disk space.
// It is also ReadOnly while an operator has made the bookie read-only, or is decommissioning it.
type Room int32

// The levels of Room, from most space to least. The code compares them by order.
const (
	// Ample accepts all adds.
	Ample Room = iota
	// Tier1Only accepts the adds of logs (tier 1) and of recovery.
	Tier1Only
	// ReadOnly accepts only the adds of recovery.
	ReadOnly
)

// Screen checks an add's incarnation, the room for it and its entries' checksums. It returns the engine
// operation and Admitted, or else the refusal to send. For a bad entry, the operation's Err has the cause.
func (g Gate) Screen(add *bookiev1.Add, room Room) (engine.Op, bookiev1.AddResult) {
	op := engine.Op{Kind: engine.Add, Ledger: add.LedgerId, Identity: add.LedgerIdentity, Tier1: add.Tier1}
	if add.Recovery || add.Repair {
		op.Kind = engine.WriteBack
	}
	if !g.IsCurrent(add.Incarnation) {
		return op, bookiev1.AddResult_ADD_RESULT_WRONG_INCARNATION
	}

	// Recovery may write to a read-only bookie, because the ledger cannot be read to its end until it is
	// recovered.
	readOnly := room == ReadOnly || room == Tier1Only && !add.Tier1
	if readOnly && !add.Recovery {
		return op, bookiev1.AddResult_ADD_RESULT_READ_ONLY
	}

	for _, piece := range add.Entries {
		op.Entries, op.Err = entry.DecodeAll(op.Entries, piece, add.LedgerId)
		if op.Err != nil {
			return op, bookiev1.AddResult_ADD_RESULT_BAD_ENTRY
		}
	}
	return op, Admitted
}

// ResultOf translates the engine's outcome of an add into the result for the client.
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

// BeforeRead returns the fence that must be durable before a read is served. Only recovery's reads need one.
func BeforeRead(request *bookiev1.ReadRequest) (op engine.Op, needed bool) {
	return engine.Op{Kind: engine.Fence, Ledger: request.LedgerId, Identity: request.LedgerIdentity}, request.Fence
}

// ReadResponse builds the answer to a read. It always includes the entries found, but says that others are
// absent only if this disk holds everything that the requested incarnation stored.
func (g Gate) ReadResponse(request *bookiev1.ReadRequest, result engine.Result) *bookiev1.ReadResponse {
	response := &bookiev1.ReadResponse{Entries: result.Entries}
	if g.holdsAllOf(request.Incarnation) {
		response.AbsentBefore = result.Next
	}
	return response
}

// FenceResponse builds the answer to a fence from the ledger's state once the fence is durable. It returns
// ErrLostState if this disk may lack something that the requested incarnation stored.
func (g Gate) FenceResponse(request *bookiev1.FenceRequest, state engine.State) (*bookiev1.FenceResponse, error) {
	if !g.holdsAllOf(request.Incarnation) {
		return nil, ErrLostState
	}
	return &bookiev1.FenceResponse{Lac: state.LAC, LastEntry: state.LastEntry, LedgerIdentity: state.Identity}, nil
}

// IsUnfenced answers a fence check from the ledger's state. Only the current incarnation
// says yes. A former one has all its own fences, but the disk that stood in for it may have been counted as fenced.
func (g Gate) IsUnfenced(question *bookiev1.FenceQuestion, state engine.State) bool {
	return g.IsCurrent(question.Incarnation) && !state.Fenced
}
