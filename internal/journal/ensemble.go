package journal

import (
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/protocol"
)

const (
	// maxMembers gives the journal as many copies as a ledger has by default. The quorums in this file assume it.
	maxMembers  = 3
	maxStandbys = 2
)

// ensemble is the bookies of one generation. Its methods are the journal's quorum rules, and do no I/O.
//
// A change goes to the members. If too few of them store it, it goes to the standbys too. The ensemble is
// fixed when the generation begins, so even rolled-back metadata names the bookies that hold the changes it
// has lost.
type ensemble struct {
	members, standbys []protocol.Member
}

func ensembleOf(record *recordsv1.Journal) ensemble {
	membersOf := func(records []*recordsv1.Member) []protocol.Member {
		return protocol.Ensemble(&recordsv1.Fragment{Ensemble: records})
	}
	return ensemble{membersOf(record.GetMembers()), membersOf(record.GetStandbys())}
}

func (e ensemble) all() []protocol.Member { return slices.Concat(e.members, e.standbys) }

func (e ensemble) equal(other ensemble) bool {
	return slices.Equal(e.members, other.members) && slices.Equal(e.standbys, other.standbys)
}

// ackQuorum returns how many members must hold a change: two, or one if there is only one member.
func (e ensemble) ackQuorum() int { return min(len(e.members), 2) }

// standbyQuorum returns how many of the members and standbys together must hold a change that too few members
// have stored: all but two, and at least two. So any three of them include one that holds the change.
func (e ensemble) standbyQuorum() int { return max(2, len(e.members)+len(e.standbys)-2) }

// missing counts the members and the standbys that cannot tell what they have stored: those without a
// description, and those whose disk is not the incarnation that the ensemble names.
func (e ensemble) missing(descriptions map[string]*Description) (members, standbys int) {
	count := func(bookies []protocol.Member) (n int) {
		for _, b := range bookies {
			if description := descriptions[b.ID]; description == nil || description.Incarnation != b.Incarnation {
				n++
			}
		}
		return n
	}
	return count(e.members), count(e.standbys)
}

// isCoveredBy reports whether every acknowledged change is on at least one of the described bookies. That
// holds when the missing bookies are too few to have formed either kind of quorum by themselves.
func (e ensemble) isCoveredBy(descriptions map[string]*Description) bool {
	members, standbys := e.missing(descriptions)
	return members < e.ackQuorum() && (len(e.standbys) == 0 || members+standbys < e.standbyQuorum())
}

func idsOf(bookies []protocol.Member) (ids []string) {
	for _, b := range bookies {
		ids = append(ids, b.ID)
	}
	return ids
}
