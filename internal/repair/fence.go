package repair

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/repair/damage"
	"github.com/daybook-storage/daybook/ledger"
)

const fenceTimeout = 10 * time.Second

// ErrCannotFence means that a damaged record was not removed, because a writer that depends on it could not be
// fenced and might still get entries acknowledged.
var ErrCannotFence = errors.New("cannot fence the writer, so nothing was removed")

// FenceEverywhere fences a ledger on every bookie of the cluster, because the ledger's record is undecodable
// and its ensemble unknown. Every bookie must answer, except one that is down and that an operator has begun
// to decommission. It returns the ledger's identity, or 0 if no bookie knows it.
func (r *Repairer) FenceEverywhere(ctx context.Context, id uint64) (identity uint64, _ error) {
	view, err := r.Survey(ctx)
	if err != nil {
		return 0, err
	}
	for _, b := range view {
		if !b.IsUp() && !b.IsLeaving() {
			return 0, fmt.Errorf("%w: bookie %s is down and may hold ledger %d; start it, or begin to decommission it", ErrCannotFence, b.Id, id)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, fenceTimeout)
	defer cancel()
	var found atomic.Uint64
	var fences errgroup.Group
	fences.SetLimit(cluster.ParallelReads)
	for _, b := range view {
		if !b.IsUp() {
			continue
		}
		fences.Go(func() error {
			service, err := r.serviceOf(b)
			var fenced *bookiev1.FenceResponse
			if err == nil {
				fenced, err = service.Fence(ctx, &bookiev1.FenceRequest{LedgerId: id, Incarnation: b.member().Incarnation, AnyIdentity: true})
			}
			found.CompareAndSwap(0, fenced.GetLedgerIdentity())
			if err != nil {
				return fmt.Errorf("%w: bookie %s: %w", ErrCannotFence, b.Id, err)
			}
			return nil
		})
	}
	err = fences.Wait()
	return found.Load(), err
}

// FenceTails stops the writer of a segment or log whose head is missing or undecodable. The head had the tail's
// id, so FenceTails calls suspect for each unclosed ledger that was made for a segment or log of the kind that tag
// names, and fences those for which it returns true. It also fences every ledger whose own record is undecodable,
// since any of them may be the tail.
func (r *Repairer) FenceTails(ctx context.Context, tag string, suspect damage.Suspect) error {
	var unclosed []Stored
	var undecodable []*adminv1.UndecodableRecord
	err := r.eachPage(ctx, func(page Page) {
		for _, stored := range page.Ledgers {
			if stored.State != protocol.Closed && mayBeChained(stored, tag) {
				unclosed = append(unclosed, stored)
			}
		}
		undecodable = append(undecodable, page.Undecodable...)
	})
	if err != nil {
		return err
	}

	for _, record := range undecodable {
		id, _ := cluster.Ledgers.ID(record.Path)
		if _, err := r.FenceEverywhere(ctx, id); err != nil {
			return err
		}
	}
	for _, stored := range unclosed {
		suspected, err := suspect(stored.Id, string(stored.Custom[tag]))
		if err != nil {
			return err
		}
		if !suspected {
			continue
		}
		if err := r.Ledgers.Fence(ctx, stored.Id); err != nil && !errors.Is(err, ledger.ErrNotFound) {
			return fmt.Errorf("%w: ledger %d: %w; start the bookies that are down", ErrCannotFence, stored.Id, err)
		}
	}
	return nil
}

// mayBeChained reports whether a ledger may belong to a segment or log of the kind that tag names. The tag alone
// does not show that, because a program may use the same key in a ledger of its own. A record of format 1 has no
// identity and no Chained flag, so there it is enough that the tag is the only key.
func mayBeChained(stored Stored, tag string) bool {
	if len(stored.Custom[tag]) == 0 {
		return false
	}
	return stored.Chained || (stored.Identity == 0 && len(stored.Custom) == 1)
}
