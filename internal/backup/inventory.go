package backup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// listTimeout is long because a bookie can be slow to read a damaged block, which Pebble searches for a
// flipped bit.
const listTimeout = 30 * time.Second

// inventory is what the bookies in a restore hold. Its maps are keyed by ledger id.
type inventory struct {
	// storedOn has the ids of the bookies that hold some of a ledger.
	storedOn map[uint64][]string
	// trimmedBefore is the highest entry id before which any bookie has trimmed a ledger.
	trimmedBefore map[uint64]int64
	// deleted has a ledger if any bookie has its tombstone, which only a deletion leaves.
	deleted map[uint64]bool
}

func (r *restore) takeInventory(ctx context.Context, present *participants) (*inventory, error) {
	inv := &inventory{storedOn: map[uint64][]string{}, trimmedBefore: map[uint64]int64{}, deleted: map[uint64]bool{}}
	for _, id := range slices.Sorted(maps.Keys(present.descriptions)) {
		err := r.listLedgers(ctx, id, false, func(held *bookiev1.Holding) {
			inv.storedOn[held.LedgerId] = append(inv.storedOn[held.LedgerId], id)
			inv.trimmedBefore[held.LedgerId] = max(inv.trimmedBefore[held.LedgerId], held.TrimmedBefore)
		})
		if err == nil {
			err = r.listLedgers(ctx, id, true, func(held *bookiev1.Holding) { inv.deleted[held.LedgerId] = true })
		}
		if err != nil {
			return nil, fmt.Errorf("bookie %s: %w", id, rpc.Plain(err))
		}
	}
	return inv, nil
}

// listLedgers calls note for each ledger that a bookie holds or, if deleted is set, for each of its
// tombstones.
func (r *restore) listLedgers(ctx context.Context, bookieID string, deleted bool, note func(*bookiev1.Holding)) error {
	conn, err := r.bookies.Conn(ctx, bookieID)
	if err != nil {
		return err
	}
	request := &bookiev1.ListLedgersRequest{Deleted: deleted}
	for {
		call, cancel := context.WithTimeout(rpc.ForBookie(ctx, bookieID), listTimeout)
		page, err := bookiev1.NewBookieServiceClient(conn).ListLedgers(call, request)
		cancel()
		if err != nil || len(page.Ledgers) == 0 {
			return err
		}
		for _, held := range page.Ledgers {
			note(held)
			request.AfterId = held.LedgerId
		}
	}
}
