package journal

import bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"

// maxAhead bounds the transactions past a gap that a Progress remembers. One that it forgets is only sent again.
const maxAhead = 4096

// Progress is a bookie's account of the transactions that it has synced since it started, from which it
// tells a caller whether earlier ones are missing. It does no I/O, and is not safe for concurrent use.
type Progress struct {
	generation     uint64
	completeBefore int64
	ahead          map[int64]bool
}

// Add notes a request whose entries are synced, and returns the answer to it.
func (p *Progress) Add(request *bookiev1.StoreJournalRequest) *bookiev1.StoreJournalResponse {
	switch {
	case request.Snapshot:
		return &bookiev1.StoreJournalResponse{}
	case request.Generation < p.generation:
		return new(Progress).Add(request)
	case request.Generation > p.generation || p.ahead == nil:
		*p = Progress{generation: request.Generation, ahead: map[int64]bool{}}
	}
	if request.StoredBefore > p.completeBefore {
		p.completeBefore = request.StoredBefore
		for index := range p.ahead {
			if index < p.completeBefore {
				delete(p.ahead, index)
			}
		}
	}
	p.advance()
	for _, entry := range request.Entries {
		if entry.Index == p.completeBefore || entry.Index > p.completeBefore && len(p.ahead) < maxAhead {
			p.ahead[entry.Index] = true
			p.advance()
		}
	}
	return &bookiev1.StoreJournalResponse{CompleteBefore: p.completeBefore}
}

func (p *Progress) advance() {
	for ; p.ahead[p.completeBefore]; p.completeBefore++ {
		delete(p.ahead, p.completeBefore)
	}
}
