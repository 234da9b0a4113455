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

// listTimeout is generous, since Pebble searches a damaged block for a flipped bit.
const listTimeout = 30 * time.Second

// census is which ledgers the bookies have.
type census struct {
	holders map[uint64][]string
	// trimmedBefore is the first entry that a ledger's holders have kept.
	trimmedBefore map[uint64]int64
	// deleted has a ledger if any bookie has its tombstone, which only a deletion leaves.
	deleted map[uint64]bool
}

func (r *restore) takeCensus(ctx context.Context, present *attendance) (*census, error) {
	c := &census{holders: map[uint64][]string{}, trimmedBefore: map[uint64]int64{}, deleted: map[uint64]bool{}}
	for _, id := range slices.Sorted(maps.Keys(present.descriptions)) {
		err := r.listLedgers(ctx, id, false, func(held *bookiev1.Holding) {
			c.holders[held.LedgerId] = append(c.holders[held.LedgerId], id)
			c.trimmedBefore[held.LedgerId] = max(c.trimmedBefore[held.LedgerId], held.TrimmedBefore)
		})
		if err == nil {
			err = r.listLedgers(ctx, id, true, func(held *bookiev1.Holding) { c.deleted[held.LedgerId] = true })
		}
		if err != nil {
			return nil, fmt.Errorf("bookie %s: %w", id, rpc.Plain(err))
		}
	}
	return c, nil
}

func (r *restore) listLedgers(ctx context.Context, bookieID string, deleted bool, note func(*bookiev1.Holding)) error {
	conn, err := r.bookies.Conn(ctx, bookieID)
	if err != nil {
		return err
	}
	for request := (&bookiev1.ListLedgersRequest{Deleted: deleted}); ; {
		call, cancel := context.WithTimeout(rpc.ForBookie(ctx, bookieID), listTimeout)
		page, err := bookiev1.NewBookieServiceClient(conn).ListLedgers(call, request)
		if cancel(); err != nil || len(page.Ledgers) == 0 {
			return err
		}
		for _, held := range page.Ledgers {
			note(held)
			request.AfterId = held.LedgerId
		}
	}
}
