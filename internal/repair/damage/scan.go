// Package damage finds the segments and logs that cannot be read whole, and removes metadata records that
// cannot be decoded. Package repair runs a Scan as part of an audit, and the admin service uses a Remover for
// `ledgerctl metadata rm`.
//
// A scan follows every name to its head, and every head through its chain pages to its ledgers. It goes only
// by the metadata and by which bookies run, and reads no entries. Reading entries is the work of repair's
// scrub, which leaves its results in the ledgers' records.
//
// Start with scan.go. It calls examine.go for each head, which calls follow.go for the head's chain, which
// calls ledgers.go for each ledger. remove.go has the Remover.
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
	// Segments and Logs count the segments and the logs that cannot be read whole.
	Segments, Logs     int64
	UndecodableRecords int64
}

// Report receives what a scan finds. The scan calls it from one goroutine.
type Report interface {
	Damage(*adminv1.Damage)
	Undecodable(*adminv1.UndecodableRecord)
}

// LostFragments returns the indexes of a ledger's fragments that the running bookies cannot supply. A scan
// calls it from several goroutines at once.
type LostFragments func(context.Context, *recordsv1.Ledger) ([]int, error)

// Scan is one search of a whole cluster for damage. The caller first reads all ledgers' records, and passes
// them to AddSound or AddUndecodable where either applies. It then calls Run.
type Scan struct {
	store         metadata.Store
	lostFragments LostFragments
	report        Report
	sound         soundLedgers
	counts        Counts
}

// NewScan returns a scan that has not started. With a nil report, the scan only counts.
func NewScan(store metadata.Store, lostFragments LostFragments, report Report) *Scan {
	return &Scan{store: store, lostFragments: lostFragments, report: report}
}

// AddSound tells the scan of a ledger that is not unrecoverable, so that Run usually need not read its record
// again. Ledgers must be added in order of id.
func (s *Scan) AddSound(record *recordsv1.Ledger) { s.sound = append(s.sound, contentsOf(record)) }

// AddUndecodable counts and reports a record that cannot be decoded.
func (s *Scan) AddUndecodable(record *adminv1.UndecodableRecord) {
	s.counts.UndecodableRecords++
	if s.report != nil {
		s.report.Undecodable(record)
	}
}

// Run follows the chains of all segments and then of all logs, each in order of name. It then checks that the
// index pages, chain pages and intents can be decoded.
func (s *Scan) Run(ctx context.Context) (Counts, error) {
	for _, t := range tiers {
		if err := s.scanTier(ctx, t); err != nil {
			return Counts{}, err
		}
	}
	err := s.scanRecords(ctx)
	return s.counts, err
}

// scanTier examines all heads of a tier: first the heads in the index of names, and then any others.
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

	// A head that no name led to was created during the walk, or is cut off by damage to the index.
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

// examineAll examines the heads of some index entries in parallel, and adds the findings in order.
func (s *Scan) examineAll(ctx context.Context, t tier, entries []*recordsv1.IndexEntry) error {
	findings, err := inParallel(ctx, entries, func(ctx context.Context, entry *recordsv1.IndexEntry) (finding, error) {
		return s.examine(ctx, t, entry.Id, string(entry.Key))
	})
	for _, found := range findings {
		s.add(t, found)
	}
	return err
}

// add counts and reports a finding, unless it has no flaws.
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

// scanRecords finds the undecodable index pages, chain pages and intents. It reads all pages, even though
// following the chains has read most of them, because a page that awaits deletion is in no chain. That is
// cheap: there is about one page for every fifty ledgers or names.
func (s *Scan) scanRecords(ctx context.Context) error {
	newIndexPage := func() cluster.Record { return &recordsv1.IndexPage{} }
	if err := s.decodeAll(ctx, []string{segments.names, logs.names}, newIndexPage); err != nil {
		return err
	}

	kinds := []struct {
		tree      cluster.Tree
		newRecord func() cluster.Record
	}{
		{cluster.IndexPages, newIndexPage},
		{cluster.ChainPages, func() cluster.Record { return &recordsv1.ChainPage{} }},
		{cluster.Intents, func() cluster.Record { return &recordsv1.Intent{} }},
	}
	for _, kind := range kinds {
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

// decodeAll reads the records at paths, and adds the undecodable ones to the scan. It ignores a record that is
// missing.
func (s *Scan) decodeAll(ctx context.Context, paths []string, newRecord func() cluster.Record) error {
	failures, err := inParallel(ctx, paths, func(ctx context.Context, path string) (*RecordError, error) {
		_, err := read(ctx, s.store, path, newRecord())
		if undecodable, ok := errors.AsType[*RecordError](err); ok {
			return undecodable, nil
		}
		if errors.Is(err, metadata.ErrNotFound) {
			return nil, nil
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

// eachBatch passes all ids of a tree to visit, in order and batchSize at a time.
func eachBatch(ctx context.Context, store metadata.Store, tree cluster.Tree, visit func(ids []uint64) error) error {
	var after uint64
	for {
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

// inParallel calls do for several items at once, and returns the results in the items' order. If a call fails,
// it returns the first error and no results.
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
