// Package tables keeps the entries of a bookie in large tables, in the order of their arrival. Package engine
// decides what goes into them, and keeps the index that finds an entry again.
//
// A table stays open while it is written, so each byte goes to the disk once (writer.go). When it is full,
// Pebble ingests it. These tables have a Pebble store of their own, in which no keys overlap and nothing is
// compacted. So however many there are, they cost the commits of the engine's main store nothing.
package tables

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

const (
	// openName is the subdirectory of the tables that Pebble has not ingested.
	openName = "open"
	// cachedTables is how many tables have their file number and their read traffic kept in memory.
	cachedTables = 4096
)

// ID names a table. It is random, so that a directory which is rolled back does not use an id twice.
type ID uint64

func (id ID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// File is the number of the file that Pebble has given to an ingested table. It is 0 for any other table.
type File uint64

// Place says where the bytes of one Writer.Add or Writer.Lend are, or a part of them.
type Place struct {
	Table ID
	// Position counts the bytes that were added to the table before them. Their key in Pebble follows from it.
	Position uint32
	// Offset is where they begin in the table's file.
	Offset uint32
	Size   uint32
}

// Cut divides a place into its first size bytes and the rest.
func (p Place) Cut(size uint32) (first, rest Place) {
	first = Place{Table: p.Table, Position: p.Position, Offset: p.Offset, Size: size}
	rest = Place{Table: p.Table, Position: p.Position + size, Offset: p.Offset + size, Size: p.Size - size}
	return first, rest
}

const keyBytes = 12

// key returns the key of the value that ends at a position.
func key(table ID, end uint32) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(make([]byte, 0, keyBytes), uint64(table)), end)
}

func keysOf(table ID) pebble.KeyRange {
	return pebble.KeyRange{Start: key(table, 0), End: key(table, ^uint32(0))}
}

// Config describes a Store.
type Config struct {
	Path string
	FS   vfs.FS
	// MustExist is set if the store has had tables, so that a lost directory is not taken for a new one.
	MustExist bool
	// FileOf returns what Ingest has returned for a table, or 0 if that is not known.
	FileOf func(ID) (File, error)
	Log    *slog.Logger
}

// Store is a directory of tables. It is safe for concurrent use, but calls of Ingest and Drop must not overlap.
type Store struct {
	config Config
	dir    *pebbledir.Dir
	known  *lru.Cache[ID, *knownTable]
	// ingested is the file of the latest ingestion, which Pebble reports as an event.
	ingested File
	drops    atomic.Uint64
	// count and bytes describe the ingested tables. They are kept here because asking Pebble waits for a disk that hangs.
	count, bytes atomic.Int64
}

// Open opens or creates a store.
func Open(config Config) (*Store, error) {
	known, err := lru.New[ID, *knownTable](cachedTables)
	if err != nil {
		return nil, err
	}
	s := &Store{config: config, known: known}
	options := &pebble.Options{
		FS:               pebbledir.GuardFooters(config.FS),
		ErrorIfNotExists: config.MustExist,
		// The store takes no writes, and its tables are seldom read through Pebble.
		DisableWAL:                  true,
		DisableAutomaticCompactions: true,
		DisableTableStats:           true,
		// A table that is short is damage, which repair can mend. It need not keep the others from being read.
		DisableConsistencyCheck: true,
		CacheSize:               1 << 20,
		MemTableSize:            64 << 10,
		MaxOpenFiles:            1,
	}
	options.AddEventListener(pebble.EventListener{TableIngested: func(info pebble.TableIngestInfo) {
		for _, table := range info.Tables {
			s.ingested = File(table.FileNum)
		}
	}})
	s.dir, err = pebbledir.OpenUnmarked(config.Path, options, config.Log)
	if err != nil {
		return nil, err
	}
	if err := pebbledir.MakeDurably(config.FS, s.openDir()); err != nil {
		return nil, errors.Join(err, s.dir.Close())
	}
	s.measure()
	if err := s.checkFiles(); err != nil {
		return nil, errors.Join(err, s.dir.Close())
	}
	return s, nil
}

// checkFiles refuses a store that lacks the file of an ingested table. That is most likely a mistake which can be undone.
func (s *Store) checkFiles() error {
	store := s.config.FS.PathJoin(s.config.Path, pebbledir.StoreName)
	names, err := s.config.FS.List(store)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".sst") })
	if err != nil || int64(len(names)) >= s.Ingested() {
		return err
	}
	// Listing the tables fails at the first that has no file, and gives its number.
	if _, err = s.dir.DB.SSTables(); err != nil {
		err = fmt.Errorf("%w; if it is lost for good, make an empty NUMBER.sst in %s, and repair replaces its entries", err, store)
	}
	return err
}

// Close closes the store. Each Writer and Reader must have ended.
func (s *Store) Close() error { return s.dir.Close() }

func (s *Store) openDir() string { return s.config.FS.PathJoin(s.config.Path, openName) }

func (s *Store) path(table ID, file File) string {
	if file == 0 {
		return s.config.FS.PathJoin(s.openDir(), table.String()+".sst")
	}
	return s.config.FS.PathJoin(s.config.Path, pebbledir.StoreName, fmt.Sprintf("%06d.sst", file))
}

// Ingested returns how many tables Pebble holds.
func (s *Store) Ingested() int64 { return s.count.Load() }

// IngestedBytes returns their size.
func (s *Store) IngestedBytes() int64 { return s.bytes.Load() }

func (s *Store) measure() {
	total := s.dir.DB.Metrics().Total()
	s.count.Store(total.TablesCount)
	s.bytes.Store(total.TablesSize)
}

// Ingest finishes a table and durably hands it to Pebble. It ends the writer, also when it fails. The places in
// the table stay valid either way.
func (s *Store) Ingest(w *Writer) (File, error) {
	if err := w.finish(); err != nil {
		return 0, err
	}
	if err := s.dir.DB.Ingest(context.Background(), []string{s.path(w.id, 0)}); err != nil {
		return 0, err
	}
	s.measure()
	return s.ingested, nil
}

// Drop removes a table in whatever state a crash has left it: open, ingested, both or neither. It must have no
// Writer.
func (s *Store) Drop(table ID) error {
	s.drops.Add(1)
	s.known.Remove(table)
	if err := s.dir.DB.Excise(context.Background(), keysOf(table)); err != nil {
		return err
	}
	s.measure()
	if err := s.config.FS.Remove(s.path(table, 0)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// This also makes Pebble's removal of the open name durable, so that no crash brings that name back.
	return pebbledir.SyncDir(s.config.FS, s.openDir())
}

// Drops counts the calls of Drop. If it has risen during a failed read, the read may have used a place that was
// out of date, and should start again from the index.
func (s *Store) Drops() uint64 { return s.drops.Load() }
