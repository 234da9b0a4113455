package journal

import (
	"maps"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// maxAhead bounds the transactions past a gap that a Progress remembers. One that it forgets is only sent again.
const maxAhead = 4096

// Progress is a bookie's account of the transactions that it has synced since it started, from which it
// tells a caller whether earlier ones are missing. It does no I/O, and is not safe for concurrent use.
type Progress struct {
	generation     uint64
	completeBefore int64
	// last is the token of the transaction before completeBefore, or 0 if a caller has vouched for that one.
	last  uint64
	ahead map[int64]link
}

type link struct{ previous, token uint64 }

// Add notes a request whose entries are synced, and returns the answer to it. What the bookie held before
// counts only if it leads up to those entries, since it may be left over from before a rollback.
func (p *Progress) Add(request *bookiev1.StoreJournalRequest) *bookiev1.StoreJournalResponse {
	if request.Snapshot {
		return &bookiev1.StoreJournalResponse{}
	}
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

func (p *Progress) note(request *bookiev1.StoreJournalRequest) {
	if request.Generation > p.generation || p.ahead == nil {
		*p = Progress{generation: request.Generation, ahead: map[int64]link{}}
	}
	if request.StoredBefore >= p.completeBefore {
		p.completeBefore, p.last = request.StoredBefore, 0
		maps.DeleteFunc(p.ahead, func(index int64, _ link) bool { return index < p.completeBefore })
	}
	for _, entry := range request.Entries {
		record := &recordsv1.JournalEntry{}
		if entry.Index >= p.completeBefore && len(p.ahead) < maxAhead && cluster.Decode(entry.Data, record) == nil {
			p.ahead[entry.Index] = link{record.PreviousToken, record.Token}
		}
	}
	for next, held := p.ahead[p.completeBefore]; held && (p.last == 0 || next.previous == p.last); next, held = p.ahead[p.completeBefore] {
		delete(p.ahead, p.completeBefore)
		p.completeBefore, p.last = p.completeBefore+1, next.token
	}
}
