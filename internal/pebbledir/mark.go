package pebbledir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// MarkName is the commit mark's file.
	MarkName    = "commit-mark"
	markVersion = 1
	// Version, incarnation, commit number, checksum: within one disk sector.
	markSize = 1 + 8 + 8 + 4
)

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
	file, err := files.OpenReadWrite(files.PathJoin(dir, MarkName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	found, err := readMark(file)
	if err = errors.Join(err, syncDir(files, dir)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Mark{Found: found, file: file}, nil
}

func readMark(file vfs.File) (*Position, error) {
	var data [markSize]byte
	n, err := file.ReadAt(data[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if n < markSize || crc32.ChecksumIEEE(data[:17]) != binary.BigEndian.Uint32(data[17:]) {
		return nil, nil
	}
	if data[0] != markVersion {
		return nil, fmt.Errorf("format version %d is newer than this program; upgrade it", data[0])
	}
	return &Position{Incarnation: binary.BigEndian.Uint64(data[1:]), Commit: binary.BigEndian.Uint64(data[9:])}, nil
}

// Set overwrites the mark without syncing it. The store must have synced p already.
func (m *Mark) Set(p Position) error {
	data := append(make([]byte, 0, markSize), markVersion)
	data = binary.BigEndian.AppendUint64(data, p.Incarnation)
	data = binary.BigEndian.AppendUint64(data, p.Commit)
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	_, err := m.file.WriteAt(data, 0)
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
