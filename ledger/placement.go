package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
)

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
	// silent is set if the bookie has not answered a hasty probe, and nothing else speaks against it.
	silent bool
}

// candidates returns bookies in a random order that favours free space, with the suspected ones last. It also
// refreshes the address of each peer.
func (c *Client) candidates(bookies []roster.Bookie) []candidate {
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
	return append(trusted, suspected...)
}

// inPool filters candidates in place, keeping those that are in pool and not leaving.
func inPool(pool string, candidates []candidate) []candidate {
	return slices.DeleteFunc(candidates, func(c candidate) bool { return c.pool != pool || c.leaving })
}

// choose finds members for the vacant slots. fit[i] is the member for vacant[i], and fit is shorter than
// vacant if too few bookies are writable. unfit has the candidates that failed their probes.
//
// It works in rounds: it picks the best candidates, probes them, and picks again without those that failed. If
// the likely candidates are too few, a round also probes many unlikely ones, so that their timeouts overlap.
func (p prober) choose(ctx context.Context, layout placement.Layout, vacant []int, candidates []candidate) (fit, unfit []candidate) {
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
			fit = append(fit, *likely[i])
			if !likely[i].probed {
				round = append(round, likely[i])
			}
		}
		if len(round) == 0 {
			return fit, unfit
		}

		p.probeAll(ctx, round)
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

// CheckPlacement checks that an ensemble for this quorum and pool can be chosen now, and otherwise returns
// the error that Create would. It creates nothing. Zero values stand for the defaults.
func (c *Client) CheckPlacement(ctx context.Context, quorum fencing.Quorum, pool string) error {
	_, _, err := c.newEnsemble(ctx, cmp.Or(quorum, c.options.Quorum), cmp.Or(pool, placement.DefaultPool))
	return err
}

// newEnsemble chooses the ensemble of a new ledger. If too few bookies are writable, it fills the remaining
// slots with bookies that are down or read-only, provided that every write set keeps an ack quorum of
// writable ones. So three bookies can still create 3/3/2 ledgers while one is down. It also returns those members.
//
// Writes may be waiting, so it first goes by the cached roster and waits for no slow bookie. Only if that fails
// does it bring the whole roster up to date, and give each bookie its full time to answer.
func (c *Client) newEnsemble(ctx context.Context, quorum fencing.Quorum, pool string) ([]protocol.Member, []candidate, error) {
	if err := cmp.Or(quorum.Validate(), placement.ValidatePool(pool)); err != nil {
		return nil, nil, err
	}
	bookies, err := c.roster.List(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("list bookies: %w", err)
	}
	ensemble, unfit, err := prober{client: c, hasty: true}.chooseEnsemble(ctx, quorum, pool, bookies)
	if err == nil && c.mayTakeLedgers(ctx, pool, ensemble) {
		return ensemble, unfit, nil
	}

	bookies, err = c.roster.ListCurrent(ctx, func(string) bool { return true })
	if err != nil {
		return nil, nil, fmt.Errorf("list bookies: %w", err)
	}
	return prober{client: c, timeout: c.options.BookieTimeout, takesLaggards: true}.chooseEnsemble(ctx, quorum, pool, bookies)
}

// mayTakeLedgers reports whether the current records of members still have them in pool, and not leaving.
func (c *Client) mayTakeLedgers(ctx context.Context, pool string, members []protocol.Member) bool {
	isMember := func(id string) bool {
		return slices.ContainsFunc(members, func(member protocol.Member) bool { return member.ID == id })
	}
	bookies, err := c.roster.ListCurrent(ctx, isMember)
	return err == nil && !slices.ContainsFunc(bookies, func(b roster.Bookie) bool {
		return isMember(b.Id) && (b.Pool != pool || b.IsLeaving())
	})
}

// chooseEnsemble is one attempt of newEnsemble.
func (p prober) chooseEnsemble(
	ctx context.Context, quorum fencing.Quorum, pool string, bookies []roster.Bookie,
) ([]protocol.Member, []candidate, error) {
	candidates := inPool(pool, p.client.candidates(bookies))
	if len(candidates) < quorum.Ensemble {
		return nil, nil, fmt.Errorf("%w: quorum %v needs %d and the cluster has %d in pool %q; add bookies, or ask for a smaller quorum or another pool",
			ErrTooFewBookies, quorum, quorum.Ensemble, len(candidates), pool)
	}
	layout := placement.NewLayout(quorum)
	fit, unfit := p.choose(ctx, layout, layout.Slots(), candidates)
	if err := ctx.Err(); err != nil {
		return nil, nil, err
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
		if !live.Has(position) {
			continue
		}
		ensemble[position] = fit[0].member
		if fit[0].silent {
			live &^= fencing.Slot(position)
		}
		fit = fit[1:]
	}
	if quorum.Writable(live) {
		return ensemble, unfit[:missing], nil
	}

	err := fmt.Errorf("%w: only %d of %d are writable, which is not enough for quorum %v; start or add bookies",
		ErrTooFewBookies, writable, len(candidates), quorum)
	for _, down := range unfit[:missing] {
		err = protocol.AddCause(err, down.member.ID, down.unfit)
	}
	return nil, nil, err
}

// replacements returns the offers that answer a Pick. It prefers spares, which are bookies outside the
// ensemble. If pick.MayReturn is set, a slot without a spare is offered its own bookie, should that answer
// again. That last step works even while the metadata store is down.
func (c *Client) replacements(ctx context.Context, ledger requirements, pick *protocol.Pick) map[int]protocol.Member {
	// The search right after a failure needs current answers. The later ones repeat, and can use recent ones.
	p := prober{client: c, timeout: probeTimeout, reusesAnswers: pick.MayReturn, takesLaggards: pick.Stalled}
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	bookies, _ := c.roster.List(bounded) // without a list there are no spares
	candidates := c.candidates(bookies)

	// Take the ensemble's own bookies out of the candidates, noting their racks in the layout.
	layout := placement.NewLayout(ledger.quorum)
	others := slices.DeleteFunc(candidates, func(known candidate) bool {
		position := slices.IndexFunc(pick.Ensemble, func(member protocol.Member) bool { return member.ID == known.member.ID })
		if position >= 0 {
			layout.Racks[position] = known.rack
		}
		return position >= 0
	})
	spares, _ := p.choose(ctx, layout, pick.Vacant, inPool(ledger.pool, others))
	offers := map[int]protocol.Member{}
	for i, spare := range spares {
		offers[pick.Vacant[i]] = spare.member
	}
	if len(offers) > 0 && !c.mayStoreFragment(ctx, ledger.pool, offers) {
		clear(offers)
	}
	if !pick.MayReturn {
		return offers
	}

	unfilled := pick.Vacant[len(offers):]
	former := make([]*candidate, len(unfilled))
	for i, position := range unfilled {
		former[i] = &candidate{member: pick.Ensemble[position]}
	}
	p.probeAll(ctx, former)
	for i, position := range unfilled {
		// A bookie that returns with a new incarnation needs a new fragment.
		back := former[i]
		if back.unfit == nil && (back.member == pick.Ensemble[position] || c.mayStoreFragment(ctx, ledger.pool, nil)) {
			offers[position] = back.member
		}
	}
	return offers
}

// mayStoreFragment reports whether the metadata store answers, and the spares may still take ledgers. A writer
// stops confirming until its new fragment is stored, so during an outage it had better go on without one.
func (c *Client) mayStoreFragment(ctx context.Context, pool string, spares map[int]protocol.Member) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return c.store.Sync(ctx) == nil && c.mayTakeLedgers(ctx, pool, slices.Collect(maps.Values(spares)))
}
