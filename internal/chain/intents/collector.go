package intents

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/snapshot"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	parallelIntents   = 4
	parallelDeletions = 8
)

// Collector carries out intents. Each step can be repeated, and an intent is removed only
// after all its work. So a collector may crash anywhere, and several may run side by side.
type Collector struct {
	Metadata  metadata.Store
	Ledgers   ledgerapi.Client
	Pages     *chain.Pages
	ClusterID string
	// OrphanAge is how long a new ledger may wait to be linked, before it is given up.
	// Too short a time only makes a slow writer start another ledger.
	OrphanAge time.Duration
}

// Collect makes one pass over all intents. One that fails stays for the next pass.
func (c Collector) Collect(ctx context.Context) error {
	return cluster.Intents.Each(ctx, c.Metadata, parallelIntents, func(id uint64) error {
		if err := c.collect(ctx, id); err != nil {
			return fmt.Errorf("intent %d: %w", id, err)
		}
		return nil
	})
}

// unlessGone returns err, unless it means that another collector has done the work already.
func unlessGone(err error) error {
	if errors.Is(err, metadata.ErrNotFound) || errors.Is(err, ledger.ErrNotFound) || errors.Is(err, ledger.ErrTrimmed) {
		return nil
	}
	return err
}

// unlessLost is like unlessGone, for the error of a trim. It also ignores ErrCorrupt: the entry that holds the
// first byte to keep is lost, so the trim cannot find where to stop. The space is then freed when the whole
// ledger is deleted.
func unlessLost(err error) error {
	if errors.Is(err, ledger.ErrCorrupt) {
		return nil
	}
	return unlessGone(err)
}

func (c Collector) collect(ctx context.Context, id uint64) error {
	path := cluster.Intents.Path(id)
	intent := &recordsv1.Intent{}
	version, err := cluster.Get(ctx, c.Metadata, path, intent)
	if err != nil {
		return unlessGone(err)
	}
	deletion := intent.GetDeletion() // nil for a creation intent
	if deletion == nil && time.Since(time.UnixMilli(intent.CreatedUnixMs)) < c.OrphanAge {
		return nil
	}
	if err := cluster.MayCollect(ctx, c.Metadata, c.ClusterID, metadata.Check(path, version)); err != nil {
		return unlessGone(err)
	}
	if deletion == nil {
		deletion, err = c.giveUpOrphan(ctx, id)
		if err != nil {
			return unlessGone(err)
		}
	}

	deleteErr := c.delete(ctx, deletion.Links)
	trimErr := unlessLost(c.trim(ctx, deletion))
	if err := errors.Join(deleteErr, trimErr); err != nil {
		return err
	}
	return c.remove(ctx, path)
}

// giveUpOrphan schedules the deletion of a ledger that was never linked. A creation intent has only
// the ledger's id, so the identity comes from the ledger's record, which was created together with it.
func (c Collector) giveUpOrphan(ctx context.Context, id uint64) (*recordsv1.Deletion, error) {
	record := &recordsv1.Ledger{}
	if _, err := cluster.Get(ctx, c.Metadata, cluster.Ledgers.Path(id), record); unlessGone(err) != nil {
		return nil, err
	}
	return scheduleDeletion(ctx, c.Metadata, ledgerref.Ref{ID: id, Identity: record.Identity})
}

// delete deletes the ledgers and pages of links. A page goes only after everything in it, so that
// after a crash the intent still leads to all that is left.
func (c Collector) delete(ctx context.Context, links []*chain.Link) error {
	var ledgers errgroup.Group
	ledgers.SetLimit(parallelDeletions)
	var err error
	for _, link := range links {
		if extent := link.GetExtent(); extent != nil {
			ledgers.Go(func() error { return unlessGone(c.Ledgers.Delete(ctx, ledgerref.In(extent))) })
			continue
		}
		err = c.deletePage(ctx, link)
		if err != nil {
			break
		}
	}
	return errors.Join(err, ledgers.Wait())
}

func (c Collector) deletePage(ctx context.Context, link *chain.Link) error {
	below, err := c.Pages.Load(ctx, link)
	if err != nil {
		return unlessGone(err)
	}
	if err := c.delete(ctx, below); err != nil {
		return err
	}
	page := cluster.ChainPages.Path(link.GetPage().GetPageId())
	committer := &snapshot.Committer{Store: c.Metadata}
	return unlessGone(committer.Commit(ctx, metadata.Delete(page, metadata.AnyVersion)))
}

func (c Collector) remove(ctx context.Context, path string) error {
	_, err := c.Metadata.Commit(ctx, metadata.Delete(path, metadata.AnyVersion))
	return unlessGone(err)
}

// trim frees the start of a ledger that is truncated in part. For a segment,
// it must first find the entry that holds the first byte to keep.
func (c Collector) trim(ctx context.Context, deletion *recordsv1.Deletion) error {
	if extent := deletion.GetBeforeEntry(); extent != nil {
		return c.Ledgers.Trim(ctx, ledgerref.In(extent), extent.Start)
	}
	extent := deletion.GetBeforeByte()
	if extent == nil {
		return nil
	}
	reader, err := c.Ledgers.Open(ctx, ledgerref.In(extent))
	if err != nil {
		return err
	}
	entries, err := reader.ReadBytes(ctx, extent.Start, 1)
	if err != nil {
		return err
	}
	return c.Ledgers.Trim(ctx, ledgerref.In(extent), entries[0].ID)
}
