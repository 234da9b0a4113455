package journal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// sparesAsked bounds the bookies that are asked whether they could join the ensemble.
const sparesAsked = 16

// candidate is a bookie that could be in the ensemble.
type candidate struct {
	protocol.Member
	rack string
	// Its part in the present generation, if any.
	isMember, isStandby bool
	// description is nil if it cannot store anything now.
	description *Description
}

func (c *candidate) isInEnsemble() bool { return c.isMember || c.isStandby }

// survey lists the bookies that are not leaving, and asks those of the ensemble and some others how they are.
func (s *Store) survey(ctx context.Context, state State) ([]*candidate, error) {
	bookies, err := roster.List(ctx, s.Store)
	if err != nil {
		return nil, err
	}
	present := ensembleOf(state.Journal)
	var candidates, asked, spares []*candidate
	for _, b := range bookies {
		if b.IsLeaving() || slices.Contains(state.AbsentBookieIds, b.Id) {
			continue
		}
		c := &candidate{
			Member: protocol.Member{ID: b.Id, Incarnation: b.Incarnation}, rack: b.Rack,
			isMember: slices.Contains(idsOf(present.members), b.Id), isStandby: slices.Contains(idsOf(present.standbys), b.Id),
		}
		if candidates = append(candidates, c); c.isInEnsemble() {
			asked = append(asked, c)
		} else if b.Registration != nil {
			spares = append(spares, c)
		}
	}
	asked = append(asked, spread(spares, sparesAsked, (*candidate).isInEnsemble)...)
	for answer, err := range askEach(ctx, s, idsOf(membersOf(asked)), describeTimeout, s.config.Bookies.Describe) {
		if err == nil && !answer.value.Failed && !answer.value.Halted {
			asked[slices.IndexFunc(asked, func(c *candidate) bool { return c.ID == answer.from })].description = answer.value
		}
	}
	return candidates, ctx.Err()
}

// membersOf sorts them by id.
func membersOf(candidates []*candidate) (members []protocol.Member) {
	for _, c := range candidates {
		members = append(members, c.Member)
	}
	slices.SortFunc(members, func(a, b protocol.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

// spread takes up to n candidates from as many racks as it can, and among equals the preferred and then the earliest.
func spread(candidates []*candidate, n int, preferred func(*candidate) bool) (taken []*candidate) {
	left, inRack := slices.Clone(candidates), map[string]int{}
	for len(taken) < n && len(left) > 0 {
		best := slices.MinFunc(left, func(a, b *candidate) int {
			return cmp.Or(cmp.Compare(inRack[a.rack], inRack[b.rack]), compareBools(preferred(b), preferred(a)))
		})
		taken, left = append(taken, best), slices.DeleteFunc(left, func(c *candidate) bool { return c == best })
		inRack[best.rack]++
	}
	return taken
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// choose returns the ensemble that the journal should have, or false if too few members could store anything. It takes
// bookies that answer, leaves an excused one in its place, and makes up the number of members with others. It does no I/O.
func choose(candidates []*candidate, excused func(id string) bool) (_ ensemble, ok bool) {
	left := slices.Clone(candidates)
	take := func(n int, fit, preferred func(*candidate) bool) []*candidate {
		taken := spread(slices.DeleteFunc(slices.Clone(left), func(c *candidate) bool { return !fit(c) }), n, preferred)
		left = slices.DeleteFunc(left, func(c *candidate) bool { return slices.Contains(taken, c) })
		return taken
	}
	isMember := func(c *candidate) bool { return c.isMember }
	isStandby := func(c *candidate) bool { return c.isStandby }
	members := take(maxMembers, func(c *candidate) bool { return c.description != nil || c.isMember && excused(c.ID) }, isMember)
	members = append(members, take(maxMembers-len(members), func(*candidate) bool { return true }, isMember)...)
	standbys := take(maxStandbys, func(c *candidate) bool { return c.description != nil || c.isStandby && excused(c.ID) }, isStandby)

	chosen := ensemble{membersOf(members), membersOf(standbys)}
	answering := slices.DeleteFunc(members, func(c *candidate) bool { return c.description == nil })
	return chosen, len(answering) > 0 && len(answering) >= chosen.ackQuorum()
}

// beginGeneration ends the present generation, if there is one, and begins the next in the same transaction.
// Every commit checks the cluster's record, so none lands in a generation after its end.
func (s *Store) beginGeneration(ctx context.Context, state State, bookies ensemble, alongside ...metadata.Op) (State, error) {
	if err := s.Check(ctx); err != nil {
		return state, err
	}
	next := proto.CloneOf(state.Cluster)
	next.FormatVersion = max(next.FormatVersion, cluster.Format2)
	next.Journal = &recordsv1.Journal{
		FormatVersion: cluster.Format2, Generation: max(state.Journal.GetGeneration()+1, state.Era), StartedUnixMs: time.Now().UnixMilli(),
		Members: protocol.NewFragment(0, 0, bookies.members).Ensemble, Standbys: protocol.NewFragment(0, 0, bookies.standbys).Ensemble,
		SnapshotGeneration: state.Journal.GetSnapshotGeneration(), SnapshotBytes: state.Journal.GetSnapshotBytes(),
	}
	ops := append([]metadata.Op{metadata.Set(cluster.IdentityPath, cluster.Encode(next), state.version)}, alongside...)
	first := newEntry(alongside)
	if state.Journal != nil {
		end := newEntry(nil)
		end.Token, end.Next = first.Token, next.Journal
		ops = append(ops, createMarker(state.Journal.Generation, end))
	}
	ops = append(ops, metadata.Create(directoryOf(next.Journal.Generation), cluster.Encode(next.Journal)), createMarker(next.Journal.Generation, first))
	if err := cluster.Commit(ctx, s.Store, ops...); err != nil {
		return state, fmt.Errorf("begin generation %d of the journal: %w", next.Journal.Generation, err)
	}
	state = State{next, state.version + 1}
	s.state.Store(&state)
	return state, nil
}
