package damage_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestEachFlawOfALedgerIsListedWithItsRange(t *testing.T) {
	f := start(t)
	handle := f.segment("s", 8)
	f.segment("sound", 2)
	f.expect()
	var paths []string
	for _, link := range f.head(handle).Chain {
		paths = append(paths, pathOf(link))
	}
	f.erase(paths[0])
	f.overwrite(paths[1], garbage)
	edit(f, paths[2], &recordsv1.Ledger{}, func(r *recordsv1.Ledger) { r.Fragments = nil })
	edit(f, paths[3], &recordsv1.Ledger{}, func(r *recordsv1.Ledger) { r.HasLostEntries = true })
	edit(f, paths[4], &recordsv1.Ledger{}, func(r *recordsv1.Ledger) { r.Length = 4 })
	edit(f, paths[5], &recordsv1.Ledger{}, func(r *recordsv1.Ledger) { r.FirstOffset = 3 })
	edit(f, paths[6], &recordsv1.Ledger{}, func(r *recordsv1.Ledger) { r.FormatVersion = cluster.LatestFormat + 1 })
	f.expect("segment s 0..10 MISSING "+paths[0], "segment s 10..20 UNDECODABLE "+paths[1], "segment s 20..30 UNDECODABLE "+paths[2],
		"segment s 30..40 LOST_ENTRIES "+paths[3], "segment s 44..50 TOO_SHORT "+paths[4], "segment s 50..53 TRIMMED "+paths[5],
		"segment s 60..70 NEWER_FORMAT "+paths[6])
	f.Equal([]string{paths[1], paths[2], paths[6]}, f.list().records)

	f.NoError(f.segments.Truncate(f.ctx, handle, 52))
	f.expect("segment s 52..53 TRIMMED "+paths[5], "segment s 60..70 NEWER_FORMAT "+paths[6])
	f.NoError(f.segments.Truncate(f.ctx, handle, 70))
	f.expect()
}

func TestALogsDamageIsCountedInAddresses(t *testing.T) {
	f := start(t)
	log := f.log(4)
	_, head := f.logHead()
	tail := cluster.Ledgers.Path(head.Tail.LedgerId)
	f.erase(pathOf(head.Chain[0]))
	edit(f, pathOf(head.Chain[2]), &recordsv1.Ledger{}, func(r *recordsv1.Ledger) { r.LastEntry = 0 })
	f.expect("log l 1..3 MISSING "+pathOf(head.Chain[0]), "log l 6..7 TOO_SHORT "+pathOf(head.Chain[2]))
	f.NoError(log.Truncate(f.ctx, 7))
	f.expect()
	f.erase(tail)
	f.expect("log l 8..-1 MISSING " + tail)
	f.NoError(f.logs.Delete(f.ctx, "l"))
	f.expect()
	f.Audit()
}

func TestOnlyTheFragmentsOfLostBookiesAreDamage(t *testing.T) {
	f := start(t)
	handle := f.segment("s", 1)
	path := pathOf(f.head(handle).Chain[0])
	edit(f, path, &recordsv1.Ledger{}, func(r *recordsv1.Ledger) {
		r.LastEntry = 1
		r.Fragments = []*recordsv1.Fragment{
			protocol.NewFragment(0, 0, []protocol.Member{{ID: "lost", Incarnation: 1}}), protocol.NewFragment(1, 6, protocol.Ensemble(r.Fragments[0])),
		}
	})
	f.expect("segment s 0..6 UNRECOVERABLE " + path)
	f.NoError(f.segments.Truncate(f.ctx, handle, 6))
	f.expect()
}

func TestATailIsDamagedWhileItsBookieIsDown(t *testing.T) {
	f := start(t)
	other := f.Add()
	other.Config.Pool = "other"
	other.Start()
	handle := f.growing("s", tier2.CreateOptions{Pool: "other"})
	other.Stop()
	f.expect("segment s 0..-1 UNRECOVERABLE " + cluster.Ledgers.Path(f.head(handle).Tail.LedgerId))
}

func TestASegmentWithoutItsTailCanBeDeleted(t *testing.T) {
	f := start(t)
	handle := f.growing("s", tier2.CreateOptions{})
	tail := cluster.Ledgers.Path(f.head(handle).Tail.LedgerId)
	f.erase(tail)
	f.expect("segment s 0..-1 MISSING " + tail)
	f.NoError(f.segments.Delete(f.ctx, handle))
	f.expect()
	f.Audit()
}

func TestAChainIsFollowedThroughItsPages(t *testing.T) {
	f := start(t)
	handle := f.segment("s", chain.Fanout+1)
	links := f.head(handle).Chain
	path, page := pathOf(links[0]), &recordsv1.ChainPage{}
	f.Get(cluster.ChainPages, links[0].GetPage().PageId, page)
	f.erase(pathOf(page.Links[2]))
	f.erase(pathOf(links[1]))
	last := "segment s 640..650 MISSING " + pathOf(links[1])
	f.expect("segment s 20..30 MISSING "+pathOf(page.Links[2]), last)

	edit(f, path, &recordsv1.ChainPage{}, func(r *recordsv1.ChainPage) { r.Links = r.Links[1:] })
	f.expect("segment s 0..640 MISMATCHED "+path, last)
	edit(f, path, &recordsv1.ChainPage{}, func(r *recordsv1.ChainPage) { r.Links = links[:1] })
	f.expect("segment s 0..640 MISMATCHED "+path, last)
	f.overwrite(path, garbage)
	f.expect("segment s 0..640 UNDECODABLE "+path, last)
	f.Equal([]string{path}, f.list().records)
	f.NoError(f.remove(path))
	f.expect("segment s 0..640 MISSING "+path, last)
	f.NoError(f.segments.Truncate(f.ctx, handle, 640))
	f.expect(last)
}

func TestDamagedHeadsAreFoundAndHideNoOthers(t *testing.T) {
	f := start(t)
	paths := map[string]string{}
	for _, name := range []string{"garbled", "gone", "renamed", "sound"} {
		paths[name] = cluster.Segments.Path(f.segment(name, 1).Incarnation)
	}
	f.log(1)
	logPath, _ := f.logHead()
	f.overwrite(paths["garbled"], garbage)
	f.erase(paths["gone"])
	f.overwrite(logPath, nil)

	lengths := map[string]int64{}
	for info, err := range f.segments.List(f.ctx, "", "") {
		f.NoError(err)
		lengths[info.Name] = info.Length
	}
	for info, err := range f.logs.List(f.ctx, "", "") {
		f.NoError(err)
		lengths[info.Name] = info.NextAddress
	}
	f.Equal(map[string]int64{"garbled": -1, "gone": -1, "renamed": 10, "sound": 10, "l": -1}, lengths)

	edit(f, paths["renamed"], &recordsv1.SegmentHead{}, func(r *recordsv1.SegmentHead) { r.Name = "other" })
	f.expect("segment garbled 0..-1 UNDECODABLE "+paths["garbled"], "segment gone 0..-1 MISSING "+paths["gone"],
		"segment renamed 0..-1 MISMATCHED "+paths["renamed"], "log l 0..-1 UNDECODABLE "+logPath)
	f.Equal([]string{paths["garbled"], logPath}, f.list().records)
}

func TestADamagedIndexPageCutsOffOnlyItsOwnNames(t *testing.T) {
	f := start(t)
	const names = 300
	var creations errgroup.Group
	for i := range names {
		creations.Go(func() error {
			_, err := f.segments.Create(f.ctx, fmt.Sprintf("%03d%s", i, strings.Repeat("x", 200)), tier2.CreateOptions{Quorum: oneCopy})
			return err
		})
	}
	f.NoError(creations.Wait())
	root, first, last := &recordsv1.IndexPage{}, &recordsv1.IndexPage{}, &recordsv1.IndexPage{}
	_, err := cluster.Get(f.ctx, f.Metadata, cluster.SegmentNames, root)
	f.NoError(err)
	f.Get(cluster.IndexPages, root.Entries[0].Id, first)
	f.Get(cluster.IndexPages, root.Entries[len(root.Entries)-1].Id, last)
	path := cluster.IndexPages.Path(root.Entries[0].Id)
	f.overwrite(path, garbage)
	// Only a walk that goes on past the damaged page finds this name.
	f.erase(cluster.Segments.Path(last.Entries[0].Id))

	found := f.list()
	f.Equal([]string{path}, found.records)
	f.Len(found.ranges, len(first.Entries)+1)
	f.Contains(found.ranges[0], "MISSING")
	f.Contains(found.ranges[1], "NOT_INDEXED")
	f.ErrorContains(f.remove(path), "metadata restore --force")

	f.overwrite(cluster.SegmentNames, garbage)
	f.Len(f.list().ranges, names-1)
}

func TestEachLedgersRecordIsReadOnce(t *testing.T) {
	f := start(t)
	f.segment("s", 3)
	f.log(2)
	var reads atomic.Int64
	f.Empty(f.auditWith(func(path string) {
		if _, ok := cluster.Ledgers.ID(path); ok {
			reads.Add(1)
		}
	}))
	f.EqualValues(5, reads.Load())
}

// Each change lands, and is collected, after the audit has read the head and before it reads the first ledger.
func TestAChangeDuringTheAuditIsNoDamage(t *testing.T) {
	for name, change := range map[string]func(fixture, tier2.Handle) error{
		"merge":    func(fixture, tier2.Handle) error { return nil },
		"truncate": func(f fixture, h tier2.Handle) error { return f.segments.Truncate(f.ctx, h, 15) },
		"delete":   func(f fixture, h tier2.Handle) error { return f.segments.Delete(f.ctx, h) },
		"concat": func(f fixture, h tier2.Handle) error {
			target, err := f.segments.Create(f.ctx, "target", tier2.CreateOptions{Quorum: oneCopy})
			if err != nil {
				return err
			}
			return f.segments.Concat(f.ctx, target, h)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var handle tier2.Handle
			var first string
			var changed atomic.Bool
			f.Empty(f.auditWith(func(path string) {
				switch {
				case path == cluster.SegmentNames && first == "":
					// The segment is made after the pass over the ledgers, so the audit has to read its records.
					handle = f.growing("s", tier2.CreateOptions{})
					for range 8 {
						assert.NoError(t, f.segments.Seal(f.ctx, handle))
						assert.NoError(t, f.segments.Unseal(f.ctx, handle))
						_, err := f.segments.Append(f.ctx, handle, tenBytes)
						assert.NoError(t, err)
					}
					assert.NoError(t, f.segments.Seal(f.ctx, handle))
					first = pathOf(f.head(handle).Chain[0])
				case path == first && !changed.Swap(true):
					assert.NoError(t, change(f, handle))
					assert.NoError(t, f.Nodes[0].Tidy())
					_, err := f.Metadata.Get(f.ctx, first)
					assert.Error(t, err, "the ledger is gone")
				}
			}))
			f.True(changed.Load())
		})
	}
}

func TestADeletionAfterTheNameWasReadIsNoDamage(t *testing.T) {
	f := start(t)
	handle := f.segment("s", 1)
	var deleted atomic.Bool
	f.Empty(f.auditWith(func(path string) {
		if path == cluster.Segments.Path(handle.Incarnation) && !deleted.Swap(true) {
			assert.NoError(t, f.segments.Delete(f.ctx, handle))
		}
	}))
	f.True(deleted.Load())
}

func TestABookieThatJoinsDuringTheAuditIsNotTakenForLost(t *testing.T) {
	f := start(t)
	var join sync.Once
	f.Empty(f.auditWith(func(path string) {
		if path == cluster.SegmentNames {
			join.Do(func() {
				other := f.Add()
				other.Config.Pool = "other"
				other.Start()
				f.growing("s", tier2.CreateOptions{Pool: "other"})
			})
		}
	}))
	f.Len(f.Nodes, 2)
}

func TestABusyHeadHidesNoDamage(t *testing.T) {
	f := start(t)
	handle := f.segment("s", 1)
	path := pathOf(f.head(handle).Chain[0])
	f.erase(path)
	found := f.auditWith(func(read string) {
		if read == path {
			assert.NoError(t, f.segments.Seal(f.ctx, handle))
		}
	})
	f.Equal([]string{"segment s 0..10 MISSING " + path}, found.ranges)
}

func TestABusyClusterRaisesNoAlarm(t *testing.T) {
	inproc.OnBothStores(t, 1, func(t *testing.T, c *inproc.Cluster) {
		f := on(t, c)
		done := make(chan struct{})
		var audits errgroup.Group
		audits.Go(func() error {
			for {
				if found := f.list(); len(found.ranges)+len(found.records) > 0 {
					return fmt.Errorf("false alarm: %v", found)
				}
				select {
				case <-done:
					return nil
				default:
				}
			}
		})
		func() {
			defer close(done)
			target := f.growing("target", tier2.CreateOptions{})
			for round := range int64(4) {
				f.NoError(f.segments.Concat(f.ctx, target, f.segment("source", 9)))
				f.NoError(f.segments.Truncate(f.ctx, target, 45*round+5))
				f.NoError(f.log(2).Truncate(f.ctx, 3))
				f.NoError(f.Nodes[0].Tidy())
				f.NoError(f.segments.Delete(f.ctx, f.segment("brief", 2)))
				f.NoError(f.logs.Delete(f.ctx, "l"))
				f.NoError(f.Nodes[0].Tidy())
			}
		}()
		f.NoError(audits.Wait())
	})
}
