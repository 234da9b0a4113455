package pebbledir

import (
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// MarkName is the commit mark's file.
const MarkName = "commit-mark"

// Position is a point in a store's history.
type Position struct {
	Incarnation uint64
	Commit      uint64
}

// Mark records, outside Pebble, how far the store is known to have synced.
// Pebble takes damage in its newest log for the log's end and opens cleanly;
// a store that opens behind its mark has lost writes that way.
type Mark struct {
	// Found is the mark as it stood at Open, or nil if it was missing or damaged.
	Found *Position
	file  vfs.File
	dirty atomic.Bool
	// syncing keeps a Sync that finds nothing to do from overtaking one in progress.
	syncing sync.Mutex
}

func openMark(files vfs.FS, dir string) (*Mark, error) {
	file, fields, err := openFields(files, dir, MarkName, 2)
	m := &Mark{file: file}
	if fields != nil {
		m.Found = &Position{Incarnation: fields[0], Commit: fields[1]}
	}
	return m, err
}

// Set overwrites the mark without syncing it. The store must have synced p already.
func (m *Mark) Set(p Position) error {
	err := writeFields(m.file, p.Incarnation, p.Commit)
	m.dirty.Store(true)
	return err
}

// Sync makes the latest Set durable.
func (m *Mark) Sync() error {
	m.syncing.Lock()
	defer m.syncing.Unlock()
	if !m.dirty.Swap(false) {
		return nil
	}
	err := m.file.SyncData()
	if err != nil {
		m.dirty.Store(true)
	}
	return err
}
