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

// Loss says whether Salvage lost entries that were acknowledged.
type Loss int

// The outcomes of Salvage.
const (
	// NoLoss means that the ledger could be recovered after all. Ignore it if Salvage also returns an error.
	NoLoss Loss = iota
	// PossibleLoss means that no surviving bookie knows of an acknowledged entry past the new end. The lost
	// bookies may still have acknowledged some.
	PossibleLoss
	// CertainLoss means that a surviving bookie reported a LAC past the new end.
	CertainLoss
)

// Salvage closes an unrecoverable ledger, at the risk of losing acknowledged entries. It first tries an ordinary
// recovery. If that fails for lack of bookies or copies, it closes the ledger before the first entry of the last
// fragment that no surviving bookie has.
//
// gone has the ids of the lost bookies. They must be stopped for good, because a bookie that is only cut off
// from this client can still acknowledge the writer's entries. Salvage retires their incarnations, so that
// they refuse adds to the ledger if they are ever started again.
func (c *Client) Salvage(ctx context.Context, id uint64, gone []string) (Loss, error) {
	if _, err := c.recover(ctx, id, false); !errors.Is(err, ErrTooFewBookies) && !errors.Is(err, ErrCorrupt) {
		return NoLoss, err
	}

	record, version, err := c.readJournalled(ctx, id)
	if err == nil && record.State != protocol.Closed {
		err = c.retireIncarnations(ctx, record, gone)
	}
	if err != nil {
		return NoLoss, err
	}

	salvage := protocol.NewSalvage(record, version, gone)
	record, err = c.runRecovery(ctx, salvage)
	if err != nil {
		return NoLoss, err
	}
	if record.LastEntry < salvage.HighestConfirmed() {
		return CertainLoss, nil
	}
	return PossibleLoss, nil
}

// retireIncarnations ends the incarnation of each member of the last fragment that is named in gone. It changes
// nothing unless all the other members answer a probe, since the salvage would fail without them.
func (c *Client) retireIncarnations(ctx context.Context, record *recordsv1.Ledger, gone []string) error {
	var retiring []string
	for _, member := range protocol.Ensemble(protocol.LastFragment(record)) {
		if slices.Contains(gone, member.ID) {
			retiring = append(retiring, member.ID)
			continue
		}
		_, err := call(ctx, c.peer(member.ID), 0, bookiev1.BookieServiceClient.Probe, &bookiev1.ProbeRequest{})
		if err != nil {
			return fmt.Errorf("%w to salvage ledger %d: bookie %s is not named as gone, and does not answer: %w",
				ErrTooFewBookies, record.Id, member.ID, err)
		}
	}

	for _, id := range retiring {
		err := roster.Update(ctx, c.store, id, func(record *recordsv1.Bookie) bool {
			cluster.RetireIncarnation(record, rand.Uint64()|1)
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}
