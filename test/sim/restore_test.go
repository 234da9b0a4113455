package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

// ballast is large enough to fill a snapshot's first part. The snapshot then has several parts, and a fault
// can leave it incomplete.
var ballast = make([]byte, 512<<10)

// clusterRecord returns the cluster's record as the store has it now. It is empty after a wipe.
func (w *world) clusterRecord() *recordsv1.Cluster {
	record := &recordsv1.Cluster{}
	_ = cluster.Decode(w.store.at(cluster.RecordPath, w.store.transactions).Data, record)
	return record
}

// found creates a cluster of at least three bookies, and returns once it has a journal.
func (r *restoreRun) found() {
	for len(r.bookies) < 3 {
		r.bookies = append(r.bookies, newBookie(r.world, len(r.bookies)))
	}
	records := map[string][]byte{cluster.CounterPath: cluster.Encode(&recordsv1.IdCounter{FormatVersion: cluster.Format2, Next: 1})}
	if r.chance(0.25) {
		records[cluster.SettingsPath+"/ballast"] = ballast
	}
	r.write(context.Background(), records, 0)
	r.startServing()
	r.finish()
}

// restore stops every gateway, and rebuilds the metadata from the bookies in a new era.
func (r *restoreRun) restore(ctx context.Context) {
	for _, g := range r.gateways {
		g.crash()
	}
	r.restores++
	r.mendedRollbacks = r.rollbacks
	records := r.replay()
	if r.violation != "" {
		return
	}
	r.reach("a restore")
	stepClock()
	era := uint64(time.Now().UnixMicro())
	counter := &recordsv1.IdCounter{}
	r.require(cluster.Decode(records[cluster.CounterPath], counter) == nil, "the replay has no counter of ids")
	counter.Next = max(counter.Next, era)
	records[cluster.CounterPath] = cluster.Encode(counter)
	r.write(ctx, records, era)
	r.startServing()
}

// replay replays the bookies' journal, and checks and returns the records. It usually leaves one bookie out,
// unless one has already lost its disk.
func (r *restoreRun) replay() map[string][]byte {
	descriptions := map[string]*journal.Description{}
	for _, b := range r.bookies {
		descriptions[b.id] = b.describeJournal()
	}
	if r.wipes == 0 && r.chance(0.7) {
		absent := oneOf(r.random, r.bookies...)
		r.log("the replay does without %s", absent.id)
		r.reach("a replay without one bookie")
		delete(descriptions, absent.id)
	}
	replayed, err := journal.Replay(context.Background(), haltedBookies{world: r.world}, descriptions)
	if r.require(err == nil, "the replay fails: %v", err); err != nil {
		return nil
	}
	r.log("the replay ends at %v", replayed.End)
	delete(replayed.Nodes, cluster.RecordPath)
	r.lineage.requireWhole(replayed.Nodes)
	return replayed.Nodes
}

// write replaces the metadata as internal/backup does, but in one step that no fault interrupts. It also does
// what would follow: the bookies join the new era, and the operator confirms the restore.
func (r *restoreRun) write(ctx context.Context, records map[string][]byte, era uint64) {
	nodes := map[string][]byte{
		cluster.RecordPath:            cluster.Encode(&recordsv1.Cluster{FormatVersion: cluster.Format2, Id: clusterID, Era: era, Restoring: era > 0}),
		cluster.PermitPath(clusterID): nil,
		cluster.SnapshotFlagPath:      cluster.CreateSnapshotFlag(cluster.Format2).Data,
	}
	maps.Copy(nodes, records)
	for _, b := range r.bookies {
		b.journal.era = era
		nodes[cluster.BookiePath(b.id)] = cluster.Encode(&recordsv1.Bookie{FormatVersion: cluster.Format2, Id: b.id, Incarnation: b.gate.Incarnation, MaxFormat: cluster.Format2})
		registration := cluster.Encode(&recordsv1.Registration{FormatVersion: cluster.Format1})
		nodes[fmt.Sprintf("%s/%010d-%s", roster.Live(nil).Path, b.index, b.id)] = cluster.Encode(&recordsv1.CoordNode{FormatVersion: cluster.Format1, Data: registration})
	}
	var removals, creations []metadata.Op
	for _, path := range slices.Sorted(maps.Keys(r.store.nodes)) {
		// The markers of earlier eras stay.
		if !strings.Contains(path, "/journal/") && r.store.at(path, r.store.transactions).exists {
			removals = append(removals, metadata.Delete(path, metadata.AnyVersion))
		}
	}
	for _, path := range slices.Sorted(maps.Keys(nodes)) {
		creations = append(creations, metadata.Create(path, nodes[path]))
	}
	creations = append(creations, r.buildIndexes(ctx, records)...)

	r.outOfDate = true
	r.require(r.apply(removals) == nil && r.apply(creations) == nil, "the metadata cannot be written")
	r.outOfDate = false
	r.lineage.add(nil, creations)
	r.lineage.acknowledged = r.lineage.latest
	r.follow(r.lineage.latest)
}

// buildIndexes builds the indexes of names. Each fits into its root page, so no page id is needed.
func (r *restoreRun) buildIndexes(ctx context.Context, records map[string][]byte) []metadata.Op {
	segments, logs := map[string]uint64{}, map[string]uint64{}
	for path, data := range records {
		segment, log := &recordsv1.SegmentHead{}, &recordsv1.LogHead{}
		if id, ok := cluster.Segments.ID(path); ok && cluster.Decode(data, segment) == nil {
			segments[segment.Name] = id
		} else if id, ok := cluster.Logs.ID(path); ok && cluster.Decode(data, log) == nil {
			logs[log.Name] = id
		}
	}
	segmentOps, err := nameindex.Index{Root: cluster.SegmentNames}.Build(ctx, segments)
	r.require(err == nil, "the index of segments cannot be built: %v", err)
	logOps, err := nameindex.Index{Root: cluster.LogNames}.Build(ctx, logs)
	r.require(err == nil, "the index of logs cannot be built: %v", err)
	return append(segmentOps, logOps...)
}

// startServing gives the clients new gateways once the metadata is in a new journal. Servers refuse clients until then.
func (r *restoreRun) startServing() {
	r.starting = true
	first := r.connect()
	r.start("starter", func(c *client) {
		for serving := false; !serving; {
			err := r.keep(c, first)
			c.pause(20*time.Millisecond, func(*stream) {
				r.require(!errors.Is(err, journal.ErrHalted), "the restored cluster halts: %v", err)
				serving = err == nil && r.lineage.latest.serving
			})
		}
		c.note(func(*stream) {
			r.halted, r.starting = false, false
			r.gateways = []*gateway{first}
			for range 1 + r.random.IntN(2) {
				r.gateways = append(r.gateways, r.connect())
			}
		})
	})
}
