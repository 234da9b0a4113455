package ledger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// Loss says whether a salvage has closed a ledger before an entry that was acknowledged.
type Loss int

// The outcomes of Salvage.
const (
	// NoLoss means that the ledger could be recovered after all.
	NoLoss Loss = iota
	PossibleLoss
	CertainLoss
)

// Salvage closes a ledger that cannot be recovered, before the first entry that no surviving bookie has.
// The bookies named in gone must be stopped for good: one that is only cut off can still acknowledge entries.
// Their incarnations are retired, so that none takes another add for the ledger if it does return.
func (c *Client) Salvage(ctx context.Context, id uint64, gone []string) (Loss, error) {
	if _, err := c.recover(ctx, id, false); !errors.Is(err, ErrTooFewBookies) && !errors.Is(err, ErrCorrupt) {
		return NoLoss, err
	}
	record, version, err := c.readJournalled(ctx, id)
	if err == nil && record.State != protocol.Closed {
		err = c.retire(ctx, record, gone)
	}
	if err != nil {
		return NoLoss, err
	}
	salvage := protocol.NewSalvage(record, version, gone)
	if record, err = c.drive(ctx, salvage); err != nil {
		return NoLoss, err
	}
	if record.LastEntry < salvage.HighestConfirmed() {
		return CertainLoss, nil
	}
	return PossibleLoss, nil
}

// retire ends the incarnations of those members of the last fragment that are gone. It changes
// nothing unless all the others answer, since the salvage would fail without them.
func (c *Client) retire(ctx context.Context, record *recordsv1.Ledger, gone []string) error {
	var retiring []string
	for _, member := range protocol.Ensemble(protocol.LastFragment(record)) {
		if slices.Contains(gone, member.ID) {
			retiring = append(retiring, member.ID)
		} else if _, err := call(ctx, c.peer(member.ID), 0, bookiev1.BookieServiceClient.Probe, &bookiev1.ProbeRequest{}); err != nil {
			return fmt.Errorf("%w to salvage ledger %d: bookie %s is not named as gone, and does not answer: %w", ErrTooFewBookies, record.Id, member.ID, err)
		}
	}
	for _, id := range retiring {
		err := roster.Update(ctx, c.store, id, func(record *recordsv1.Bookie) bool {
			cluster.Retire(record, rand.Uint64()|1)
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}
