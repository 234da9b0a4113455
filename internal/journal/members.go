package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/roster"
	"github.com/daybook-storage/daybook/metadata"
)

// maxMembers is the write quorum of a ledger by default.
const maxMembers = 3

// sparesAsked bounds the bookies that are asked whether they can stand in for a member.
const sparesAsked = 16

func membersOf(records []*recordsv1.Member) []protocol.Member {
	return protocol.Ensemble(&recordsv1.Fragment{Ensemble: records})
}

func idsOf(members []protocol.Member) (ids []string) {
	for _, member := range members {
		ids = append(ids, member.ID)
	}
	return ids
}

// candidate is a bookie that could be a member.
type candidate struct {
	protocol.Member
	rack string
	// current is set for a member of the present generation.
	current bool
	// holding is nil if it cannot store anything now.
	holding *Holding
}

// survey lists the bookies that are not leaving, and asks the members and some others how they are.
func (s *Store) survey(ctx context.Context, state State) ([]*candidate, error) {
	bookies, err := roster.List(ctx, s.Store)
	if err != nil {
		return nil, err
	}
	current := idsOf(membersOf(state.Journal.GetMembers()))
	var candidates, running []*candidate
	for _, b := range bookies {
		if b.IsLeaving() || slices.Contains(state.AbsentBookieIds, b.Id) {
			continue
		}
		c := &candidate{Member: protocol.Member{ID: b.Id, Incarnation: b.Incarnation}, rack: b.Rack, current: slices.Contains(current, b.Id)}
		if candidates = append(candidates, c); c.current || b.Registration != nil {
			running = append(running, c)
		}
	}
	asked := map[string]*candidate{}
	var ids []string
	for _, c := range spread(running, maxMembers+sparesAsked, func(c *candidate) bool { return c.current }) {
		asked[c.ID], ids = c, append(ids, c.ID)
	}
	for _, c := range running {
		if c.current && asked[c.ID] == nil {
			asked[c.ID], ids = c, append(ids, c.ID)
		}
	}
	for answer, err := range askEach(ctx, s, ids, describeTimeout, s.config.Bookies.Describe) {
		if err == nil && !answer.value.Failed && !answer.value.Halted {
			asked[answer.from].holding = answer.value
		}
	}
	return candidates, ctx.Err()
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

// choose returns the members that the journal should have, by id, or none if too few of them could store anything.
// It prefers those that answer or are excused, and makes up the number with others. It does no I/O.
func choose(candidates []*candidate, excused func(id string) bool) (members []protocol.Member) {
	var fit, unfit []*candidate
	for _, c := range candidates {
		if c.holding != nil || c.current && excused(c.ID) {
			fit = append(fit, c)
		} else {
			unfit = append(unfit, c)
		}
	}
	isCurrent := func(c *candidate) bool { return c.current }
	chosen := spread(fit, maxMembers, isCurrent)
	chosen = append(chosen, spread(unfit, maxMembers-len(chosen), isCurrent)...)
	answering := 0
	for _, c := range chosen {
		if members = append(members, c.Member); c.holding != nil {
			answering++
		}
	}
	if answering < ackQuorum(len(members)) {
		return nil
	}
	slices.SortFunc(members, func(a, b protocol.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

// replaceMembers is for a commit that cannot wait for the Keeper. The new generation's snapshot is left to that.
// It returns nil if the members that the Store knows of now can be expected to answer.
func (s *Store) replaceMembers(ctx context.Context) error {
	state, err := s.reload(ctx)
	if err != nil {
		return err
	}
	candidates, err := s.survey(ctx, state)
	if err != nil {
		return err
	}
	members := choose(candidates, func(string) bool { return false })
	if members == nil {
		return protocol.ErrTooFewBookies
	} else if slices.Equal(members, membersOf(state.Journal.GetMembers())) {
		return nil
	}
	if _, err = s.beginGeneration(ctx, state, members); errors.Is(err, metadata.ErrConflict) {
		_, err = s.reload(ctx)
	}
	return err
}

// beginGeneration ends the present generation, if there is one, and begins the next in the same transaction.
// Every commit checks the cluster's record, so none lands in a generation after its end.
func (s *Store) beginGeneration(ctx context.Context, state State, members []protocol.Member, alongside ...metadata.Op) (State, error) {
	if _, err := s.check(ctx); err != nil {
		return state, err
	}
	next := proto.CloneOf(state.Cluster)
	next.FormatVersion = max(next.FormatVersion, cluster.Format2)
	next.Journal = &recordsv1.Journal{
		Generation: max(state.Journal.GetGeneration()+1, state.Era), StartedUnixMs: time.Now().UnixMilli(),
		Members: protocol.NewFragment(0, 0, members).Ensemble, PreviousMembers: state.Journal.GetMembers(),
		SnapshotGeneration: state.Journal.GetSnapshotGeneration(), SnapshotBytes: state.Journal.GetSnapshotBytes(),
	}
	ops := append([]metadata.Op{metadata.Set(cluster.IdentityPath, cluster.Encode(next), state.version)}, alongside...)
	if state.Journal != nil {
		end := newEntry(nil)
		end.EndsGeneration = true
		ops = append(ops, createMarker(state.Journal.Generation, end))
	}
	ops = append(ops, metadata.Create(directoryOf(next.Journal.Generation), nil), createMarker(next.Journal.Generation, newEntry(alongside)))
	if err := cluster.Commit(ctx, s.Store, ops...); err != nil {
		return state, fmt.Errorf("begin generation %d of the journal: %w", next.Journal.Generation, err)
	}
	state = State{next, state.version + 1}
	s.state.Store(&state)
	return state, nil
}
