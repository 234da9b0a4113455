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
	// callTimeout is generous, since Pebble searches a damaged block for a flipped bit.
	callTimeout = 30 * time.Second
	pollPause   = 100 * time.Millisecond
)

// witness is a bookie whose process has started since the restore began.
type witness struct {
	protocol.Member
	pool    string
	service bookiev1.BookieServiceClient
}

func ask[Request, Response any](ctx context.Context, w *witness,
	method func(bookiev1.BookieServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	ctx, cancel := context.WithTimeout(rpc.ForBookie(ctx, w.ID), callTimeout)
	defer cancel()
	response, err := method(w.service, ctx, request)
	if err != nil {
		return nil, fmt.Errorf("bookie %s: %w", w.ID, rpc.Plain(err))
	}
	return response, nil
}

// awaitBookies waits for all that the backup has, and any that have joined since.
func (r *restore) awaitBookies(ctx context.Context, pool *rpc.Pool) (map[string]*witness, error) {
	witnesses, told := map[string]*witness{}, ""
	for deadline, lastArrival := time.Now().Add(r.Wait), time.Now(); ; {
		bookies, err := roster.List(ctx, r.store)
		if err != nil {
			return nil, err
		}
		var missing []string
		for _, b := range bookies {
			if witnesses[b.Id] != nil || slices.Contains(r.Without, b.Id) {
				continue
			}
			w, err := r.greet(ctx, pool, b)
			switch code := status.Code(err); {
			case code == codes.Unauthenticated || code == codes.PermissionDenied:
				return nil, err
			case w != nil:
				witnesses[b.Id], lastArrival = w, time.Now()
			case b.Mode == cluster.Decommissioned:
			case err != nil:
				missing = append(missing, err.Error())
			default:
				missing = append(missing, "bookie "+b.Id)
			}
		}
		if more := max(1, r.Bookies) - len(witnesses) - len(missing); more > 0 {
			missing = append(missing, fmt.Sprint(more, " more"))
		}
		switch awaited := strings.Join(missing, ", "); {
		case awaited == "" && time.Since(lastArrival) >= r.Settle:
			return witnesses, nil
		case awaited != "" && time.Now().After(deadline):
			return nil, fmt.Errorf("gave up waiting for %s; start each with this --metadata, or name it in --without if it is gone for good", awaited)
		case awaited != "" && awaited != told:
			told = awaited
			r.Progress("waiting for " + awaited + " to start with this metadata")
		}
		if err := background.Pause(ctx, pollPause); err != nil {
			return nil, err
		}
	}
}

// greet returns nil for a bookie that has not joined this era.
func (r *restore) greet(ctx context.Context, pool *rpc.Pool, b roster.Bookie) (*witness, error) {
	if b.Registration == nil {
		return nil, nil
	}
	conn, err := pool.Get(b.Registration.Address)
	if err != nil {
		return nil, err
	}
	w := &witness{Member: protocol.Member{ID: b.Id}, pool: b.Pool, service: bookiev1.NewBookieServiceClient(conn)}
	probe, err := ask(ctx, w, bookiev1.BookieServiceClient.Probe, &bookiev1.ProbeRequest{})
	if err != nil || probe.Era != r.era || probe.BookieId != b.Id {
		return nil, err
	}
	w.Incarnation = probe.Incarnation
	return w, nil
}

// holding is one bookie's copy of a ledger.
type holding struct {
	*witness
	firstEntry, trimmedBefore int64
}

// census is what the bookies have.
type census struct {
	witnesses map[string]*witness
	held      map[uint64][]holding
	// deleted has a ledger if any bookie has its tombstone, which only a deletion leaves.
	deleted map[uint64]bool
	// absent are the backup's bookies that were not asked, or have lost their disks since.
	absent []string
}

// isPresent reports whether a member still has the disk that it had.
func (c *census) isPresent(member protocol.Member) bool {
	return c.witnesses[member.ID] != nil && c.witnesses[member.ID].Member == member
}

func (r *restore) takeCensus(ctx context.Context, witnesses map[string]*witness) (*census, error) {
	c := &census{witnesses: witnesses, held: map[uint64][]holding{}, deleted: map[uint64]bool{}}
	for id, record := range r.bookies {
		if record.Mode != cluster.Decommissioned && !c.isPresent(protocol.Member{ID: id, Incarnation: record.Incarnation}) {
			c.absent = append(c.absent, id)
		}
	}
	var mu sync.Mutex
	var highest uint64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.ParallelReads)
	for w := range maps.Values(witnesses) {
		group.Go(func() error {
			note := func(ledger *bookiev1.Holding, deleted bool) {
				mu.Lock()
				defer mu.Unlock()
				if highest = max(highest, ledger.LedgerId); deleted {
					c.deleted[ledger.LedgerId] = true
				} else {
					c.held[ledger.LedgerId] = append(c.held[ledger.LedgerId], holding{w, ledger.FirstEntry, ledger.TrimmedBefore})
				}
			}
			if err := r.fenceOpenLedgers(ctx, w); err != nil {
				return err
			}
			return cmp.Or(w.list(ctx, false, note), w.list(ctx, true, note))
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return c, r.checkEra(highest)
}

// fenceOpenLedgers comes before the listing, so that one found empty stays so.
func (r *restore) fenceOpenLedgers(ctx context.Context, w *witness) error {
	for id, record := range r.ledgers {
		if record.State == protocol.Closed || !slices.Contains(protocol.Ensemble(protocol.LastFragment(record)), w.Member) {
			continue
		}
		if _, err := w.fence(ctx, id); err != nil && status.Code(err) != codes.NotFound && status.Code(err) != codes.DataLoss {
			return err
		}
	}
	return nil
}

func (w *witness) fence(ctx context.Context, id uint64) (*bookiev1.FenceResponse, error) {
	return ask(ctx, w, bookiev1.BookieServiceClient.Fence, &bookiev1.FenceRequest{LedgerId: id, Incarnation: w.Incarnation})
}

func (w *witness) list(ctx context.Context, deleted bool, note func(*bookiev1.Holding, bool)) error {
	for request := (&bookiev1.ListLedgersRequest{Deleted: deleted}); ; {
		page, err := ask(ctx, w, bookiev1.BookieServiceClient.ListLedgers, request)
		if err != nil || len(page.Ledgers) == 0 {
			return err
		}
		for _, ledger := range page.Ledgers {
			note(ledger, deleted)
			request.AfterId = ledger.LedgerId
		}
	}
}
