package engine

import (
	"bytes"
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
)

// Pebble takes damage in its manifest for the manifest's end, and opens without
// the tables that were ingested after it. So each commit record names a witness:
// a key that came with the latest ingestion, and in no other way. A store that
// lacks its witness has lost tables.

// keepWitness adds a table with a marker, if the group might remove the run that is the witness.
func (e *Engine) keepWitness(g *group, tables []string) []string {
	witness := e.progress.witness
	if len(witness) != runKeySize {
		return tables
	}
	if c := g.changes[binary.BigEndian.Uint64(witness[1:])]; c == nil || !c.after.Deleted && c.trimBefore == 0 && !c.rewrites {
		return tables
	}
	marker := ledgerKey(markerPrefix, e.progress.commit)
	table, err := e.stage(func(table *sstable.Writer) error { return table.Set(marker, nil) })
	if err != nil {
		// Deletions must go on, since they are what frees a full disk.
		e.log.Warn("cannot stage a table", "error", err)
		e.progress.witness = nil
		return tables
	}
	e.progress.witness = marker
	return append(tables, table)
}

// dropMarker deletes the former witness, if that was a marker.
func (e *Engine) dropMarker(batch *pebble.Batch, former []byte) error {
	if len(former) == 0 || former[0] != markerPrefix || bytes.Equal(former, e.progress.witness) {
		return nil
	}
	return batch.Delete(former, nil)
}

func (e *Engine) hasWitness() (bool, error) {
	found := len(e.progress.witness) == 0
	err := get(e.dir.DB, e.progress.witness, func([]byte) error { found = true; return nil })
	// A damaged table is there, and reads of it fail.
	if pebble.IsCorruptionError(err) {
		return true, nil
	}
	return found, err
}
