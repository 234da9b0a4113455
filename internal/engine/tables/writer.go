package tables

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// valueBytes is the size from which added bytes become a value. Smaller adds share one, because each value costs
// some 75 bytes of the table.
const valueBytes = 30 << 10

// Writer appends to an open table. After an error it can only be abandoned, and what it has synced stays valid.
// It is not safe for concurrent use.
type Writer struct {
	id   ID
	file *tableFile
	// gathered holds the added bytes that are in no value yet. position counts all added bytes.
	gathered []byte
	position uint32
	// syncedSize is the file's length at the latest Sync.
	syncedSize int64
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
	w := &Writer{id: id, file: newTableFile(directio.NewWriter(file))}
	// Pebble loads the first and the last value of a table that it ingests, so both are empty.
	w.file.set(key(id, 0), 0)
	return w, nil
}

// ID returns the table's id.
func (w *Writer) ID() ID { return w.id }

// Size is the length of the table's file so far.
func (w *Writer) Size() int64 { return w.file.size }

// Add appends pieces of verified entries, and does not keep their memory. The place that it returns can be read
// after Sync, which also reports any error.
func (w *Writer) Add(pieces ...[]byte) Place {
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	if size >= valueBytes {
		w.writeGathered()
	}
	place := w.nextPlace(size)
	if size >= valueBytes {
		w.file.set(key(w.id, w.position), size, pieces...)
		return place
	}
	for _, piece := range pieces {
		w.gathered = append(w.gathered, piece...)
	}
	if len(w.gathered) >= valueBytes {
		w.writeGathered()
	}
	return place
}

// Lend is like Add, but copies only the ends of the entries, which must not change until Sync or Abandon has returned.
// sum is entry.UpdateChecksum(0, entries). Under directio.LeastLoanBytes, Add is cheaper.
func (w *Writer) Lend(entries []byte, sum uint32) Place {
	w.writeGathered()
	w.file.alignFor(entries)
	place := w.nextPlace(len(entries))
	w.file.setLent(key(w.id, w.position), entries, sum)
	return place
}

// nextPlace counts bytes as added, and returns their place.
func (w *Writer) nextPlace(size int) Place {
	offset := w.file.nextValueOffset() + int64(len(w.gathered))
	place := Place{Table: w.id, Position: w.position, Offset: uint32(offset), Size: uint32(size)}
	w.position += place.Size
	return place
}

func (w *Writer) writeGathered() {
	if len(w.gathered) > 0 {
		w.file.set(key(w.id, w.position), len(w.gathered), w.gathered)
		w.gathered = w.gathered[:0]
	}
}

// Sync makes all adds durable. It first pads the table to the end of a sector, so that no later write touches a
// sector with synced entries, which a power loss could tear.
func (w *Writer) Sync() error {
	w.writeGathered()
	w.file.pad()
	if w.file.err == nil && w.file.size > w.syncedSize {
		w.file.err = w.file.out.SyncSectors()
		w.syncedSize = w.file.size
	}
	return w.file.err
}

// finish writes and syncs the table's index and footer, and closes the file.
func (w *Writer) finish() error {
	w.file.set(key(w.id, w.position+1), 0)
	w.file.finish()
	if w.file.err != nil {
		w.Abandon()
		return w.file.err
	}
	return errors.Join(w.file.out.Sync(), w.file.out.Close())
}

// Abandon ends the writer and leaves the table unfinished, as a crash does.
func (w *Writer) Abandon() {
	_ = w.file.out.Close() // all that counts is synced already
}
