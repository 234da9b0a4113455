// Package damage finds the segments and logs that cannot be read whole, and removes records that cannot be decoded.
//
// A scan follows every name to its head, and every head through its pages to its ledgers. It judges by the
// records and by which bookies run. It reads no entries: that is the scrub's work, whose results are in the records.
package damage

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// batchSize is how many ids a scan lists, and then examines, at a time.
const batchSize = 1024

// Counts is the result of a scan.
type Counts struct {
	// Segments and Logs count those that cannot be read whole.
	Segments, Logs     int64
	UndecodableRecords int64
}

// Report receives what a scan finds, from one goroutine.
type Report interface {
	Damage(*adminv1.Damage)
	Undecodable(*adminv1.UndecodableRecord)
}

// LostFragments returns the indexes of a ledger's fragments that the running bookies cannot supply. It is called concurrently.
type LostFragments func(context.Context, *recordsv1.Ledger) ([]int, error)

// Scan is one look at a whole cluster. Its caller reads the ledgers' records and adds them, and then calls Run.
type Scan struct {
	store         metadata.Store
	lostFragments LostFragments
	report        Report
	sound         soundLedgers
	counts        Counts
}

// NewScan does no I/O. With a nil report, the scan only counts.
func NewScan(store metadata.Store, lostFragments LostFragments, report Report) *Scan {
	return &Scan{store: store, lostFragments: lostFragments, report: report}
}

// AddSound spares Run from reading the record of a recoverable ledger again. Call it in order of id.
func (s *Scan) AddSound(record *recordsv1.Ledger) { s.sound = append(s.sound, holdingOf(record)) }

// AddUndecodable counts and reports a record.
func (s *Scan) AddUndecodable(record *adminv1.UndecodableRecord) {
	s.counts.UndecodableRecords++
	if s.report != nil {
		s.report.Undecodable(record)
	}
}

// Run follows the chains of all segments and then of all logs, each in order of name, and checks the other records.
func (s *Scan) Run(ctx context.Context) (Counts, error) {
	for _, t := range tiers {
		if err := s.scanTier(ctx, t); err != nil {
			return Counts{}, err
		}
	}
	err := s.scanRecords(ctx)
	return s.counts, err
}

func (s *Scan) scanTier(ctx context.Context, t tier) error {
	var named []uint64
	_, err := t.index(s.store).Walk(ctx, func(entries []*recordsv1.IndexEntry) error {
		for _, entry := range entries {
			named = append(named, entry.Id)
		}
		return s.examineAll(ctx, t, entries)
	})
	if err != nil {
		return err
	}
	// The heads that no name led to are new, or cut off by damage to the index.
	slices.Sort(named)
	return eachBatch(ctx, s.store, t.heads, func(ids []uint64) error {
		var unnamed []*recordsv1.IndexEntry
		for _, id := range ids {
			if _, found := slices.BinarySearch(named, id); !found {
				unnamed = append(unnamed, &recordsv1.IndexEntry{Id: id})
			}
		}
		return s.examineAll(ctx, t, unnamed)
	})
}

func (s *Scan) examineAll(ctx context.Context, t tier, entries []*recordsv1.IndexEntry) error {
	findings, err := inParallel(ctx, entries, func(ctx context.Context, entry *recordsv1.IndexEntry) (finding, error) {
		return s.examine(ctx, t, entry.Id, string(entry.Key))
	})
	for _, found := range findings {
		s.add(t, found)
	}
	return err
}

func (s *Scan) add(t tier, found finding) {
	if len(found.flaws) == 0 {
		return
	}
	if t == logs {
		s.counts.Logs++
	} else {
		s.counts.Segments++
	}
	if found.undecodable != nil {
		s.AddUndecodable(found.undecodable.Record())
	}
	if s.report == nil {
		return
	}
	for _, f := range found.flaws {
		damage := &adminv1.Damage{Log: t == logs, Name: validText(found.name), Start: f.from, End: f.to, Cause: f.cause, Path: f.path}
		if f.to == noEnd {
			damage.End = -1
		}
		s.report.Damage(damage)
	}
}

// scanRecords finds the undecodable pages and intents. It reads the pages again, since a page that
// awaits deletion is in no chain. There are about a fiftieth as many pages as ledgers and names.
func (s *Scan) scanRecords(ctx context.Context) error {
	newIndexPage := func() cluster.Record { return &recordsv1.IndexPage{} }
	if err := s.decodeAll(ctx, []string{segments.names, logs.names}, newIndexPage); err != nil {
		return err
	}
	for _, kind := range []struct {
		tree      cluster.Tree
		newRecord func() cluster.Record
	}{
		{cluster.IndexPages, newIndexPage},
		{cluster.ChainPages, func() cluster.Record { return &recordsv1.ChainPage{} }},
		{cluster.Intents, func() cluster.Record { return &recordsv1.Intent{} }},
	} {
		err := eachBatch(ctx, s.store, kind.tree, func(ids []uint64) error {
			paths := make([]string, len(ids))
			for i, id := range ids {
				paths[i] = kind.tree.Path(id)
			}
			return s.decodeAll(ctx, paths, kind.newRecord)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Scan) decodeAll(ctx context.Context, paths []string, newRecord func() cluster.Record) error {
	failures, err := inParallel(ctx, paths, func(ctx context.Context, path string) (*RecordError, error) {
		_, err := read(ctx, s.store, path, newRecord())
		if undecodable, ok := errors.AsType[*RecordError](err); ok || errors.Is(err, metadata.ErrNotFound) {
			return undecodable, nil
		}
		return nil, err
	})
	for _, undecodable := range failures {
		if undecodable != nil {
			s.AddUndecodable(undecodable.Record())
		}
	}
	return err
}

// eachBatch visits a tree's ids in order.
func eachBatch(ctx context.Context, store metadata.Store, tree cluster.Tree, visit func(ids []uint64) error) error {
	for after := uint64(0); ; {
		ids, err := tree.List(ctx, store, after, batchSize)
		if err != nil {
			return err
		}
		if err := visit(ids); err != nil || len(ids) < batchSize {
			return err
		}
		after = ids[len(ids)-1]
	}
}

// inParallel returns the result for each item, in order, or the first error and no results.
func inParallel[Item, Result any](ctx context.Context, items []Item, do func(context.Context, Item) (Result, error)) ([]Result, error) {
	results := make([]Result, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.ParallelReads)
	for i, item := range items {
		group.Go(func() (err error) {
			results[i], err = do(ctx, item)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return results, nil
}
