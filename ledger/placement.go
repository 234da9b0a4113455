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

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// probeTimeout bounds what a frozen bookie, or metadata store, adds to a placement.
const probeTimeout = 2 * time.Second

// candidate is a bookie that has joined the cluster.
type candidate struct {
	member protocol.Member
	pool   string
	// doubt ranks it: 0 if it is registered, writable and has not just failed.
	doubt int
	// unfit is the outcome of its probe.
	unfit error
}

// candidates lists the bookies in random order, the likeliest to work first.
func (c *Client) candidates(ctx context.Context) ([]candidate, error) {
	bookies, err := cluster.Bookies(ctx, c.store)
	if err != nil {
		return nil, fmt.Errorf("list bookies: %w", err)
	}
	candidates := make([]candidate, len(bookies))
	for i, from := range rand.Perm(len(bookies)) {
		bookie := bookies[from]
		candidates[i].member = protocol.Member{ID: bookie.Id, Incarnation: bookie.Incarnation}
		candidates[i].pool = bookie.Pool
		c.peer(bookie.Id).setAddress(bookie.Address)
		if bookie.Registration == nil || bookie.Registration.ReadOnly {
			candidates[i].doubt = 2
		} else if c.peer(bookie.Id).suspected() {
			candidates[i].doubt = 1
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.doubt, b.doubt) })
	return candidates, nil
}

func inPool(pool string, candidates []candidate) []candidate {
	return slices.DeleteFunc(candidates, func(c candidate) bool { return c.pool != pool })
}

// probe asks the bookie itself, since registrations lag behind both deaths and returns.
func (c *Client) probe(ctx context.Context, candidate *candidate) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := call(ctx, c.peer(candidate.member.ID), 0, bookiev1.BookieServiceClient.Probe, &bookiev1.ProbeRequest{})
	switch {
	case err != nil:
		candidate.unfit = err
	case response.BookieId != candidate.member.ID:
		candidate.unfit = errors.New("another bookie has its address")
	case response.ReadOnly:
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

// choose probes candidates in order until wanted are fit. Once it comes to the
// doubtful ones it probes many at a time, so that their timeouts overlap.
func (s survey) choose(ctx context.Context, candidates []candidate, wanted int) (fit []protocol.Member, unfit []candidate) {
	for len(fit) < wanted && len(candidates) > 0 {
		round := candidates[:min(wanted-len(fit), len(candidates))]
		if round[len(round)-1].doubt > 0 {
			round = candidates[:min(len(round)+fencing.MaxEnsemble, len(candidates))]
		}
		var probes sync.WaitGroup
		for i := range round {
			probes.Go(func() { s.probe(ctx, &round[i]) })
		}
		probes.Wait()
		for _, probed := range round {
			if probed.unfit != nil {
				unfit = append(unfit, probed)
			} else if len(fit) < wanted {
				fit = append(fit, probed.member)
			}
		}
		candidates = candidates[len(round):]
	}
	return fit, unfit
}

// CheckPlacement returns the error, if any, for which a ledger with this quorum
// and pool could not be created now. Zero values stand for the defaults.
func (c *Client) CheckPlacement(ctx context.Context, quorum fencing.Quorum, pool string) error {
	_, err := c.newEnsemble(ctx, cmp.Or(quorum, c.options.Quorum), cmp.Or(pool, cluster.DefaultPool))
	return err
}

// newEnsemble makes up the numbers with bookies that are down, spread evenly,
// as long as every write set keeps an ack quorum of live ones.
func (c *Client) newEnsemble(ctx context.Context, quorum fencing.Quorum, pool string) ([]protocol.Member, error) {
	if err := cmp.Or(quorum.Validate(), cluster.ValidatePool(pool)); err != nil {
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
	fit, unfit := c.freshSurvey().choose(ctx, candidates, quorum.Ensemble)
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
		err = blame(err, down.member.ID, down.unfit)
	}
	return nil, err
}

// replacements answers a Pick. Without the metadata store it can still find
// that a member has returned.
func (c *Client) replacements(ctx context.Context, pool string, pick *protocol.Pick) map[int]protocol.Member {
	s := c.freshSurvey()
	if pick.MayReturn {
		s = c.sharedSurvey()
	}
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	candidates, listErr := s.list(bounded)
	cancel()
	spares, _ := s.choose(ctx, slices.DeleteFunc(inPool(pool, candidates), func(spare candidate) bool {
		return slices.ContainsFunc(pick.Ensemble, func(member protocol.Member) bool { return member.ID == spare.member.ID })
	}), len(pick.Vacant))
	offers := map[int]protocol.Member{}
	for i, spare := range spares {
		offers[pick.Vacant[i]] = spare
	}
	if !pick.MayReturn {
		return offers
	}
	var former []candidate
	for _, position := range pick.Vacant[len(spares):] {
		former = append(former, candidate{member: pick.Ensemble[position]})
	}
	returned, _ := s.choose(ctx, former, len(former))
	for _, member := range returned {
		position := slices.IndexFunc(pick.Ensemble, func(old protocol.Member) bool { return old.ID == member.ID })
		// A new incarnation needs a new fragment, and so the metadata store.
		if member == pick.Ensemble[position] || listErr == nil {
			offers[position] = member
		}
	}
	return offers
}
