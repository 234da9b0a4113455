package sim

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
)

// replica is a bookie's copy of the journal. It models bookie/journal.go around the real journal.Progress.
type replica struct {
	// parts has the synced entries of each part of the journal, by index.
	parts  map[journal.Part]map[int64][]byte
	latest journal.Position
	token  uint64
	era    uint64
	// progress is in memory, so a crash empties it.
	progress journal.Progress
}

func (r *replica) conflicts(request *bookiev1.StoreJournalRequest) bool {
	held := r.parts[journal.Part{Generation: request.Generation, Snapshot: request.Snapshot}]
	return slices.ContainsFunc(request.Entries, func(e *bookiev1.IndexedEntry) bool {
		return held[e.Index] != nil && !bytes.Equal(held[e.Index], e.Data)
	})
}

func (r *replica) keep(request *bookiev1.StoreJournalRequest) {
	part := journal.Part{Generation: request.Generation, Snapshot: request.Snapshot}
	if r.parts == nil {
		r.parts = map[journal.Part]map[int64][]byte{}
	}
	if r.parts[part] == nil {
		r.parts[part] = map[int64][]byte{}
	}
	if part.Generation > r.latest.Generation {
		r.latest, r.token = journal.Position{Generation: part.Generation}, 0
	}
	for _, e := range request.Entries {
		r.parts[part][e.Index] = e.Data
		position, entry := journal.Position{Generation: part.Generation, Index: e.Index}, &recordsv1.JournalEntry{}
		if !part.Snapshot && !position.Before(r.latest) && cluster.Decode(e.Data, entry) == nil {
			r.latest, r.token = position, entry.Token
		}
	}
}

func (r *replica) heldParts() []journal.Part {
	return slices.SortedFunc(maps.Keys(r.parts), func(a, b journal.Part) int {
		return cmp.Or(cmp.Compare(a.Generation, b.Generation), cmp.Compare(fmt.Sprint(a.Snapshot), fmt.Sprint(b.Snapshot)))
	})
}

func (b *bookie) describeJournal() *journal.Description {
	r := &b.journal
	description := &journal.Description{Incarnation: b.gate.Incarnation, Era: r.era, Format: cluster.Format2, Latest: r.latest.Record(), Token: r.token}
	for _, part := range r.heldParts() {
		if part.Snapshot {
			description.Snapshots = append(description.Snapshots, part.Generation)
		}
	}
	return description
}

func describeRequest(request *bookiev1.StoreJournalRequest) string {
	kind := "changes"
	if request.Snapshot {
		kind = "snapshot parts"
	}
	var indexes []int64
	for _, e := range request.Entries {
		indexes = append(indexes, e.Index)
	}
	return fmt.Sprintf("%s %v of generation %d", kind, indexes, request.Generation)
}

// journalNetwork implements a gateway's journal.Bookies on the simulated network. It ignores the callers'
// deadlines, which are on the bubble's clock, because that network has timeouts of its own.
type journalNetwork struct {
	journal.Bookies // only a restore reads
	g               *gateway
	run             *restoreRun
}

// isCutOff reports whether a call that arrives at a bookie now is lost.
func (n journalNetwork) isCutOff(b *bookie) bool { return n.run.cutOff&(1<<b.index) != 0 }

func (n journalNetwork) Describe(_ context.Context, id string) (*journal.Description, error) {
	b := n.g.world.bookieNamed(id)
	return await(n.g.ctx, n.g, "describe "+id, func(done func(*journal.Description, error)) {
		call(n.g.process, b, func(reply func(*journal.Description, error)) {
			if n.isCutOff(b) {
				return
			}
			b.world.log("%s tells %s that its journal ends at %v", id, n.g.name, b.journal.latest)
			reply(b.describeJournal(), nil)
		}, done)
	})
}

func (n journalNetwork) Store(_ context.Context, id string, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
	b, what := n.g.world.bookieNamed(id), describeRequest(request)
	return await(n.g.ctx, n.g, "store "+id+what, func(done func(*bookiev1.StoreJournalResponse, error)) {
		w, restores := b.world, n.run.restores
		w.log("%s sends %s to %s", n.g.name, what, id)
		call(n.g.process, b, func(reply func(*bookiev1.StoreJournalResponse, error)) {
			if n.isCutOff(b) {
				return
			}
			crashes := b.crashes
			w.after(w.latency(), func() {
				crashed := b.crashes != crashes
				switch {
				case n.run.restores != restores:
					// A restore halts the bookies, which ends every call to them.
				case crashed && w.chance(0.7):
					w.reach("a crash before the journal's sync")
				case b.journal.conflicts(request):
					w.log("%s holds others than %s", id, what)
					reply(nil, journal.ErrPositionTaken)
				default:
					w.log("%s has synced %s", id, what)
					b.journal.keep(request)
					if slices.ContainsFunc(w.clusterRecord().Journal.GetStandbys(), func(m *recordsv1.Member) bool { return m.BookieId == id }) {
						w.reach("a change that a standby takes")
					}
					n.run.lineage.synced(b, request)
					if !crashed {
						reply(b.journal.progress.Add(request), nil)
					}
				}
			})
		}, done)
	})
}

// haltedBookies is the journal.Bookies of a restore, which waits for its answers however long they take.
type haltedBookies struct {
	journal.Bookies // a replay only reads
	world           *world
}

func (h haltedBookies) Read(_ context.Context, id string, request *bookiev1.ReadJournalRequest) (*bookiev1.ReadJournalResponse, error) {
	const pageEntries = 16
	held := h.world.bookieNamed(id).journal.parts[journal.Part{Generation: request.Generation, Snapshot: request.Snapshot}]
	page := &bookiev1.ReadJournalResponse{}
	for _, index := range slices.Sorted(maps.Keys(held)) {
		if index >= request.FirstIndex && len(page.Entries) < pageEntries {
			page.Entries = append(page.Entries, &bookiev1.IndexedEntry{Index: index, Data: held[index]})
		}
	}
	return page, nil
}
