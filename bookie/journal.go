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

// The engine keeps each part of the journal as a ledger whose id says which part it is. So no record has to name it.
const (
	firstJournalLedger = 1 << 63
	maxGeneration      = 1<<62 - 1
	// journalIdentity is the identity of all those ledgers.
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

// journalReplica is this bookie's copy of the journal of the metadata. It is safe for concurrent use.
type journalReplica struct {
	engine *engine.Engine

	mu    sync.Mutex
	parts map[journal.Part]bool
	// latest is the newest position held. token is that of its transaction, or 0 if only a snapshot shows it.
	latest journal.Position
	token  uint64
	// bytes counts what this process has stored of the transactions of latest's generation.
	bytes int64
	// damaged is set while a newer position may lie in entries that cannot be read.
	damaged  bool
	progress journal.Progress
}

// openJournalReplica only reads, so the engine need not be started.
func openJournalReplica(store *engine.Engine) *journalReplica {
	r := &journalReplica{engine: store, parts: map[journal.Part]bool{}}
	for from := uint64(firstJournalLedger); from != 0; {
		held, found, err := store.NextLedger(from)
		if r.damaged = err != nil; !found || r.damaged {
			break
		}
		part := partOf(held.Ledger)
		r.parts[part], r.latest = true, journal.Position{Generation: part.Generation}
		from = held.Ledger + 1
	}
	// The engine reads forwards only, so this bisects the indexes.
	newest := journal.Part{Generation: r.latest.Generation}
	for low, high := int64(0), int64(engine.MaxEntry); r.parts[newest] && low <= high; {
		middle := low + (high-low)/2
		found, err := r.read(newest, middle, 1)
		if r.damaged = r.damaged || err != nil; len(found) == 0 {
			high = middle - 1
			continue
		}
		r.latest.Index, r.token = found[0].Index, tokenOf(found[0])
		low = found[0].Index + 1
	}
	return r
}

// tokenOf is 0 for what is not a transaction.
func tokenOf(held *bookiev1.IndexedEntry) uint64 {
	record := &recordsv1.JournalEntry{}
	if cluster.Decode(held.Data, record) != nil {
		return 0
	}
	return record.Token
}

func (r *journalReplica) read(part journal.Part, first int64, maxBytes int) (held []*bookiev1.IndexedEntry, _ error) {
	result, err := r.engine.Read(engine.Query{Ledger: ledgerOf(part), Identity: journalIdentity, First: first, Last: engine.MaxEntry, MaxBytes: maxBytes})
	if errors.Is(err, engine.ErrDeleted) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	entries, err := entry.SplitAll(nil, result.Entries, ledgerOf(part))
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

// store returns once the entries are synced. Any number of clients may send an entry, so none is fenced out.
func (r *journalReplica) store(ctx context.Context, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
	part := journal.Part{Generation: request.Generation, Snapshot: request.Snapshot}
	entries, err := entriesOf(part, request.Entries)
	if err != nil {
		return nil, err
	}
	_, err = r.engine.Do(ctx, engine.Op{Kind: engine.WriteBack, Ledger: ledgerOf(part), Identity: journalIdentity, Entries: entries, Tier1: true})
	if errors.Is(err, engine.ErrConflict) {
		return nil, journal.ErrPositionTaken
	} else if err != nil {
		return nil, statusOf(err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.parts[part] = true
	if part.Generation > r.latest.Generation {
		r.latest, r.token, r.bytes, r.damaged = journal.Position{Generation: part.Generation}, 0, 0, false
	}
	if last := request.Entries[len(entries)-1]; !part.Snapshot && part.Generation == r.latest.Generation {
		for i := range entries {
			r.bytes += int64(len(entries[i].Raw))
		}
		if last.Index >= r.latest.Index {
			r.latest.Index, r.token = last.Index, tokenOf(last)
		}
	}
	return r.progress.Add(request), nil
}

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

// describe adds to what the journal shows what the directory knows of the metadata that it last joined.
func (r *journalReplica) describe(identity *recordsv1.DirectoryIdentity) *journal.Description {
	r.mu.Lock()
	defer r.mu.Unlock()
	description := &journal.Description{
		Incarnation: identity.GetIncarnation(), Era: identity.GetEra(), Format: max(r.engine.Format(), identity.GetFormatVersion()), Failed: r.engine.Failed(),
		Latest: r.latest.Record(), Token: r.token, Bytes: r.bytes,
	}
	if joined := journal.PositionOf(identity.GetJournalPosition()); r.latest.Before(joined) {
		description.Latest, description.Token = joined.Record(), 0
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

// heldParts needs mu.
func (r *journalReplica) heldParts() []journal.Part {
	return slices.SortedFunc(maps.Keys(r.parts), func(a, b journal.Part) int { return cmp.Compare(ledgerOf(a), ledgerOf(b)) })
}

// dropNeedless frees the generations before the latest snapshot. It keeps the newest transaction that the
// bookie has, even so: metadata that is rolled back far enough names this bookie as a member, and will ask it.
func (r *journalReplica) dropNeedless(ctx context.Context, store *journal.Store) error {
	r.mu.Lock()
	parts, latest := r.heldParts(), r.latest
	r.mu.Unlock()
	kept := journal.Part{Generation: latest.Generation, Snapshot: !slices.Contains(parts, journal.Part{Generation: latest.Generation})}
	state, err := r.engine.StateOf(ledgerOf(kept))
	if err != nil || len(parts) == 0 || len(parts) == 1 && (kept.Snapshot || state.TrimmedBefore == latest.Index) {
		return err
	}
	needless, err := store.Needless(ctx, parts)
	if err != nil {
		return err
	}
	for _, part := range needless {
		op := engine.Op{Kind: engine.Delete, Ledger: ledgerOf(part), Identity: journalIdentity}
		if part == kept {
			op.Kind, op.Before = engine.Trim, latest.Index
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
