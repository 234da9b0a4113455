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

// sparesAsked limits how many bookies outside the ensemble are asked whether they could join it.
const sparesAsked = 16

// candidate is a bookie that could be in the ensemble.
type candidate struct {
	protocol.Member
	rack string
	// isMember and isStandby give the bookie's role in the current generation, if it has one.
	isMember, isStandby bool
	// description is nil if the bookie was not asked, did not answer, or is failed or halted.
	description *Description
}

func (c *candidate) isInEnsemble() bool { return c.isMember || c.isStandby }

// listCandidates returns the bookies that are neither leaving nor absent from a restore in progress. It
// fetches the descriptions of those in the current ensemble, and of up to sparesAsked others that are
// running.
func (s *Store) listCandidates(ctx context.Context, state State) ([]*candidate, error) {
	bookies, err := roster.List(ctx, s.Store)
	if err != nil {
		return nil, err
	}
	current := ensembleOf(state.Journal)
	var candidates, asked, spares []*candidate
	for _, b := range bookies {
		if b.IsLeaving() || slices.Contains(state.AbsentBookieIds, b.Id) {
			continue
		}
		c := &candidate{
			Member:    protocol.Member{ID: b.Id, Incarnation: b.Incarnation},
			rack:      b.Rack,
			isMember:  slices.Contains(idsOf(current.members), b.Id),
			isStandby: slices.Contains(idsOf(current.standbys), b.Id),
		}
		candidates = append(candidates, c)
		if c.isInEnsemble() {
			asked = append(asked, c)
		} else if b.Registration != nil {
			spares = append(spares, c)
		}
	}

	asked = append(asked, spreadOverRacks(spares, sparesAsked, (*candidate).isInEnsemble)...)
	for answer, err := range askEach(ctx, s, idsOf(membersOf(asked)), describeTimeout, s.config.Bookies.Describe) {
		if err == nil && !answer.value.Failed && !answer.value.Halted {
			i := slices.IndexFunc(asked, func(c *candidate) bool { return c.ID == answer.from })
			asked[i].description = answer.value
		}
	}
	return candidates, ctx.Err()
}

// membersOf returns the candidates as members, sorted by id.
func membersOf(candidates []*candidate) (members []protocol.Member) {
	for _, c := range candidates {
		members = append(members, c.Member)
	}
	slices.SortFunc(members, func(a, b protocol.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

// spreadOverRacks picks up to n candidates from as many racks as it can. Ties go to a preferred candidate,
// and then to the earliest in the list.
func spreadOverRacks(candidates []*candidate, n int, preferred func(*candidate) bool) (taken []*candidate) {
	left := slices.Clone(candidates)
	inRack := map[string]int{}
	for len(taken) < n && len(left) > 0 {
		best := slices.MinFunc(left, func(a, b *candidate) int {
			return cmp.Or(cmp.Compare(inRack[a.rack], inRack[b.rack]), compareBools(preferred(b), preferred(a)))
		})
		taken = append(taken, best)
		left = slices.DeleteFunc(left, func(c *candidate) bool { return c == best })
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

// chooseEnsemble returns the ensemble that the journal should have, and whether enough of its members answer to
// make a quorum. It picks among the bookies that answer, and the current members and standbys that are silent
// but for which excused returns true. If that gives too few members, it fills up with any other candidates. It
// does no I/O.
func chooseEnsemble(candidates []*candidate, excused func(id string) bool) (ensemble, bool) {
	left := slices.Clone(candidates)
	take := func(n int, eligible, preferred func(*candidate) bool) []*candidate {
		pool := slices.DeleteFunc(slices.Clone(left), func(c *candidate) bool { return !eligible(c) })
		taken := spreadOverRacks(pool, n, preferred)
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

// beginGeneration ends the current generation, if there is one, and begins the next in the same transaction,
// which also commits formatOps. The transaction rewrites the cluster's record, whose version every change
// checks, so no change can land in a generation after its end.
func (s *Store) beginGeneration(ctx context.Context, state State, bookies ensemble, formatOps ...metadata.Op) (State, error) {
	if err := s.Check(ctx); err != nil {
		return state, err
	}
	next := proto.CloneOf(state.Cluster)
	next.FormatVersion = max(next.FormatVersion, cluster.Format2)
	next.Journal = &recordsv1.Journal{
		FormatVersion:      cluster.Format2,
		Generation:         max(state.Journal.GetGeneration()+1, state.Era),
		StartedUnixMs:      time.Now().UnixMilli(),
		Members:            protocol.NewFragment(0, 0, bookies.members).Ensemble,
		Standbys:           protocol.NewFragment(0, 0, bookies.standbys).Ensemble,
		SnapshotGeneration: state.Journal.GetSnapshotGeneration(),
		SnapshotBytes:      state.Journal.GetSnapshotBytes(),
	}

	ops := []metadata.Op{metadata.Set(cluster.RecordPath, cluster.Encode(next), state.version)}
	ops = append(ops, formatOps...)
	first := newEntry(formatOps)
	if state.Journal != nil {
		// The old generation's last entry shares its token with the new one's first, which links them in a
		// replay.
		end := newEntry(nil)
		end.Token = first.Token
		end.Next = next.Journal
		ops = append(ops, createMarker(state.Journal.Generation, end))
	}
	ops = append(ops,
		metadata.Create(directoryOf(next.Journal.Generation), cluster.Encode(next.Journal)),
		createMarker(next.Journal.Generation, first))
	if err := cluster.Commit(ctx, s.Store, ops...); err != nil {
		return state, fmt.Errorf("begin generation %d of the journal: %w", next.Journal.Generation, err)
	}

	state = State{next, state.version + 1}
	s.state.Store(&state)
	return state, nil
}
