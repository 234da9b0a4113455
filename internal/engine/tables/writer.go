package tables

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// valueBytes is the size from which added bytes become a value. Smaller adds share one, because each value costs
// some 150 bytes of the table.
const valueBytes = 30 << 10

var padding [directio.SectorBytes]byte

// Writer appends to an open table. After an error it can only be abandoned, and what it has synced stays valid.
// It is not safe for concurrent use.
type Writer struct {
	id    ID
	table *sstable.Writer
	file  *tableFile
	// gathered holds the added bytes that are in no value yet. position counts all added bytes.
	gathered []byte
	position uint32
	// values has the places of the values of the latest group. A group is the adds that one Sync covers.
	values []Place
	synced bool
	err    error
}

// Create makes an empty table, durably.
func (s *Store) Create(id ID) (*Writer, error) {
	file, err := s.config.FS.Create(s.path(id, 0), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	if err := pebbledir.SyncDir(s.config.FS, s.openDir()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	w := &Writer{id: id, file: &tableFile{Writer: directio.NewWriter(file)}}
	w.table = sstable.NewWriter(w.file, sstable.WriterOptions{
		// The row format's writer makes one copy less of each value than the columnar format's.
		TableFormat: sstable.TableFormatPebblev3,
		Compression: sstable.NoCompression,
		// With this size each key ends the block of the key before, and so makes Pebble write that out.
		BlockSize:      1,
		IndexBlockSize: 32 << 10,
	})
	return w, nil
}

// ID returns the table's id.
func (w *Writer) ID() ID { return w.id }

// Size is the length of the table's file so far.
func (w *Writer) Size() int64 { return w.file.size }

// Add appends the concatenation of pieces, and does not keep their memory. The place that it returns is complete
// only after Sync and Locate. An error is reported by Sync.
func (w *Writer) Add(pieces ...[]byte) Place {
	if w.synced {
		w.values = w.values[:0]
		w.synced = false
	}
	place := Place{Table: w.id, Position: w.position}
	if len(pieces) == 1 && len(pieces[0]) >= valueBytes {
		w.writeGathered()
		w.position += uint32(len(pieces[0]))
		w.writeValue(pieces[0])
	} else {
		for _, piece := range pieces {
			w.gathered = append(w.gathered, piece...)
			w.position += uint32(len(piece))
		}
		if len(w.gathered) >= valueBytes {
			w.writeGathered()
		}
	}
	place.Size = w.position - place.Position
	return place
}

func (w *Writer) writeGathered() {
	if len(w.gathered) > 0 {
		w.writeValue(w.gathered)
		w.gathered = w.gathered[:0]
	}
}

// writeValue writes the value that ends at w.position, and notes where in the file Pebble has put it.
func (w *Writer) writeValue(value []byte) {
	w.set(0, value)
	w.file.awaited = value
	w.set(1, nil)
	if w.file.awaited != nil {
		w.err = cmp.Or(w.err, errors.New("a value is not in the bytes that Pebble has written for it"))
	}
	w.values = append(w.values, Place{Position: w.position - uint32(len(value)), Offset: uint32(w.file.foundAt)})
}

func (w *Writer) set(suffix byte, value []byte) {
	if w.err == nil {
		w.err = w.table.Set(key(w.id, w.position, suffix), value)
	}
}

// Sync makes all adds durable. It first pads the table to the end of a sector, so that no later write touches a
// sector with synced entries, which a power loss could tear.
func (w *Writer) Sync() error {
	if w.synced {
		return w.err
	}
	w.synced = true
	w.writeGathered()
	w.set(2, padding[:len(padding)-int(w.file.size%directio.SectorBytes)])
	w.set(3, nil)
	if w.err == nil {
		w.err = w.file.SyncSectors()
	}
	return w.err
}

// Locate completes a place of the group that Sync has just made durable.
func (w *Writer) Locate(place *Place) {
	i, starts := slices.BinarySearchFunc(w.values, place.Position, func(value Place, position uint32) int {
		return cmp.Compare(value.Position, position)
	})
	if !starts {
		i--
	}
	place.Offset = w.values[i].Offset + place.Position - w.values[i].Position
}

// finish writes and syncs the table's index and footer, and closes the file.
func (w *Writer) finish() error {
	if w.err != nil {
		w.Abandon()
		return w.err
	}
	return w.table.Close()
}

// Abandon ends the writer and leaves the table unfinished, as a crash does.
func (w *Writer) Abandon() {
	w.file.abandoned = true
	_ = w.table.Close() // fails at its first write, and then closes the file
}

// tableFile is the destination of a table's sstable.Writer. It finds a value by comparing bytes, and so knows
// nothing of Pebble's format.
type tableFile struct {
	*directio.Writer
	size int64
	// awaited is the value that Pebble is about to write. Write clears it, and sets foundAt to its offset.
	awaited   []byte
	foundAt   int64
	abandoned bool
}

func (f *tableFile) Write(p []byte) error {
	if f.abandoned {
		return errors.New("the table is abandoned")
	}
	// Few bytes can come before the value. bytes.Index would now and then hash all of it to skip them.
	for at := 0; f.awaited != nil && at+len(f.awaited) <= len(p); at++ {
		if bytes.HasPrefix(p[at:], f.awaited) {
			f.awaited = nil
			f.foundAt = f.size + int64(at)
		}
	}
	f.size += int64(len(p))
	_, err := f.Writer.Write(p)
	return err
}

func (f *tableFile) Finish() error { return errors.Join(f.Sync(), f.Close()) }

func (f *tableFile) Abort() { _ = f.Close() }
