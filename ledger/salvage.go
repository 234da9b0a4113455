package ledger

import (
	"context"
	"errors"
	"math/rand/v2"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/admission"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/roster"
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
	for _, bookieID := range gone {
		err := roster.Update(ctx, c.store, bookieID, func(record *recordsv1.Bookie) bool {
			admission.Retire(record, rand.Uint64()|1)
			return true
		})
		if err != nil {
			return NoLoss, err
		}
	}
	record, version, err := c.readJournalled(ctx, id)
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
