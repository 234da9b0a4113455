package journal

import (
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/protocol"
)

const (
	// maxMembers is the write quorum of a ledger by default.
	maxMembers  = 3
	maxStandbys = 2
)

// ensemble is the bookies of one generation, and the rules for how many of them count. It does no I/O.
//
// A change goes to the members. If two of them fail, the standbys take it in their place. The ensemble is fixed
// when the generation begins, so metadata that is rolled back names the very bookies that know what came next.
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

// ackQuorum is how many members must hold a change: two of three, and all of fewer.
func (e ensemble) ackQuorum() int { return min(len(e.members), 2) }

// standbyQuorum is how many of the members and standbys together must hold it otherwise: all but two.
func (e ensemble) standbyQuorum() int { return max(2, len(e.members)+len(e.standbys)-2) }

// missing counts the members and the standbys that are no witnesses: they have not answered, or not from the disk that they had.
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

// isCoveredBy reports whether every acknowledged change is on one of the witnesses: too few others are left to have made a quorum.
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
