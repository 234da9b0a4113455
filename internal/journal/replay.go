package journal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// ErrNoSnapshot means that the bookies that were asked have no whole snapshot between them.
var ErrNoSnapshot = errors.New("the bookies hold no whole snapshot of the metadata")

// Replayed is the metadata as the journal has it.
type Replayed struct {
	// Nodes has every journalled record by its path, and the cluster's own as it was at the snapshot.
	Nodes map[string][]byte
	// End is the last transaction that it includes.
	End Position
	// Ended is when that was made.
	Ended time.Time
	// Complete is set if no other change can have been acknowledged: the bookies cover the last generation, and leave no doubt which history is the real one.
	Complete bool
	// Damaged are the bookies that could not give all that they have held.
	Damaged []string
}

// replay reads from bookies that are halted, so that nothing changes under it.
type replay struct {
	bookies      Bookies
	descriptions map[string]*Description
	damaged      map[string]bool
}

// Replay applies to the newest whole snapshot every transaction up to the first that none of the bookies has.
func Replay(ctx context.Context, bookies Bookies, descriptions map[string]*Description) (*Replayed, error) {
	r := replay{bookies, descriptions, map[string]bool{}}
	var generations []uint64
	for _, description := range descriptions {
		generations = append(generations, description.Snapshots...)
	}
	slices.Sort(generations)
	for _, generation := range slices.Backward(slices.Compact(generations)) {
		replayed, err := r.from(ctx, generation)
		if err == nil {
			replayed.Damaged = slices.Sorted(maps.Keys(r.damaged))
		}
		if !errors.Is(err, ErrNoSnapshot) {
			return replayed, err
		}
	}
	return nil, ErrNoSnapshot
}

func (r replay) from(ctx context.Context, generation uint64) (*Replayed, error) {
	replayed := &Replayed{Nodes: map[string][]byte{}}
	held, err := r.read(ctx, Part{generation, true})
	if err != nil {
		return nil, err
	}
	var parts []*version
	for index := int64(0); held[index] != nil; index++ {
		parts = append(parts, held[index][0])
	}
	if len(parts) == 0 || parts[len(parts)-1].entry.SnapshotEnd == nil {
		return nil, ErrNoSnapshot
	}
	for _, part := range parts {
		replayed.apply(part.entry)
	}
	record := &recordsv1.Cluster{}
	if err := cluster.Decode(replayed.Nodes[cluster.IdentityPath], record); err != nil {
		return nil, fmt.Errorf("the snapshot of generation %d: %w", generation, err)
	}
	var last *recordsv1.JournalEntry
	certain, covered := true, true
	for next := record.Journal; next != nil; generation++ {
		held, err := r.read(ctx, Part{generation, false})
		if err != nil {
			return nil, err
		}
		dateHistories(held)
		bookies, witnesses := ensembleOf(next), r.undamaged()
		next = nil
		for index := int64(0); next == nil; index++ {
			transaction, contested := successor(last, index, held[index], bookies, witnesses)
			if transaction == nil {
				break
			}
			certain = certain && !contested
			replayed.apply(transaction)
			replayed.End, replayed.Ended = Position{generation, index}, time.UnixMilli(transaction.UnixMs)
			last, next = transaction, transaction.Next
		}
		// A generation that has an entry did begin. An empty one may follow an end that a rollback undid,
		// so it cannot vouch for a generation that the witnesses do not cover.
		certain = certain && (covered || replayed.End.Generation == generation)
		covered = bookies.isCoveredBy(witnesses)
	}
	replayed.Complete = certain && covered
	// The snapshot may show one record of a transaction and not another, until that transaction is applied.
	if replayed.End.Before(PositionOf(parts[len(parts)-1].entry.SnapshotEnd)) {
		return nil, ErrNoSnapshot
	}
	return replayed, nil
}

// successor returns the entry at an index that follows last, or nil. An entry that seems to have had no quorum counts too:
// it does no harm, and a bookie whose disk was put back from a copy may have forgotten it.
//
// There are several only if a rollback undid one that was not acknowledged, and so went unnoticed. One that may have been
// acknowledged wins over those that cannot have been. Having a quorum now proves no more than that: an undone entry can
// reach a member and a standby late. If several are left, the choice is contested, and falls on the history that went on the longest.
func successor(last *recordsv1.JournalEntry, index int64, held []*version, bookies ensemble, witnesses map[string]*Description) (_ *recordsv1.JournalEntry, contested bool) {
	rivals := slices.DeleteFunc(slices.Clone(held), func(v *version) bool {
		follows := last == nil || index == 0 && v.entry.Token == last.Token || index > 0 && v.entry.PreviousToken == last.Token
		return !follows
	})
	if len(rivals) == 0 {
		return nil, false
	}
	mayBeAcknowledged := func(v *version) bool {
		// Were it acknowledged, the witnesses that lack it would be too few to cover the ensemble.
		lacking := maps.Clone(witnesses)
		maps.DeleteFunc(lacking, func(id string, _ *Description) bool { return slices.Contains(v.holders, id) })
		return !bookies.isCoveredBy(lacking)
	}
	if slices.ContainsFunc(rivals, mayBeAcknowledged) {
		rivals = slices.DeleteFunc(rivals, func(v *version) bool { return !mayBeAcknowledged(v) })
	}
	longest := slices.MaxFunc(rivals, func(a, b *version) int { return cmp.Compare(a.wentOnUntil, b.wentOnUntil) })
	return longest.entry, len(rivals) > 1
}

// dateHistories sets wentOnUntil in every version of a generation.
func dateHistories(held map[int64][]*version) {
	for _, index := range slices.Backward(slices.Sorted(maps.Keys(held))) {
		for _, v := range held[index] {
			v.wentOnUntil = v.entry.UnixMs
			for _, later := range held[index+1] {
				if later.entry.PreviousToken == v.entry.Token {
					v.wentOnUntil = max(v.wentOnUntil, later.wentOnUntil)
				}
			}
		}
	}
}

func (r replay) undamaged() map[string]*Description {
	descriptions := maps.Clone(r.descriptions)
	maps.DeleteFunc(descriptions, func(id string, _ *Description) bool { return r.damaged[id] })
	return descriptions
}

func (r *Replayed) apply(entry *recordsv1.JournalEntry) {
	for _, node := range entry.Nodes {
		if node.Absent {
			delete(r.Nodes, node.Path)
		} else {
			r.Nodes[node.Path] = node.Data
		}
	}
}

// version is an entry that some bookies hold at a position.
type version struct {
	data    []byte
	entry   *recordsv1.JournalEntry
	holders []string
	// wentOnUntil is the latest UnixMs of the entry and of those that are built on it.
	wentOnUntil int64
}

// read returns what the bookies hold of a part, by index.
func (r replay) read(ctx context.Context, part Part) (map[int64][]*version, error) {
	versions := map[int64][]*version{}
	for _, id := range slices.Sorted(maps.Keys(r.descriptions)) {
		if r.descriptions[id].Latest.GetGeneration() < part.Generation {
			continue
		}
		err := r.readFrom(ctx, id, part, func(held *bookiev1.IndexedEntry) error {
			known := versions[held.Index]
			if i := slices.IndexFunc(known, func(v *version) bool { return bytes.Equal(v.data, held.Data) }); i >= 0 {
				known[i].holders = append(known[i].holders, id)
				return nil
			}
			entry := &recordsv1.JournalEntry{}
			versions[held.Index] = append(known, &version{data: held.Data, entry: entry, holders: []string{id}})
			return cluster.Decode(held.Data, entry)
		})
		if err != nil {
			return nil, fmt.Errorf("read the journal from bookie %s: %w", id, err)
		}
	}
	return versions, nil
}

// readFrom takes damage for the end of what a bookie holds.
func (r replay) readFrom(ctx context.Context, id string, part Part, visit func(*bookiev1.IndexedEntry) error) error {
	request := &bookiev1.ReadJournalRequest{Generation: part.Generation, Snapshot: part.Snapshot}
	for request.FirstIndex < math.MaxInt64 {
		page, err := r.bookies.Read(ctx, id, request)
		if status.Code(err) == codes.DataLoss {
			r.damaged[id] = true
			return nil
		} else if err != nil || len(page.Entries) == 0 {
			return err
		}
		for _, held := range page.Entries {
			if err := visit(held); err != nil {
				return err
			}
		}
		request = &bookiev1.ReadJournalRequest{Generation: part.Generation, Snapshot: part.Snapshot, FirstIndex: page.Entries[len(page.Entries)-1].Index + 1}
	}
	return nil
}
