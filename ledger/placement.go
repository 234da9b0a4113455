package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
)

// probeTimeout bounds a probe or a listing of the bookies, so that a frozen bookie or metadata store delays the
// choice of an ensemble only briefly. tellBookies uses the same bound.
const probeTimeout = 2 * time.Second

// requirements is the part of a ledger's record that governs the choice of its bookies.
type requirements struct {
	quorum fencing.Quorum
	pool   string
}

func requirementsOf(record *recordsv1.Ledger) requirements {
	return requirements{cluster.QuorumOf(record.Quorum), record.Pool}
}

// candidate is a bookie that has joined the cluster.
type candidate struct {
	member     protocol.Member
	pool, rack string
	// leaving is set for a bookie that is draining or decommissioned. It gets no new ledgers.
	leaving bool
	// unlikely is set if the metadata store shows the bookie as unregistered or not writable. That may be out of
	// date, so the bookie is still probed if the others are too few.
	unlikely bool
	probed   bool
	// unfit is why the probe found that the bookie cannot take adds, or nil.
	unfit error
}

// candidates lists all bookies in a random order that favours free space, with the suspected ones last. It also
// refreshes the address of each peer.
func (c *Client) candidates(ctx context.Context) ([]candidate, error) {
	bookies, err := roster.List(ctx, c.store)
	if err != nil {
		return nil, fmt.Errorf("list bookies: %w", err)
	}
	placement.Shuffle(bookies, roster.Bookie.GetFreeBytes, func(roster.Bookie) float64 { return rand.Float64() })

	var trusted, suspected []candidate
	for _, bookie := range bookies {
		next := candidate{
			member:   protocol.Member{ID: bookie.Id, Incarnation: bookie.Incarnation},
			pool:     bookie.Pool,
			rack:     bookie.Rack,
			leaving:  bookie.IsLeaving(),
			unlikely: bookie.Registration == nil || bookie.Full || bookie.Mode != cluster.Normal,
		}
		p := c.peer(bookie.Id)
		p.setAddress(bookie.Address)
		if p.suspected() {
			suspected = append(suspected, next)
		} else {
			trusted = append(trusted, next)
		}
	}
	return append(trusted, suspected...), nil
}

// inPool filters candidates in place, keeping those that are in pool and not leaving.
func inPool(pool string, candidates []candidate) []candidate {
	return slices.DeleteFunc(candidates, func(c candidate) bool { return c.pool != pool || c.leaving })
}

// probe asks a bookie whether it takes adds, and sets candidate.unfit if it does not. If it does, probe updates
// candidate.member to the bookie's current incarnation. The bookie's registration is no substitute for a probe,
// because it lags behind both a crash and a restart.
func (c *Client) probe(ctx context.Context, candidate *candidate) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	ask := func() (*bookiev1.ProbeResponse, error) {
		return call(ctx, c.peer(candidate.member.ID), 0, bookiev1.BookieServiceClient.Probe, &bookiev1.ProbeRequest{})
	}
	response, err := ask()
	// Try once more. If the bookie has restarted, the first call may have used a connection to the old process,
	// which shows that it is broken only when it is used.
	if status.Code(err) == codes.Unavailable {
		response, err = ask()
	}
	switch {
	case err != nil:
		candidate.unfit = err
	case response.BookieId != candidate.member.ID:
		candidate.unfit = errors.New("another bookie has its address")
	case response.ReadOnly && (!response.TakesTier1 || !c.options.Tier1):
		candidate.unfit = ErrStorageFull
	default:
		candidate.member.Incarnation = response.Incarnation
	}
}

// finder finds writable bookies. Its two functions are Client.candidates and Client.probe, either called
// directly (freshFinder) or with their results shared (sharedFinder).
type finder struct {
	list  func(context.Context) ([]candidate, error)
	probe func(context.Context, *candidate)
}

// listing is the result of Client.candidates.
type listing struct {
	candidates []candidate
	err        error
}

// sharedFinder returns a finder whose listings and probes are shared among the client's writers, and so may
// be slightly stale. While a bookie is down, each of its writers looks for it several times a second. Sharing
// keeps that load from growing with the number of writers.
func (c *Client) sharedFinder() finder {
	return finder{
		list: func(ctx context.Context) ([]candidate, error) {
			shared, err := c.listing.get(ctx, func() listing {
				ctx, cancel := context.WithTimeout(c.ctx, probeTimeout)
				defer cancel()
				candidates, err := c.candidates(ctx)
				return listing{candidates, err}
			})
			return slices.Clone(shared.candidates), cmp.Or(err, shared.err)
		},
		probe: func(ctx context.Context, asked *candidate) {
			id := asked.member.ID
			shared, err := c.peer(id).probed.get(ctx, func() candidate {
				probed := candidate{member: protocol.Member{ID: id}}
				c.probe(c.ctx, &probed)
				return probed
			})
			asked.unfit = cmp.Or(err, shared.unfit)
			if asked.unfit == nil {
				asked.member = shared.member
			}
		},
	}
}

// freshFinder returns a finder that makes its own listings and probes.
func (c *Client) freshFinder() finder { return finder{list: c.candidates, probe: c.probe} }

// choose finds members for the vacant slots. fit[i] is the member for vacant[i], and fit is shorter than
// vacant if too few bookies are writable. unfit has the candidates that failed their probes.
//
// It works in rounds: it picks the best candidates, probes them, and picks again without those that failed. If
// the likely candidates are too few, a round also probes many unlikely ones, so that their timeouts overlap.
func (f finder) choose(
	ctx context.Context, layout placement.Layout, vacant []int, candidates []candidate,
) (fit []protocol.Member, unfit []candidate) {
	for {
		var likely, round []*candidate
		var racks []string
		for i := range candidates {
			c := &candidates[i]
			if !c.unlikely {
				likely = append(likely, c)
				racks = append(racks, c.rack)
			} else if len(round) < len(vacant)+fencing.MaxEnsemble {
				round = append(round, c)
			}
		}
		if len(likely) >= len(vacant) {
			round = nil
		}

		fit = nil
		for _, i := range layout.Fill(vacant, racks) {
			fit = append(fit, likely[i].member)
			if !likely[i].probed {
				round = append(round, likely[i])
			}
		}
		if len(round) == 0 {
			return fit, unfit
		}

		f.probeAll(ctx, round)
		for _, c := range round {
			c.unlikely = false
			c.probed = true
			if c.unfit != nil {
				unfit = append(unfit, *c)
			}
		}
		candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return c.unfit != nil })
	}
}

// probeAll probes the candidates concurrently.
func (f finder) probeAll(ctx context.Context, candidates []*candidate) {
	var probes sync.WaitGroup
	for _, c := range candidates {
		probes.Go(func() { f.probe(ctx, c) })
	}
	probes.Wait()
}

// CheckPlacement checks that an ensemble for this quorum and pool can be chosen now, and otherwise returns
// the error that Create would. It creates nothing. Zero values stand for the defaults.
func (c *Client) CheckPlacement(ctx context.Context, quorum fencing.Quorum, pool string) error {
	_, err := c.newEnsemble(ctx, cmp.Or(quorum, c.options.Quorum), cmp.Or(pool, placement.DefaultPool))
	return err
}

// newEnsemble chooses the ensemble of a new ledger. If too few bookies are writable, it fills the remaining
// slots with bookies that are down or read-only, provided that every write set keeps an ack quorum of
// writable ones. So three bookies can still create 3/3/2 ledgers while one is down.
func (c *Client) newEnsemble(ctx context.Context, quorum fencing.Quorum, pool string) ([]protocol.Member, error) {
	if err := cmp.Or(quorum.Validate(), placement.ValidatePool(pool)); err != nil {
		return nil, err
	}
	candidates, err := c.candidates(ctx)
	if err != nil {
		return nil, err
	}
	candidates = inPool(pool, candidates)
	if len(candidates) < quorum.Ensemble {
		return nil, fmt.Errorf("%w: quorum %v needs %d and the cluster has %d in pool %q; add bookies, or ask for a smaller quorum or another pool",
			ErrTooFewBookies, quorum, quorum.Ensemble, len(candidates), pool)
	}

	layout := placement.NewLayout(quorum)
	fit, unfit := c.freshFinder().choose(ctx, layout, layout.Slots(), candidates)
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	// Space the unfit bookies evenly, so that each write set gets as few of them as possible.
	writable := len(fit)
	missing := quorum.Ensemble - writable
	ensemble := make([]protocol.Member, quorum.Ensemble)
	live := quorum.All()
	for i := range missing {
		position := i * quorum.Ensemble / missing
		ensemble[position] = unfit[i].member
		live &^= fencing.Slot(position)
	}
	for position := range ensemble {
		if live.Has(position) {
			ensemble[position] = fit[0]
			fit = fit[1:]
		}
	}
	if quorum.Writable(live) {
		return ensemble, nil
	}

	err = fmt.Errorf("%w: only %d of %d are writable, which is not enough for quorum %v; start or add bookies",
		ErrTooFewBookies, writable, len(candidates), quorum)
	for _, down := range unfit[:missing] {
		err = protocol.AddCause(err, down.member.ID, down.unfit)
	}
	return nil, err
}

// replacements returns the offers that answer a Pick. It prefers spares, which are bookies outside the
// ensemble. If pick.MayReturn is set, a slot without a spare is offered its own bookie, should that answer
// again. That last step works even while the metadata store is down.
func (c *Client) replacements(ctx context.Context, ledger requirements, pick *protocol.Pick) map[int]protocol.Member {
	// The search right after a failure needs current answers. The later ones repeat, and can share theirs.
	f := c.freshFinder()
	if pick.MayReturn {
		f = c.sharedFinder()
	}
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	candidates, listErr := f.list(bounded)
	cancel()

	// Take the ensemble's own bookies out of the candidates, noting their racks in the layout.
	layout := placement.NewLayout(ledger.quorum)
	others := slices.DeleteFunc(candidates, func(known candidate) bool {
		position := slices.IndexFunc(pick.Ensemble, func(member protocol.Member) bool { return member.ID == known.member.ID })
		if position >= 0 {
			layout.Racks[position] = known.rack
		}
		return position >= 0
	})
	spares, _ := f.choose(ctx, layout, pick.Vacant, inPool(ledger.pool, others))
	offers := map[int]protocol.Member{}
	for i, spare := range spares {
		offers[pick.Vacant[i]] = spare
	}
	if !pick.MayReturn {
		return offers
	}

	unfilled := pick.Vacant[len(spares):]
	former := make([]*candidate, len(unfilled))
	for i, position := range unfilled {
		former[i] = &candidate{member: pick.Ensemble[position]}
	}
	f.probeAll(ctx, former)
	for i, position := range unfilled {
		// A bookie that returns with a new incarnation needs a new fragment. Offer it only if the metadata store
		// has just answered, since the writer stops confirming until that fragment is stored.
		back := former[i]
		if back.unfit == nil && (back.member == pick.Ensemble[position] || listErr == nil) {
			offers[position] = back.member
		}
	}
	return offers
}
