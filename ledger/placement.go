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

// probeTimeout bounds what a frozen bookie, or metadata store, adds to a placement.
const probeTimeout = 2 * time.Second

// terms is what a ledger asks of its bookies.
type terms struct {
	quorum fencing.Quorum
	pool   string
}

func termsOf(record *recordsv1.Ledger) terms {
	return terms{cluster.QuorumOf(record.Quorum), record.Pool}
}

// candidate is a bookie that has joined the cluster.
type candidate struct {
	member     protocol.Member
	pool, rack string
	leaving    bool
	// A doubtful one is not registered or not writable, as far as the metadata store knows.
	doubtful, probed bool
	// unfit is the outcome of its probe.
	unfit error
}

// candidates lists the bookies in an order that is random, but favours free space
// and puts those that have just failed last.
func (c *Client) candidates(ctx context.Context) ([]candidate, error) {
	bookies, err := roster.List(ctx, c.store)
	if err != nil {
		return nil, fmt.Errorf("list bookies: %w", err)
	}
	placement.Shuffle(bookies, roster.Bookie.GetFreeBytes, func(roster.Bookie) float64 { return rand.Float64() })
	var likely, suspected []candidate
	for _, bookie := range bookies {
		next := candidate{
			member: protocol.Member{ID: bookie.Id, Incarnation: bookie.Incarnation}, pool: bookie.Pool, rack: bookie.Rack, leaving: bookie.IsLeaving(),
			doubtful: bookie.Registration == nil || bookie.Full || bookie.Mode != cluster.Normal,
		}
		if c.peer(bookie.Id).setAddress(bookie.Address); c.peer(bookie.Id).suspected() {
			suspected = append(suspected, next)
		} else {
			likely = append(likely, next)
		}
	}
	return append(likely, suspected...), nil
}

func inPool(pool string, candidates []candidate) []candidate {
	return slices.DeleteFunc(candidates, func(c candidate) bool { return c.pool != pool || c.leaving })
}

// probe asks the bookie itself, since registrations lag behind both deaths and returns.
func (c *Client) probe(ctx context.Context, candidate *candidate) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	ask := func() (*bookiev1.ProbeResponse, error) {
		return call(ctx, c.peer(candidate.member.ID), 0, bookiev1.BookieServiceClient.Probe, &bookiev1.ProbeRequest{})
	}
	response, err := ask()
	// The connection may have been one to its last process, whose end shows only when it is used.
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

// survey is how a placement learns of bookies.
type survey struct {
	list  func(context.Context) ([]candidate, error)
	probe func(context.Context, *candidate)
}

type listing struct {
	candidates []candidate
	err        error
}

// sharedSurvey keeps the cost of a bookie's absence from growing with the number
// of writers that keep looking for it.
func (c *Client) sharedSurvey() survey {
	return survey{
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
			if asked.unfit = cmp.Or(err, shared.unfit); asked.unfit == nil {
				asked.member = shared.member
			}
		},
	}
}

func (c *Client) freshSurvey() survey { return survey{list: c.candidates, probe: c.probe} }

// choose returns fit members for as many vacancies as it can, in their order. Once it
// needs doubtful candidates it probes many at a time, so that their timeouts overlap.
func (s survey) choose(ctx context.Context, layout placement.Layout, vacant []int, candidates []candidate) (fit []protocol.Member, unfit []candidate) {
	for {
		var likely, round []*candidate
		var racks []string
		for i := range candidates {
			if c := &candidates[i]; !c.doubtful {
				likely, racks = append(likely, c), append(racks, c.rack)
			} else if len(round) < len(vacant)+fencing.MaxEnsemble {
				round = append(round, c)
			}
		}
		if fit = nil; len(likely) >= len(vacant) {
			round = nil
		}
		for _, i := range layout.Fill(vacant, racks) {
			if fit = append(fit, likely[i].member); !likely[i].probed {
				round = append(round, likely[i])
			}
		}
		if len(round) == 0 {
			return fit, unfit
		}
		s.probeAll(ctx, round)
		for _, c := range round {
			if c.doubtful, c.probed = false, true; c.unfit != nil {
				unfit = append(unfit, *c)
			}
		}
		candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return c.unfit != nil })
	}
}

func (s survey) probeAll(ctx context.Context, candidates []*candidate) {
	var probes sync.WaitGroup
	for _, c := range candidates {
		probes.Go(func() { s.probe(ctx, c) })
	}
	probes.Wait()
}

// CheckPlacement returns the error, if any, for which a ledger with this quorum
// and pool could not be created now. Zero values stand for the defaults.
func (c *Client) CheckPlacement(ctx context.Context, quorum fencing.Quorum, pool string) error {
	_, err := c.newEnsemble(ctx, cmp.Or(quorum, c.options.Quorum), cmp.Or(pool, placement.DefaultPool))
	return err
}

// newEnsemble makes up the numbers with bookies that are down, spread evenly,
// as long as every write set keeps an ack quorum of live ones.
func (c *Client) newEnsemble(ctx context.Context, quorum fencing.Quorum, pool string) ([]protocol.Member, error) {
	if err := cmp.Or(quorum.Validate(), placement.ValidatePool(pool)); err != nil {
		return nil, err
	}
	candidates, err := c.candidates(ctx)
	if err != nil {
		return nil, err
	}
	if candidates = inPool(pool, candidates); len(candidates) < quorum.Ensemble {
		return nil, fmt.Errorf("%w: quorum %v needs %d and the cluster has %d in pool %q; add bookies, or ask for a smaller quorum or another pool",
			ErrTooFewBookies, quorum, quorum.Ensemble, len(candidates), pool)
	}
	layout := placement.NewLayout(quorum)
	fit, unfit := c.freshSurvey().choose(ctx, layout, layout.Slots(), candidates)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	writable, missing := len(fit), quorum.Ensemble-len(fit)
	ensemble, live := make([]protocol.Member, quorum.Ensemble), quorum.All()
	for i := range missing {
		position := i * quorum.Ensemble / missing
		ensemble[position] = unfit[i].member
		live &^= fencing.Slot(position)
	}
	for position := range ensemble {
		if live.Has(position) {
			ensemble[position], fit = fit[0], fit[1:]
		}
	}
	if quorum.Writable(live) {
		return ensemble, nil
	}
	err = fmt.Errorf("%w: only %d of %d are writable, which is not enough for quorum %v; start or add bookies",
		ErrTooFewBookies, writable, len(candidates), quorum)
	for _, down := range unfit[:missing] {
		err = protocol.Blame(err, down.member.ID, down.unfit)
	}
	return nil, err
}

// replacements answers a Pick. Without the metadata store it can still find
// that a member has returned.
func (c *Client) replacements(ctx context.Context, ledger terms, pick *protocol.Pick) map[int]protocol.Member {
	s := c.freshSurvey()
	if pick.MayReturn {
		s = c.sharedSurvey()
	}
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	candidates, listErr := s.list(bounded)
	cancel()
	layout := placement.NewLayout(ledger.quorum)
	others := slices.DeleteFunc(candidates, func(known candidate) bool {
		position := slices.IndexFunc(pick.Ensemble, func(member protocol.Member) bool { return member.ID == known.member.ID })
		if position >= 0 {
			layout.Racks[position] = known.rack
		}
		return position >= 0
	})
	spares, _ := s.choose(ctx, layout, pick.Vacant, inPool(ledger.pool, others))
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
	s.probeAll(ctx, former)
	for i, position := range unfilled {
		// A new incarnation needs a new fragment, and so the metadata store.
		if back := former[i]; back.unfit == nil && (back.member == pick.Ensemble[position] || listErr == nil) {
			offers[position] = back.member
		}
	}
	return offers
}
