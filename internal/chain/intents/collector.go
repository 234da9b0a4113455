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

// Collector carries out intents. Each step can be repeated, and an intent goes
// last, so collectors may crash anywhere and run side by side.
type Collector struct {
	Metadata  metadata.Store
	Ledgers   ledgerapi.Client
	Pages     *chain.Pages
	ClusterID string
	// OrphanAge is how long a new ledger may wait to be linked. It does not bear on safety.
	OrphanAge time.Duration
}

// Collect makes one pass. An intent that fails stays for the next.
func (c Collector) Collect(ctx context.Context) error {
	return cluster.Intents.Each(ctx, c.Metadata, parallelIntents, func(id uint64) error {
		if err := c.collect(ctx, id); err != nil {
			return fmt.Errorf("intent %d: %w", id, err)
		}
		return nil
	})
}

// unlessGone drops the errors that mean that another has done the work.
func unlessGone(err error) error {
	if errors.Is(err, metadata.ErrNotFound) || errors.Is(err, ledger.ErrNotFound) || errors.Is(err, ledger.ErrTrimmed) {
		return nil
	}
	return err
}

// unlessLost also gives up a trim whose place can never be read. That space goes with the ledger.
func unlessLost(err error) error {
	if errors.Is(err, ledger.ErrCorrupt) {
		return nil
	}
	return unlessGone(err)
}

func (c Collector) collect(ctx context.Context, id uint64) error {
	path, intent := cluster.Intents.Path(id), &recordsv1.Intent{}
	version, err := cluster.Get(ctx, c.Metadata, path, intent)
	if err != nil {
		return unlessGone(err)
	}
	deletion := intent.GetDeletion()
	if deletion == nil && time.Since(time.UnixMilli(intent.CreatedUnixMs)) < c.OrphanAge {
		return nil
	}
	if err := cluster.MayCollect(ctx, c.Metadata, c.ClusterID, metadata.Check(path, version)); err != nil {
		return unlessGone(err)
	}
	if deletion == nil {
		if deletion, err = c.condemnOrphan(ctx, id); err != nil {
			return unlessGone(err)
		}
	}
	if err := errors.Join(c.delete(ctx, deletion.Links), unlessLost(c.trim(ctx, deletion))); err != nil {
		return err
	}
	return c.remove(ctx, path)
}

// condemnOrphan takes the ledger's identity from its record, which was created in one transaction with the intent.
func (c Collector) condemnOrphan(ctx context.Context, id uint64) (*recordsv1.Deletion, error) {
	record := &recordsv1.Ledger{}
	if _, err := cluster.Get(ctx, c.Metadata, cluster.Ledgers.Path(id), record); unlessGone(err) != nil {
		return nil, err
	}
	return condemn(ctx, c.Metadata, ledgerref.Ref{ID: id, Identity: record.Identity})
}

// delete removes a page only after everything below it.
func (c Collector) delete(ctx context.Context, links []*chain.Link) error {
	var ledgers errgroup.Group
	ledgers.SetLimit(parallelDeletions)
	var err error
	for _, link := range links {
		if extent := link.GetExtent(); extent != nil {
			ledgers.Go(func() error { return unlessGone(c.Ledgers.Delete(ctx, ledgerref.In(extent))) })
		} else if err = c.deletePage(ctx, link); err != nil {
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
	return unlessGone((&snapshot.Committer{Store: c.Metadata}).Commit(ctx, metadata.Delete(page, metadata.AnyVersion)))
}

func (c Collector) remove(ctx context.Context, path string) error {
	_, err := c.Metadata.Commit(ctx, metadata.Delete(path, metadata.AnyVersion))
	return unlessGone(err)
}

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
