package damage

import (
	"context"
	"errors"
	"fmt"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/snapshot"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// These are the errors with which a Remover refuses to remove a record.
var (
	ErrNotRemovable = errors.New("this record cannot be removed")
	ErrNoRecord     = errors.New("no such record")
	ErrDecodable    = errors.New("the record can be decoded")
	ErrNewerFormat  = errors.New("the record has a newer format than this server reads")
)

// Fencer stops the writer that depends on a record, before the record is removed. An append touches no
// metadata, so the writer would not notice the removal, and would go on acknowledging data that no one can
// find.
type Fencer interface {
	// FenceEverywhere fences a ledger whose ensemble is unknown, and returns its identity, or 0 if no bookie
	// knows it.
	FenceEverywhere(ctx context.Context, ledgerID uint64) (identity uint64, _ error)
	// FenceTails fences the unclosed ledgers that suspect picks among those of the tier that tag names, and
	// every ledger whose record is undecodable.
	FenceTails(ctx context.Context, tag string, suspect Suspect) error
}

// Suspect reports whether an unclosed ledger, made for the segment or log of that name, may be the tail of the
// head that is being removed.
type Suspect func(ledgerID uint64, madeFor string) (bool, error)

// Remover removes records that cannot be decoded, and names whose head is missing.
type Remover struct {
	Metadata metadata.Store
	Fencer   Fencer
}

// removal is the plan for removing one record.
type removal struct {
	// consequence tells the operator what the removal does.
	consequence string
	// fence, if set, must succeed before ops are committed. It returns further ops for the same transaction.
	fence func() ([]metadata.Op, error)
	ops   []metadata.Op
}

// Explain returns, for the operator, what removing the record at path would do. It fails if Remove would
// refuse, and it changes nothing.
func (r Remover) Explain(ctx context.Context, path string) (consequence string, _ error) {
	plan, err := cluster.Retry(ctx, func() (removal, error) { return r.plan(ctx, path) })
	return plan.consequence, err
}

// Remove removes the record at path, and returns the consequence as Explain does.
func (r Remover) Remove(ctx context.Context, path string) (consequence string, _ error) {
	committer := &snapshot.Committer{Store: r.Metadata}
	// maybeCommitted is the plan of an earlier attempt whose commit had an unknown outcome.
	var maybeCommitted *removal
	plan, err := cluster.Retry(ctx, func() (removal, error) {
		reads := cluster.BeginReads(ctx, r.Metadata)
		plan, err := r.plan(ctx, path)
		if maybeCommitted != nil && errors.Is(err, ErrNoRecord) {
			// The record is gone, so take the earlier commit to have succeeded. Report that only once the
			// metadata journal has it.
			return *maybeCommitted, reads.AwaitJournal(ctx)
		}
		if err == nil && plan.fence != nil {
			var more []metadata.Op
			more, err = plan.fence()
			plan.ops = append(plan.ops, more...)
		}
		if err != nil {
			return plan, err
		}

		err = committer.Commit(ctx, plan.ops...)
		if errors.Is(err, metadata.ErrOutcomeUnknown) {
			maybeCommitted = &plan
		} else if errors.Is(err, metadata.ErrNotFound) {
			// A node has gone since the plan was made. A conflict makes Retry plan again.
			err = metadata.ErrConflict
		}
		return plan, err
	})
	return plan.consequence, err
}

// plan decides from up-to-date metadata how to remove the record at path, or refuses. It changes nothing.
func (r Remover) plan(ctx context.Context, path string) (removal, error) {
	if err := r.Metadata.Sync(ctx); err != nil {
		return removal{}, err
	}
	for _, t := range tiers {
		if id, ok := t.heads.ID(path); ok {
			return r.planHead(ctx, t, id)
		}
	}

	var plan removal
	var record cluster.Record
	if id, ok := cluster.Ledgers.ID(path); ok {
		record = &recordsv1.Ledger{}
		plan.fence = func() ([]metadata.Op, error) { return r.fenceForRemoval(ctx, id) }
		plan.consequence = fmt.Sprintf("Ledger %d is fenced and given up for good, and the bookies may erase its entries. "+
			"A segment or log that links it keeps a hole there until you truncate past it or remove it.", id)
	} else if _, ok := cluster.ChainPages.ID(path); ok {
		record = &recordsv1.ChainPage{}
		plan.consequence = "A segment or log that links this page keeps a hole there until you truncate past it or remove it. " +
			unownedLedgers
	} else if _, ok := cluster.Intents.ID(path); ok {
		record = &recordsv1.Intent{}
		plan.consequence = "The deletion or trim that this intent stood for is never carried out. " + unownedLedgers
	} else if _, ok := cluster.IndexPages.ID(path); ok || path == segments.names || path == logs.names {
		return plan, fmt.Errorf("%w: without this index page, the names in it would seem to be free; "+
			"`ledgerctl metadata restore --force` rebuilds it", ErrNotRemovable)
	} else {
		return plan, fmt.Errorf("%w: %.200q is not the path of a ledger, head, chain page or intent; "+
			"`ledgerctl cluster damage` lists the paths", ErrNotRemovable, path)
	}

	version, err := read(ctx, r.Metadata, path, record)
	plan.ops = []metadata.Op{metadata.Delete(path, version)}
	return plan, checkRemovable(path, err)
}

// fenceForRemoval fences a ledger, and returns the op that creates its deletion record, which lets the bookies
// free its entries. It returns no op if no bookie knows the ledger's identity.
func (r Remover) fenceForRemoval(ctx context.Context, id uint64) ([]metadata.Op, error) {
	identity, err := r.Fencer.FenceEverywhere(ctx, id)
	if err != nil || identity == 0 {
		return nil, err
	}
	deleted := &recordsv1.DeletedLedger{FormatVersion: cluster.Format2, Identity: identity}
	return []metadata.Op{metadata.Create(cluster.DeletedLedgers.Path(id), cluster.Encode(deleted))}, nil
}

// unownedLedgers ends the consequence of removing a record that may have led to ledgers.
const unownedLedgers = "No data is erased: its ledgers stay on the bookies, where `ledgerctl ledger read` reads them, " +
	"and their space is not freed."

// checkRemovable returns nil only if readErr, the result of reading the record at path, shows that no version
// of Daybook can decode it. Otherwise it returns the refusal, or readErr itself.
func checkRemovable(path string, readErr error) error {
	undecodable, ok := errors.AsType[*RecordError](readErr)
	switch {
	case ok && undecodable.newer:
		return fmt.Errorf("%s: %w; upgrade the server", path, ErrNewerFormat)
	case ok:
		return nil
	case readErr == nil:
		return fmt.Errorf("%s: %w, so it stays; delete data with `ledgerctl segment rm`, `log rm` or `ledger rm`", path, ErrDecodable)
	case errors.Is(readErr, metadata.ErrNotFound):
		return fmt.Errorf("%s: %w; if a segment or log still links it, truncate past the hole or remove that segment or log",
			path, ErrNoRecord)
	}
	return readErr
}

// planHead plans the removal of a head, together with its name and its entries in the work lists /unmerged and
// /retained. If the head is missing, the plan removes only those. The plan fences the writer first.
func (r Remover) planHead(ctx context.Context, t tier, id uint64) (plan removal, _ error) {
	path := t.heads.Path(id)
	h, err := t.readHead(ctx, r.Metadata, id)
	missing := errors.Is(err, metadata.ErrNotFound)
	if !missing {
		if err := checkRemovable(path, err); err != nil {
			return plan, err
		}
		plan.ops = append(plan.ops, metadata.Delete(path, h.version))
	}

	name, err := r.nameOf(ctx, t, id)
	if err != nil {
		return plan, err
	}
	if name == "" && missing {
		return plan, fmt.Errorf("%s: %w; `ledgerctl cluster damage` lists the paths", path, ErrNoRecord)
	}
	plan.fence = func() ([]metadata.Op, error) { return nil, r.Fencer.FenceTails(ctx, t.noun, r.suspect(ctx, t, name)) }
	plan.consequence = fmt.Sprintf("The %[1]s, which has no name, is removed, and its writer is fenced. "+
		"So is the writer of any other %[1]s whose head has no name or cannot be read. %[2]s", t.noun, unownedLedgers)
	if name != "" {
		removeName, err := t.index(r.Metadata).Remove(ctx, name, id)
		if err != nil {
			return plan, err
		}
		plan.ops = append(plan.ops, removeName...)
		plan.consequence = fmt.Sprintf("The %s %q is removed, its writer is fenced, and its name is free again. %s",
			t.noun, name, unownedLedgers)
	}
	plan.consequence += " Any ledger whose record cannot be decoded is fenced too, since it may be the writer's."
	if t == logs {
		plan.consequence += " Its epoch is lost, so a new log of that name may repeat epochs that this one had."
	}

	for _, workList := range []cluster.Tree{cluster.Unmerged, cluster.Retained} {
		if _, err := r.Metadata.Get(ctx, workList.Path(id)); err == nil {
			plan.ops = append(plan.ops, metadata.Delete(workList.Path(id), metadata.AnyVersion))
		} else if !errors.Is(err, metadata.ErrNotFound) {
			return plan, err
		}
	}
	return plan, nil
}

// suspect picks the ledgers that may be the tail of an unreadable head. A tail never moves to another segment
// or log, so it was made for the head's name. If that name is unknown, every ledger is a suspect unless it is
// the tail of a head that has a name and can be read. So the writer of another damaged head is stopped too. That
// loses nothing which it has had acknowledged.
func (r Remover) suspect(ctx context.Context, t tier, name string) Suspect {
	return func(ledgerID uint64, madeFor string) (bool, error) {
		if name != "" {
			return madeFor == name, nil
		}
		id, err := t.index(r.Metadata).Lookup(ctx, madeFor)
		if err != nil {
			return false, err
		}
		if id == 0 {
			return true, nil
		}

		other, err := t.readHead(ctx, r.Metadata, id)
		if _, undecodable := errors.AsType[*RecordError](err); undecodable || errors.Is(err, metadata.ErrNotFound) {
			return true, nil
		}
		return other.tail.GetLedgerId() != ledgerID, err
	}
}

// nameOf returns the name that leads to a head id, or "" if there is none. It has to search the whole index,
// because the head, which has the name, cannot be read.
func (r Remover) nameOf(ctx context.Context, t tier, id uint64) (name string, _ error) {
	complete, err := t.index(r.Metadata).Walk(ctx, func(entries []*recordsv1.IndexEntry) error {
		for _, entry := range entries {
			if entry.Id == id {
				name = string(entry.Key)
			}
		}
		return nil
	})
	if err == nil && name == "" && !complete {
		err = fmt.Errorf("%w: its name may be in an index page that cannot be read; "+
			"`ledgerctl metadata restore --force` rebuilds that", ErrNotRemovable)
	}
	return name, err
}
