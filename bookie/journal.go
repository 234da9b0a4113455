package bookie

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/journal"
)

// The engine stores each part of the journal (a generation's transactions, or its snapshot) as a ledger. The
// ledger's id is computed from the part, so the journal can be found without any metadata.
const (
	// firstJournalLedger starts the range of ids that is reserved for the journal.
	firstJournalLedger = 1 << 63
	maxGeneration      = 1<<62 - 1
	// journalIdentity is the ledger identity that all of the journal's ledgers have.
	journalIdentity = 1
)

func ledgerOf(part journal.Part) uint64 {
	id := firstJournalLedger | part.Generation<<1
	if part.Snapshot {
		id |= 1
	}
	return id
}

func partOf(ledger uint64) journal.Part {
	return journal.Part{Generation: (ledger &^ firstJournalLedger) >> 1, Snapshot: ledger&1 == 1}
}

// journalReplica is this bookie's copy of the metadata journal, which docs/journal.md describes. It is safe
// for concurrent use.
type journalReplica struct {
	engine *engine.Engine

	mu sync.Mutex
	// parts is the set of parts that have entries here.
	parts map[journal.Part]bool
	// latest is the newest position that the replica holds.
	latest journal.Position
	// token is the token of the transaction at latest, or 0 if the replica has only that generation's snapshot.
	// It tells that transaction from another that gets the same position after a rollback.
	token uint64
	// bytes is the size of the transactions of the newest generation that were stored since the process
	// started. The journal's keeper uses it to decide when to begin a new generation.
	bytes int64
	// damaged is set if a read failed in openJournalReplica. The replica may then hold a newer position than
	// latest says. Storing a part of a later generation clears damaged.
	damaged  bool
	progress journal.Progress
}

// openJournalReplica finds the parts and the newest position that the store holds. It only reads, so the
// engine need not be started.
func openJournalReplica(store *engine.Engine) *journalReplica {
	r := &journalReplica{engine: store, parts: map[journal.Part]bool{}}
	from := uint64(firstJournalLedger)
	for from != 0 { // from wraps to 0 after the highest id
		held, found, err := store.NextLedger(from)
		r.damaged = err != nil
		if !found || r.damaged {
			break
		}
		part := partOf(held.Ledger)
		r.parts[part] = true
		r.latest = journal.Position{Generation: part.Generation}
		from = held.Ledger + 1
	}

	// Find the newest generation's last transaction by binary search, because the engine reads only forwards.
	newest := journal.Part{Generation: r.latest.Generation}
	low, high := int64(0), int64(engine.MaxEntry)
	for r.parts[newest] && low <= high {
		middle := low + (high-low)/2
		found, err := r.read(newest, middle, 1)
		if err != nil {
			r.damaged = true
		}
		if len(found) == 0 {
			high = middle - 1
			continue
		}
		r.latest.Index = found[0].Index
		r.token = tokenOf(found[0])
		low = found[0].Index + 1
	}
	return r
}

// tokenOf returns the random token of the transaction in an entry, or 0 if the entry cannot be decoded.
// A bookie must start even with a damaged entry, so that is no error here.
func tokenOf(held *bookiev1.IndexedEntry) uint64 {
	record := &recordsv1.JournalEntry{}
	if cluster.Decode(held.Data, record) != nil {
		return 0
	}
	return record.Token
}

// read returns about maxBytes of a part's entries, from the index first on. A dropped part reads as empty.
func (r *journalReplica) read(part journal.Part, first int64, maxBytes int) ([]*bookiev1.IndexedEntry, error) {
	result, err := r.engine.Read(engine.Query{
		Ledger: ledgerOf(part), Identity: journalIdentity, First: first, Last: engine.MaxEntry, MaxBytes: maxBytes,
	})
	if errors.Is(err, engine.ErrDeleted) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	entries, err := entry.SplitAll(nil, result.Entries, ledgerOf(part))
	var held []*bookiev1.IndexedEntry
	for i := range entries {
		held = append(held, &bookiev1.IndexedEntry{Index: entries[i].ID, Data: entries[i].Payload})
	}
	return held, err
}

// hasDropped reports whether dropNeedless has deleted a part, or the start of it.
func (r *journalReplica) hasDropped(part journal.Part) (bool, error) {
	state, err := r.engine.StateOf(ledgerOf(part))
	return state.Deleted || state.TrimmedBefore > 0, err
}

// store writes entries of the journal, and returns once they are synced. The journal has no single writer,
// since any server may send any entry. So they are stored as write-backs, which no fence stops. It fails with
// journal.ErrPositionTaken if a different entry is stored at one of their indexes.
func (r *journalReplica) store(ctx context.Context, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
	part := journal.Part{Generation: request.Generation, Snapshot: request.Snapshot}
	entries, err := entriesOf(part, request.Entries)
	if err != nil {
		return nil, err
	}
	_, err = r.engine.Do(ctx, engine.Op{
		Kind: engine.WriteBack, Ledger: ledgerOf(part), Identity: journalIdentity, Entries: entries, Tier1: true,
	})
	if errors.Is(err, engine.ErrConflict) {
		return nil, journal.ErrPositionTaken
	} else if err != nil {
		return nil, statusOf(err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.parts[part] = true
	if part.Generation > r.latest.Generation {
		r.latest = journal.Position{Generation: part.Generation}
		r.token = 0
		r.bytes = 0
		r.damaged = false
	}
	last := request.Entries[len(entries)-1]
	if !part.Snapshot && part.Generation == r.latest.Generation {
		for i := range entries {
			r.bytes += int64(len(entries[i].Raw))
		}
		if last.Index >= r.latest.Index {
			r.latest.Index = last.Index
			r.token = tokenOf(last)
		}
	}
	return r.progress.Add(request), nil
}

// entriesOf validates entries of the journal, and encodes them as entries of the part's ledger.
func entriesOf(part journal.Part, held []*bookiev1.IndexedEntry) ([]entry.Entry, error) {
	valid := part.Generation > 0 && part.Generation <= maxGeneration && len(held) > 0
	entries := make([]entry.Entry, len(held))
	for i := 0; valid && i < len(held); i++ {
		index, data := held[i].Index, held[i].Data
		valid = index >= 0 && index <= engine.MaxEntry && len(data) <= entry.MaxPayload && (i == 0 || index > held[i-1].Index)
		entries[i] = entry.Entry{Ledger: ledgerOf(part), ID: index, LAC: -1, End: int64(len(data)), Payload: data}
		entries[i].Raw = entries[i].AppendTo(make([]byte, 0, entries[i].MaxSize()))
	}
	if !valid {
		return nil, status.Error(codes.InvalidArgument, "entries of the journal have a generation, ascending indexes and up to 4 MiB each")
	}
	return entries, nil
}

// describe reports how far this bookie has seen the metadata advance, which is how a rollback is noticed. Its
// position is the later of the replica's newest and the one at which the directory last joined. An incarnation
// of 0 in the result says that the replica may have lost entries.
func (r *journalReplica) describe(dirIdentity *recordsv1.DirectoryIdentity) *journal.Description {
	r.mu.Lock()
	defer r.mu.Unlock()
	description := &journal.Description{
		Incarnation: dirIdentity.GetIncarnation(),
		Era:         dirIdentity.GetEra(),
		Format:      max(r.engine.Format(), dirIdentity.GetFormatVersion()),
		Failed:      r.engine.Failed(),
		Latest:      r.latest.Record(),
		Token:       r.token,
		Bytes:       r.bytes,
	}
	if joined := journal.PositionOf(dirIdentity.GetJournalPosition()); r.latest.Before(joined) {
		description.Latest = joined.Record()
		description.Token = 0
	}
	if r.damaged {
		description.Incarnation = 0
	}
	for _, part := range r.heldParts() {
		if part.Snapshot {
			description.Snapshots = append(description.Snapshots, part.Generation)
		}
	}
	return description
}

// heldParts returns the parts that the replica holds, oldest generation first. The caller holds mu.
func (r *journalReplica) heldParts() []journal.Part {
	return slices.SortedFunc(maps.Keys(r.parts), func(a, b journal.Part) int { return cmp.Compare(ledgerOf(a), ledgerOf(b)) })
}

// dropNeedless frees the generations that a later snapshot has made unnecessary. It always keeps the newest
// transaction that this bookie has, even in such a generation. Metadata that is rolled back far enough names
// this bookie as a holder of the journal again, and that transaction then reveals the rollback.
func (r *journalReplica) dropNeedless(ctx context.Context, store *journal.Store) error {
	r.mu.Lock()
	parts, latest := r.heldParts(), r.latest
	r.mu.Unlock()

	// kept is the newest generation's transactions, or its snapshot if the replica has none of them.
	hasTransactions := slices.Contains(parts, journal.Part{Generation: latest.Generation})
	kept := journal.Part{Generation: latest.Generation, Snapshot: !hasTransactions}
	state, err := r.engine.StateOf(ledgerOf(kept))
	// Do not read the metadata if there is nothing left that could be dropped.
	if err != nil || len(parts) == 0 || len(parts) == 1 && (kept.Snapshot || state.TrimmedBefore == latest.Index) {
		return err
	}

	needless, err := store.ObsoleteParts(ctx, parts)
	if err != nil {
		return err
	}
	for _, part := range needless {
		op := engine.Op{Kind: engine.Delete, Ledger: ledgerOf(part), Identity: journalIdentity}
		if part == kept {
			op.Kind = engine.Trim
			op.Before = latest.Index
		}
		if _, err := r.engine.Do(ctx, op); err != nil {
			return err
		}
		if part != kept {
			r.mu.Lock()
			delete(r.parts, part)
			r.mu.Unlock()
		}
	}
	return nil
}
