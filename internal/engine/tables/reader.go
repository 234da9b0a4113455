package tables

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/directio"
)

// skippedBytes is the largest gap between two places that one transfer reads across. It covers the padding after a group and before a lent value.
const skippedBytes = 3 * directio.SectorBytes

// knownTable is what the store remembers of a table that was read lately.
type knownTable struct {
	file    atomic.Uint64
	traffic directio.Traffic
}

// Reader reads places straight from their tables' files, which works for open and ingested tables alike, and saves
// the copy and the checksum that Pebble's block cache costs. The caller must verify what it gets.
// A Reader is not safe for concurrent use.
type Reader struct {
	store *Store
	table ID
	file  *directio.Reader
	// loaded holds the file's bytes from the offset start on.
	loaded []byte
	start  int64
	// byKey is the value that Pebble was last asked for. It is kept because it holds many runs, and is loaded whole.
	byKey storedValue
}

// storedValue is a value of a table, whose bytes begin at a position.
type storedValue struct {
	table    ID
	position uint32
	bytes    []byte
}

// at returns the bytes of a place, if the value has them.
func (v storedValue) at(place Place) (found []byte, ok bool) {
	start := int64(place.Position) - int64(v.position)
	end := start + int64(place.Size)
	if place.Table != v.table || start < 0 || end > int64(len(v.bytes)) {
		return nil, false
	}
	return v.bytes[start:end], true
}

// NewReader returns a reader, which the caller must close.
func (s *Store) NewReader() Reader { return Reader{store: s} }

// Close gives back the reader's file and memory. The reader may be used again.
func (r *Reader) Close() {
	r.closeFile()
	r.byKey = storedValue{}
}

func (r *Reader) closeFile() {
	if r.file != nil {
		r.file.Close()
	}
	r.file, r.loaded = nil, nil
}

// Read returns the bytes at a place, which are valid until the next call. If it has to go to the disk, it calls
// upcoming with 1, 2 and so on for the places that will be read next, and loads those that lie near in the same
// transfer. upcoming returns the zero Place after the last.
func (r *Reader) Read(place Place, upcoming func(n int) Place) ([]byte, error) {
	if r.file == nil || r.table != place.Table {
		err := r.open(place.Table)
		if errors.Is(err, fs.ErrNotExist) {
			return r.readByKey(place)
		} else if err != nil {
			return nil, err
		}
	}

	start := int64(place.Offset)
	end := start + int64(place.Size)
	if start < r.start || end > r.start+int64(len(r.loaded)) {
		var err error
		r.start = start
		r.loaded, err = r.file.Load(start, endOfTransfer(place, upcoming))
		if err != nil {
			// The failure may be a bad sector, or the file's end, beyond the bytes that are needed now.
			r.loaded, err = r.file.Load(start, end)
		}
		if err != nil {
			return nil, fmt.Errorf("table %v: %w", place.Table, err)
		}
	}
	return r.loaded[start-r.start : end-r.start], nil
}

func endOfTransfer(first Place, upcoming func(n int) Place) int64 {
	end := int64(first.Offset) + int64(first.Size)
	for n := 1; ; n++ {
		next := upcoming(n)
		gap := int64(next.Offset) - end
		nextEnd := int64(next.Offset) + int64(next.Size)
		if next.Table != first.Table || gap < 0 || gap > skippedBytes || nextEnd-int64(first.Offset) > directio.MaxDirectBytes {
			return end
		}
		end = nextEnd
	}
}

func (r *Reader) open(table ID) error {
	r.closeFile()
	s := r.store
	known, cached := s.known.Get(table)
	if !cached {
		known = &knownTable{}
		s.known.Add(table, known)
	}
	if known.file.Load() == 0 {
		file, err := s.config.FileOf(table)
		if err != nil {
			return err
		}
		known.file.Store(uint64(file))
	}
	var err error
	r.table = table
	r.file, err = directio.OpenReader(s.config.FS, s.path(table, File(known.file.Load())), &known.traffic)
	return err
}

// readByKey asks Pebble for a place whose file is not where it was expected. That is so between a table's ingestion
// and the record of its file number, which a crash may prevent.
func (r *Reader) readByKey(place Place) ([]byte, error) {
	if found, ok := r.byKey.at(place); ok {
		return found, nil
	}
	value, err := r.store.loadValue(place)
	if err != nil {
		return nil, err
	}
	r.byKey = value
	if found, ok := value.at(place); ok {
		return found, nil
	}
	return nil, fmt.Errorf("table %v: %w", place.Table, fs.ErrNotExist)
}

// loadValue returns the first value that ends with a place or after it, or the zero value if there is none.
func (s *Store) loadValue(place Place) (_ storedValue, err error) {
	keys := keysOf(place.Table)
	values, err := s.dir.DB.NewIter(&pebble.IterOptions{LowerBound: keys.Start, UpperBound: keys.End})
	if err != nil {
		return storedValue{}, err
	}
	defer func() { err = errors.Join(values.Close(), err) }()
	if !values.SeekGE(key(place.Table, place.Position+place.Size)) {
		return storedValue{}, nil
	}
	value, err := values.ValueAndErr()
	end := binary.BigEndian.Uint32(values.Key()[8:])
	return storedValue{table: place.Table, position: end - uint32(len(value)), bytes: bytes.Clone(value)}, err
}
