package journal

import (
	"maps"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// maxAhead limits how many transactions a Progress remembers beyond a missing one. Forgetting one is safe: a
// client merely sends it again.
const maxAhead = 4096

// Progress tracks which transactions a bookie has synced since it started, so that the bookie can tell a
// client whether any earlier transaction is missing. It does no I/O, and is not safe for concurrent use.
type Progress struct {
	// generation is the newest generation seen, and the only one that is tracked.
	generation uint64
	// Every transaction before completeBefore is on this bookie, or was reported by a client to be on a
	// quorum.
	completeBefore int64
	// last is the token of the transaction just before completeBefore. It is 0, for unknown, if
	// completeBefore came from a client's report.
	last uint64
	// ahead has the synced transactions that completeBefore has not passed yet, by index.
	ahead map[int64]tokens
}

// tokens is a transaction's own token and that of its predecessor.
type tokens struct{ previous, token uint64 }

// Add records a request whose entries the bookie has synced, and returns the response, whose CompleteBefore is
// an index below which no transaction is missing. Transactions from earlier requests count only if their tokens
// form an unbroken sequence up to this request's last entry. Otherwise they may be left over from a history
// that a rollback undid.
func (p *Progress) Add(request *bookiev1.StoreJournalRequest) *bookiev1.StoreJournalResponse {
	if request.Snapshot {
		return &bookiev1.StoreJournalResponse{}
	}
	// byRequest is how far the request alone shows the journal to be complete.
	byRequest := request.StoredBefore
	for _, entry := range request.Entries {
		if entry.Index == byRequest {
			byRequest++
		}
	}

	if request.Generation >= p.generation {
		p.note(request)
		if end := request.Entries[len(request.Entries)-1].Index + 1; end <= p.completeBefore {
			return &bookiev1.StoreJournalResponse{CompleteBefore: max(end, byRequest)}
		}
	}
	return &bookiev1.StoreJournalResponse{CompleteBefore: byRequest}
}

// note adds a request's entries to p.ahead, and then advances p.completeBefore for as long as the next
// transaction is held and names the last one as its predecessor.
func (p *Progress) note(request *bookiev1.StoreJournalRequest) {
	if request.Generation > p.generation || p.ahead == nil {
		*p = Progress{generation: request.Generation, ahead: map[int64]tokens{}}
	}
	if request.StoredBefore >= p.completeBefore {
		p.completeBefore = request.StoredBefore
		p.last = 0
		maps.DeleteFunc(p.ahead, func(index int64, _ tokens) bool { return index < p.completeBefore })
	}
	for _, entry := range request.Entries {
		record := &recordsv1.JournalEntry{}
		if entry.Index >= p.completeBefore && len(p.ahead) < maxAhead && cluster.Decode(entry.Data, record) == nil {
			p.ahead[entry.Index] = tokens{record.PreviousToken, record.Token}
		}
	}

	for {
		next, held := p.ahead[p.completeBefore]
		follows := held && (p.last == 0 || next.previous == p.last)
		if !follows {
			return
		}
		delete(p.ahead, p.completeBefore)
		p.completeBefore++
		p.last = next.token
	}
}
