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

// The refusals of a Remover.
var (
	ErrNotRemovable = errors.New("this record cannot be removed")
	ErrNoRecord     = errors.New("no such record")
	ErrDecodable    = errors.New("the record can be decoded")
	ErrNewerFormat  = errors.New("the record has a newer format than this server reads")
)

// Fencer ends writers. An append touches no metadata, so a writer would go on
// acknowledging data after the record that leads to that data is removed.
type Fencer interface {
	// FenceEverywhere fences a ledger whose bookies are not known.
	FenceEverywhere(ctx context.Context, ledgerID uint64) (identity uint64, _ error)
	// FenceMadeFor fences the unclosed ledgers that have a name under a tag.
	FenceMadeFor(ctx context.Context, tag, name string) error
}

// Remover removes records that cannot be decoded, and names whose head is missing.
type Remover struct {
	Metadata metadata.Store
	Fencer   Fencer
}

// removal is the plan for one record.
type removal struct {
	consequence string
	// fence, if set, must succeed before ops are committed, and may add to them.
	fence func() ([]metadata.Op, error)
	ops   []metadata.Op
}

// Explain says what removing the record at path would do, or fails as Remove would refuse. It changes nothing.
func (r Remover) Explain(ctx context.Context, path string) (consequence string, _ error) {
	plan, err := cluster.Retry(ctx, func() (removal, error) { return r.plan(ctx, path) })
	return plan.consequence, err
}

// Remove removes the record at path, and says what follows from that.
func (r Remover) Remove(ctx context.Context, path string) (consequence string, _ error) {
	committer := &snapshot.Committer{Store: r.Metadata}
	var unanswered *removal
	plan, err := cluster.Retry(ctx, func() (removal, error) {
		reads := cluster.BeginReads(ctx, r.Metadata)
		plan, err := r.plan(ctx, path)
		if unanswered != nil && errors.Is(err, ErrNoRecord) {
			return *unanswered, reads.AwaitJournal(ctx)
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
			unanswered = &plan
		} else if errors.Is(err, metadata.ErrNotFound) {
			err = metadata.ErrConflict
		}
		return plan, err
	})
	return plan.consequence, err
}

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
		plan.fence = func() ([]metadata.Op, error) { return r.giveUpLedger(ctx, id) }
		plan.consequence = fmt.Sprintf("Ledger %d is fenced and given up for good, and the bookies may erase its entries. "+
			"A segment or log that links it keeps a hole there until you truncate past it or remove it.", id)
	} else if _, ok := cluster.ChainPages.ID(path); ok {
		record = &recordsv1.ChainPage{}
		plan.consequence = "A segment or log that links this page keeps a hole there until you truncate past it or remove it. " + unownedLedgers
	} else if _, ok := cluster.Intents.ID(path); ok {
		record = &recordsv1.Intent{}
		plan.consequence = "The deletion or trim that this intent stood for is never carried out. " + unownedLedgers
	} else if _, ok := cluster.IndexPages.ID(path); ok || path == segments.names || path == logs.names {
		return plan, fmt.Errorf("%w: without this index page, the names in it would seem to be free; `ledgerctl metadata restore --force` rebuilds it", ErrNotRemovable)
	} else {
		return plan, fmt.Errorf("%w: %.200q is not the path of a ledger, head, chain page or intent; `ledgerctl cluster damage` lists the paths", ErrNotRemovable, path)
	}
	version, err := read(ctx, r.Metadata, path, record)
	plan.ops = []metadata.Op{metadata.Delete(path, version)}
	return plan, unlessUndecodable(path, err)
}

// giveUpLedger fences a ledger, and returns the record of its deletion, on which its bookies free it.
func (r Remover) giveUpLedger(ctx context.Context, id uint64) ([]metadata.Op, error) {
	identity, err := r.Fencer.FenceEverywhere(ctx, id)
	if err != nil || identity == 0 {
		return nil, err
	}
	deleted := &recordsv1.DeletedLedger{FormatVersion: cluster.Format2, Identity: identity}
	return []metadata.Op{metadata.Create(cluster.DeletedLedgers.Path(id), cluster.Encode(deleted))}, nil
}

const unownedLedgers = "No data is erased: its ledgers stay on the bookies, where `ledgerctl ledger read` reads them, and their space is not freed."

// unlessUndecodable turns the outcome of a read into a refusal, unless it shows that no program can decode the record.
func unlessUndecodable(path string, readErr error) error {
	undecodable, ok := errors.AsType[*RecordError](readErr)
	switch {
	case ok && undecodable.newer:
		return fmt.Errorf("%s: %w; upgrade the server", path, ErrNewerFormat)
	case ok:
		return nil
	case readErr == nil:
		return fmt.Errorf("%s: %w, so it stays; delete data with `ledgerctl segment rm`, `log rm` or `ledger rm`", path, ErrDecodable)
	case errors.Is(readErr, metadata.ErrNotFound):
		return fmt.Errorf("%s: %w; if a segment or log still links it, truncate past the hole or remove that segment or log", path, ErrNoRecord)
	}
	return readErr
}

// planHead removes a head together with its name and its markers, or what is left of those if the head is missing.
func (r Remover) planHead(ctx context.Context, t tier, id uint64) (plan removal, _ error) {
	path := t.heads.Path(id)
	h, err := t.readHead(ctx, r.Metadata, id)
	missing := errors.Is(err, metadata.ErrNotFound)
	if !missing {
		if err := unlessUndecodable(path, err); err != nil {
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
	plan.consequence = fmt.Sprintf("The %s, which has no name, is removed. %s", t.noun, unownedLedgers)
	if name != "" {
		unname, err := t.index(r.Metadata).Remove(ctx, name, id)
		if err != nil {
			return plan, err
		}
		plan.ops = append(plan.ops, unname...)
		plan.fence = func() ([]metadata.Op, error) { return nil, r.Fencer.FenceMadeFor(ctx, t.noun, name) }
		plan.consequence = fmt.Sprintf("The %s %q is removed, its writer is fenced, and its name is free again. %s", t.noun, name, unownedLedgers)
	}
	if t == logs {
		plan.consequence += " Its epoch is lost, so a new log of that name may repeat epochs that this one had."
	}
	for _, markers := range []cluster.Tree{cluster.Unmerged, cluster.Retained} {
		if _, err := r.Metadata.Get(ctx, markers.Path(id)); err == nil {
			plan.ops = append(plan.ops, metadata.Delete(markers.Path(id), metadata.AnyVersion))
		} else if !errors.Is(err, metadata.ErrNotFound) {
			return plan, err
		}
	}
	return plan, nil
}

// nameOf searches the whole index, since only the head could tell its name directly. It is empty if the id has none.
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
		err = fmt.Errorf("%w: its name may be in an index page that cannot be read; `ledgerctl metadata restore --force` rebuilds that", ErrNotRemovable)
	}
	return name, err
}
