package format1

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

const (
	// callTimeout is long because a bookie can be slow to read a damaged block, which Pebble searches for a
	// flipped bit.
	callTimeout = 30 * time.Second
	pollPause   = 100 * time.Millisecond
)

// participant is a bookie that the restore asks. Only a bookie whose process has started since the restore
// began can be one.
type participant struct {
	protocol.Member
	// pool is the name of the bookie's placement pool.
	pool    string
	service bookiev1.BookieServiceClient
}

// ask calls a method on a bookie, with a timeout, and names the bookie in any error.
func ask[Request, Response any](ctx context.Context, p *participant,
	method func(bookiev1.BookieServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	ctx, cancel := context.WithTimeout(rpc.ForBookie(ctx, p.ID), callTimeout)
	defer cancel()
	response, err := method(p.service, ctx, request)
	if err != nil {
		return nil, fmt.Errorf("bookie %s: %w", p.ID, rpc.Plain(err))
	}
	return response, nil
}

// awaitBookies waits for the bookies in the backup, and for any others that join meanwhile. It does not wait
// for those that are decommissioned or named in Without.
func (r *restore) awaitBookies(ctx context.Context, pool *rpc.Pool) (map[string]*participant, error) {
	participants := map[string]*participant{}
	told := ""
	deadline := time.Now().Add(r.Wait)
	lastArrival := time.Now()
	for {
		bookies, err := roster.List(ctx, r.store)
		if err != nil {
			return nil, err
		}
		var missing []string
		for _, b := range bookies {
			if participants[b.Id] != nil || slices.Contains(r.Without, b.Id) {
				continue
			}
			p, err := r.probeBookie(ctx, pool, b)
			code := status.Code(err)
			switch {
			case code == codes.Unauthenticated || code == codes.PermissionDenied:
				return nil, err
			case p != nil:
				participants[b.Id] = p
				lastArrival = time.Now()
			case b.Mode == cluster.Decommissioned:
			case err != nil:
				missing = append(missing, err.Error())
			default:
				missing = append(missing, "bookie "+b.Id)
			}
		}
		if more := max(1, r.Bookies) - len(participants) - len(missing); more > 0 {
			missing = append(missing, fmt.Sprint(more, " more"))
		}

		awaited := strings.Join(missing, ", ")
		switch {
		case awaited == "" && time.Since(lastArrival) >= r.Settle:
			return participants, nil
		case awaited != "" && time.Now().After(deadline):
			return nil, fmt.Errorf("gave up waiting for %s; start each with this --metadata, "+
				"or name it in --without if it is gone for good", awaited)
		case awaited != "" && awaited != told:
			told = awaited
			r.Progress("waiting for " + awaited + " to start with this metadata")
		}
		if err := background.Pause(ctx, pollPause); err != nil {
			return nil, err
		}
	}
}

// probeBookie returns the bookie as a participant, or nil if it has not started since this restore began.
func (r *restore) probeBookie(ctx context.Context, pool *rpc.Pool, b roster.Bookie) (*participant, error) {
	if b.Registration == nil {
		return nil, nil
	}
	conn, err := pool.Get(b.Registration.Address)
	if err != nil {
		return nil, err
	}
	p := &participant{Member: protocol.Member{ID: b.Id}, pool: b.Pool, service: bookiev1.NewBookieServiceClient(conn)}
	probe, err := ask(ctx, p, bookiev1.BookieServiceClient.Probe, &bookiev1.ProbeRequest{})
	if err != nil || probe.Era != r.era || probe.BookieId != b.Id {
		return nil, err
	}
	p.Incarnation = probe.Incarnation
	return p, nil
}

// replica is one bookie's copy of a ledger.
type replica struct {
	*participant
	// firstEntry is the first entry that the bookie has. The entries before trimmedBefore were trimmed,
	// though some may still be there.
	firstEntry, trimmedBefore int64
}

// inventory is what the bookies in the restore hold.
type inventory struct {
	participants map[string]*participant
	// held has the replicas of each ledger, by ledger id.
	held map[uint64][]replica
	// deleted has a ledger if any bookie has its tombstone, which only a deletion leaves.
	deleted map[uint64]bool
	// absent has the ids of the backup's bookies that were not asked, or that have lost their disks since.
	absent []string
}

// isPresent reports whether a member takes part in the restore, with the same incarnation of its disk.
func (inv *inventory) isPresent(member protocol.Member) bool {
	return inv.participants[member.ID] != nil && inv.participants[member.ID].Member == member
}

// takeInventory fences the backup's open ledgers, and lists every bookie's ledgers and tombstones. It fails
// if a bookie has a ledger whose id is not below the new era.
func (r *restore) takeInventory(ctx context.Context, participants map[string]*participant) (*inventory, error) {
	inv := &inventory{participants: participants, held: map[uint64][]replica{}, deleted: map[uint64]bool{}}
	for id, record := range r.bookies {
		if record.Mode != cluster.Decommissioned && !inv.isPresent(protocol.Member{ID: id, Incarnation: record.Incarnation}) {
			inv.absent = append(inv.absent, id)
		}
	}

	var mu sync.Mutex
	var highest uint64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.ParallelReads)
	for p := range maps.Values(participants) {
		group.Go(func() error {
			note := func(ledger *bookiev1.Holding, deleted bool) {
				mu.Lock()
				defer mu.Unlock()
				highest = max(highest, ledger.LedgerId)
				if deleted {
					inv.deleted[ledger.LedgerId] = true
				} else {
					inv.held[ledger.LedgerId] = append(inv.held[ledger.LedgerId], replica{p, ledger.FirstEntry, ledger.TrimmedBefore})
				}
			}
			if err := r.fenceOpenLedgers(ctx, p); err != nil {
				return err
			}
			ledgersErr := p.list(ctx, false, note)
			tombstonesErr := p.list(ctx, true, note)
			return cmp.Or(ledgersErr, tombstonesErr)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return inv, r.checkEra(highest)
}

// fenceOpenLedgers fences, on one bookie, the backup's open ledgers whose last ensemble includes that bookie.
// It must run before the bookie's ledgers are listed, so that a ledger found to be empty stays empty.
func (r *restore) fenceOpenLedgers(ctx context.Context, p *participant) error {
	for id, record := range r.ledgers {
		if record.State == protocol.Closed || !slices.Contains(protocol.Ensemble(protocol.LastFragment(record)), p.Member) {
			continue
		}
		if _, err := p.fence(ctx, id); err != nil && status.Code(err) != codes.NotFound && status.Code(err) != codes.DataLoss {
			return err
		}
	}
	return nil
}

func (p *participant) fence(ctx context.Context, id uint64) (*bookiev1.FenceResponse, error) {
	return ask(ctx, p, bookiev1.BookieServiceClient.Fence, &bookiev1.FenceRequest{LedgerId: id, Incarnation: p.Incarnation})
}

// list calls note for each ledger that the bookie holds or, if deleted is set, for each of its tombstones.
func (p *participant) list(ctx context.Context, deleted bool, note func(*bookiev1.Holding, bool)) error {
	request := &bookiev1.ListLedgersRequest{Deleted: deleted}
	for {
		page, err := ask(ctx, p, bookiev1.BookieServiceClient.ListLedgers, request)
		if err != nil || len(page.Ledgers) == 0 {
			return err
		}
		for _, ledger := range page.Ledgers {
			note(ledger, deleted)
			request.AfterId = ledger.LedgerId
		}
	}
}
