package logs

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// head is a log's record as it was read at one version.
type head = catalog.Head[*recordsv1.LogHead]

// ending is what a closed tail adds to its log.
type ending = lifecycle.Ending[*recordsv1.LogHead]

// logKind tells package lifecycle how a log's chain is stored.
var logKind = lifecycle.Kind[*recordsv1.LogHead]{
	Layout:    catalog.Layout[*recordsv1.LogHead]{Heads: cluster.Logs, Names: cluster.LogNames, Subject: failure.Log},
	Unit:      chain.Entries,
	Tag:       ledgerref.LogTag,
	Chain:     getChain,
	SetChain:  setChain,
	Placement: func(r *recordsv1.LogHead) (*recordsv1.Quorum, string) { return r.Quorum, r.Pool },
	// Each entry is a whole record, so all of a recovered ledger counts.
	ReadEnding: func(_ context.Context, _ *recordsv1.LogHead, tail ledgerapi.Reader) (ending, error) {
		return ending{State: tails.State{LastEntry: tail.LastConfirmed()}}, nil
	},
	ErrTruncated: errTruncated,
	ErrPastEnd:   errOutOfRange,
}

func getChain(r *recordsv1.LogHead) lifecycle.Chain {
	return lifecycle.Chain{Links: r.Chain, Base: r.ChainAddress, Start: r.FirstAddress, Tail: r.Tail, TailCount: r.Tails}
}

func setChain(r *recordsv1.LogHead, c lifecycle.Chain) {
	r.Chain = c.Links
	r.ChainAddress = c.Base
	r.FirstAddress = c.Start
	r.Tail = c.Tail
	r.Tails = c.TailCount
	r.FormatVersion = max(r.FormatVersion, chain.Format(c.Links, c.Tail))
}

// chainEnd is the address at which the closed ledgers end, and the tail starts.
func chainEnd(h head) int64 { return getChain(h.Record).End() }

// takeNextEpoch ends the present ownership. token is that of the open that asks, or nil if there is no new owner.
func takeNextEpoch(h head, token []byte) {
	h.Record.Epoch++
	h.Record.ClaimToken = token
}

func checkOwner(h head, handle Handle) error {
	if handle.Epoch != h.Record.Epoch {
		return errorf(failure.ErrNotOwner, h.Record.Name, "epoch %d owns it, not %d; stop writing, or open it again", h.Record.Epoch, handle.Epoch)
	}
	return nil
}

func checkEnabled(h head) error {
	if h.Record.Disabled {
		return errorf(failure.ErrDisabled, h.Record.Name, "enable it to write to it")
	}
	return nil
}

func errorf(kind error, log, format string, args ...any) *failure.Error {
	return failure.Log(log).Errorf(kind, format, args...)
}

func errNegativeAddress(name string, address int64) error {
	return errorf(failure.ErrInvalidArgument, name, "an address cannot be %d", address)
}

func errOutOfRange(name string, address, next int64) error {
	refusal := errorf(failure.ErrOutOfRange, name, "it has no address %d; its next record gets %d", address, next)
	refusal.Offset = address
	refusal.Length = next
	return refusal
}

func errTruncated(name string, address, first int64) error {
	refusal := errorf(failure.ErrTruncated, name, "address %d is gone; it starts at %d", address, first)
	refusal.Offset = address
	refusal.Start = first
	return refusal
}
