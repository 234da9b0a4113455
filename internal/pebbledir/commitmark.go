package pebbledir

import (
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// CommitMarkName is the name of the commit mark's file.
const CommitMarkName = "commit-mark"

// Position is the content of a commit mark: a commit number, and the bookie incarnation that made the commit.
// The embedded metadata store leaves Incarnation 0.
type Position struct {
	Incarnation uint64
	Commit      uint64
}

// CommitMark records, outside Pebble, how far the store is known to have synced. Pebble treats damage in its
// newest write-ahead log as the end of that log, and opens without an error. A store that opens behind its
// commit mark has lost writes in that way.
type CommitMark struct {
	// Found is what the file held at Open, or nil if it was missing or damaged.
	Found *Position
	file  vfs.File
	// dirty is set while the latest Set may not be durable.
	dirty atomic.Bool
	// syncing serialises Sync. Without it, a Sync could find dirty cleared and return while the Sync that
	// cleared it is still waiting for the disk.
	syncing sync.Mutex
}

func openCommitMark(files vfs.FS, dir string) (*CommitMark, error) {
	file, fields, err := openFields(files, dir, CommitMarkName, 2)
	if err != nil {
		return nil, err
	}
	m := &CommitMark{file: file}
	if fields != nil {
		m.Found = &Position{Incarnation: fields[0], Commit: fields[1]}
	}
	return m, nil
}

// Set overwrites the commit mark without syncing it. The store must have synced p already.
func (m *CommitMark) Set(p Position) error {
	err := writeFields(m.file, p.Incarnation, p.Commit)
	m.dirty.Store(true)
	return err
}

// Sync makes the latest Set durable.
func (m *CommitMark) Sync() error {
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
