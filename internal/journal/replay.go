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

// ErrNoSnapshot means that no complete snapshot can be put together from the bookies that were asked.
var ErrNoSnapshot = errors.New("the bookies hold no whole snapshot of the metadata")

// Replayed is the metadata as the journal has it.
type Replayed struct {
	// Nodes has every journalled record by its path. It also has the cluster's record, as of the snapshot.
	Nodes map[string][]byte
	// End is the position of the last transaction that was applied.
	End Position
	// Ended is when the transaction at End was made.
	Ended time.Time
	// Complete is set if Nodes is certain to include every acknowledged change of this journal (a restore must
	// also rule out a newer one): the bookies that were read
	// cover the last generation's ensemble (see isCoveredBy), and the replay never had to guess between two
	// histories.
	Complete bool
	// Damaged has the ids of the bookies that reported data loss when their journal was read, because it is
	// damaged or they have dropped a generation that the replay needs.
	Damaged []string
}

// replay is the state of one call of Replay.
type replay struct {
	bookies      Bookies
	descriptions map[string]*Description
	damaged      map[string]bool
}

// Replay rebuilds the metadata from the bookies in descriptions, which must be halted so that their journals
// do not change. It takes the newest complete snapshot, and applies the transactions in order until it comes
// to one that no bookie has.
func Replay(ctx context.Context, bookies Bookies, descriptions map[string]*Description) (*Replayed, error) {
	r := replay{bookies, descriptions, map[string]bool{}}
	var generations []uint64
	for _, description := range descriptions {
		generations = append(generations, description.Snapshots...)
	}
	slices.Sort(generations)
	for _, generation := range slices.Backward(slices.Compact(generations)) {
		replayed, err := r.fromSnapshot(ctx, generation)
		if err == nil {
			replayed.Damaged = slices.Sorted(maps.Keys(r.damaged))
		}
		if !errors.Is(err, ErrNoSnapshot) {
			return replayed, err
		}
	}
	return nil, ErrNoSnapshot
}

// fromSnapshot replays from one generation's snapshot. It fails with ErrNoSnapshot if that snapshot is
// incomplete, or lacks transactions that were made while it was taken.
func (r replay) fromSnapshot(ctx context.Context, generation uint64) (*Replayed, error) {
	replayed := &Replayed{Nodes: map[string][]byte{}}
	held, err := r.read(ctx, Part{Generation: generation, Snapshot: true})
	if err != nil {
		return nil, err
	}
	var snapshot []*variant
	for index := int64(0); held[index] != nil; index++ {
		snapshot = append(snapshot, held[index][0])
	}
	if len(snapshot) == 0 || snapshot[len(snapshot)-1].entry.SnapshotEnd == nil {
		return nil, ErrNoSnapshot
	}
	for _, v := range snapshot {
		replayed.apply(v.entry)
	}
	record := &recordsv1.Cluster{}
	if err := cluster.Decode(replayed.Nodes[cluster.RecordPath], record); err != nil {
		return nil, fmt.Errorf("the snapshot of generation %d: %w", generation, err)
	}

	// Apply the transactions, one generation after another. The last of each generation describes the next.
	var last *recordsv1.JournalEntry
	certain := true // The replay has made no guess so far.
	covered := true // The intact bookies cover the ensemble of the generation replayed last.
	next := record.Journal
	for next != nil {
		held, err := r.read(ctx, Part{Generation: generation})
		if err != nil {
			return nil, err
		}
		setHistoryEnds(held)
		bookies := ensembleOf(next)
		intact := r.undamaged()
		next = nil
		for index := int64(0); next == nil; index++ {
			transaction, contested := successor(last, index, held[index], bookies, intact)
			if transaction == nil {
				break
			}
			certain = certain && !contested
			replayed.apply(transaction)
			replayed.End = Position{generation, index}
			replayed.Ended = time.UnixMilli(transaction.UnixMs)
			last = transaction
			next = transaction.Next
		}
		// If this generation has an entry, the previous one really ended. If it is empty, a rollback may have
		// undone that end, and the previous generation may have gone on. Then the previous one must be
		// covered too.
		certain = certain && (covered || replayed.End.Generation == generation)
		covered = bookies.isCoveredBy(intact)
		generation++
	}
	replayed.Complete = certain && covered

	// Until the transactions made during the snapshot are applied, it may have only some of the records that
	// one of them wrote.
	if replayed.End.Before(PositionOf(snapshot[len(snapshot)-1].entry.SnapshotEnd)) {
		return nil, ErrNoSnapshot
	}
	return replayed, nil
}

// successor picks the entry that follows last from the variants held at an index, or returns nil if none
// does. It accepts an entry that seems to have had no quorum: applying it does no harm, and a bookie whose
// disk was restored from a copy may have forgotten it.
//
// Several variants can follow last if a rollback undid a change that no bookie had yet reported, so that no
// server noticed, and another change took its position. A
// variant that may have been acknowledged beats those that cannot have been. Being on a quorum now does not
// prove that a variant was acknowledged, since an undone entry can reach a member and a standby late. If
// several variants remain, successor guesses the one whose history ends latest, and reports the choice as
// contested.
func successor(last *recordsv1.JournalEntry, index int64, held []*variant, bookies ensemble,
	intact map[string]*Description,
) (entry *recordsv1.JournalEntry, contested bool) {
	followers := slices.DeleteFunc(slices.Clone(held), func(v *variant) bool {
		follows := last == nil || index == 0 && v.entry.Token == last.Token || index > 0 && v.entry.PreviousToken == last.Token
		return !follows
	})
	if len(followers) == 0 {
		return nil, false
	}

	mayBeAcknowledged := func(v *variant) bool {
		// If the bookies that lack the variant cover the ensemble, it was never on a quorum.
		lacking := maps.Clone(intact)
		maps.DeleteFunc(lacking, func(id string, _ *Description) bool { return slices.Contains(v.storedOn, id) })
		return !bookies.isCoveredBy(lacking)
	}
	if slices.ContainsFunc(followers, mayBeAcknowledged) {
		followers = slices.DeleteFunc(followers, func(v *variant) bool { return !mayBeAcknowledged(v) })
	}
	latest := slices.MaxFunc(followers, func(a, b *variant) int { return cmp.Compare(a.historyEndMs, b.historyEndMs) })
	return latest.entry, len(followers) > 1
}

// setHistoryEnds sets historyEndMs in every variant of a generation.
func setHistoryEnds(held map[int64][]*variant) {
	for _, index := range slices.Backward(slices.Sorted(maps.Keys(held))) {
		for _, v := range held[index] {
			v.historyEndMs = v.entry.UnixMs
			for _, later := range held[index+1] {
				if later.entry.PreviousToken == v.entry.Token {
					v.historyEndMs = max(v.historyEndMs, later.historyEndMs)
				}
			}
		}
	}
}

// undamaged returns the descriptions of the bookies that have reported no data loss so far.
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

// variant is one of the entries that the bookies hold at a position. A position has more than one only if
// the metadata went back in time, and so gave that position to another change.
type variant struct {
	data  []byte
	entry *recordsv1.JournalEntry
	// storedOn has the ids of the bookies that hold this variant.
	storedOn []string
	// historyEndMs is the latest UnixMs among this entry and all that descend from it in its generation.
	historyEndMs int64
}

// read returns the variants that the bookies hold of a part, by index.
func (r replay) read(ctx context.Context, part Part) (map[int64][]*variant, error) {
	variants := map[int64][]*variant{}
	for _, id := range slices.Sorted(maps.Keys(r.descriptions)) {
		if r.descriptions[id].Latest.GetGeneration() < part.Generation {
			continue
		}
		err := r.readFrom(ctx, id, part, func(held *bookiev1.IndexedEntry) error {
			known := variants[held.Index]
			if i := slices.IndexFunc(known, func(v *variant) bool { return bytes.Equal(v.data, held.Data) }); i >= 0 {
				known[i].storedOn = append(known[i].storedOn, id)
				return nil
			}
			entry := &recordsv1.JournalEntry{}
			variants[held.Index] = append(known, &variant{data: held.Data, entry: entry, storedOn: []string{id}})
			return cluster.Decode(held.Data, entry)
		})
		if err != nil {
			return nil, fmt.Errorf("read the journal from bookie %s: %w", id, err)
		}
	}
	return variants, nil
}

// readFrom visits the entries that one bookie holds of a part. If the bookie reports data loss, readFrom
// notes it in r.damaged and stops without an error.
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
		next := page.Entries[len(page.Entries)-1].Index + 1
		request = &bookiev1.ReadJournalRequest{Generation: part.Generation, Snapshot: part.Snapshot, FirstIndex: next}
	}
	return nil
}
