package tables

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/rowblk"

	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/internal/entry"
)

// This file writes Pebble's format for tables, which its package sstable documents, and which never changes within a
// version. Pebble's own writer copies each value twice more, holds back the last block, and does not say where it puts a value.

const tableFormat = sstable.TableFormatPebblev3

const (
	// valueLead is how many bytes of a data block come before its value: three lengths, the key with its kind, and a flag.
	valueLead = 2 + 4 + keyBytes + 8 + 1
	// handlesBytes is the room that the footer has for the handles of two blocks. A handle is a block's offset and length.
	handlesBytes = 4 * binary.MaxVarintLen64
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	zeros      [directio.SectorBytes]byte
	// oneRestart ends a block of one key. It lists the offset 0, and then the count 1.
	oneRestart = []byte{0, 0, 0, 0, 1, 0, 0, 0}
)

// tableFile appends to a file in Pebble's format, with one block for each value.
type tableFile struct {
	out  *directio.Writer
	size int64
	// sum is the checksum of the present block so far.
	sum uint32
	// index has the key and the handle of each data block.
	index rowblk.Writer
	// scratch is memory for the small parts of a block.
	scratch [valueLead]byte
	// err is the first failure, after which nothing is written.
	err error
}

func newTableFile(out *directio.Writer) *tableFile {
	return &tableFile{out: out, index: rowblk.Writer{RestartInterval: 1}}
}

// nextValueOffset returns where in the file the next set will put its value.
func (f *tableFile) nextValueOffset() int64 { return f.size + valueLead }

// set appends a key, which must follow all earlier ones. Its value is the pieces, which have size bytes in all.
func (f *tableFile) set(key []byte, size int, pieces ...[]byte) {
	start := f.beginValue(key, size)
	for _, piece := range pieces {
		f.writeUnsummed(piece)
		f.sum = entry.UpdateChecksum(f.sum, piece)
	}
	f.endValue(key, start)
}

// alignFor pads the file so that setLent can write a value without copying it.
func (f *tableFile) alignFor(value []byte) {
	f.writeUnsummed(zeros[:directio.Gap(f.nextValueOffset(), value)])
}

// setLent is like set for a value that does not change until the file is synced. sum is the value's CRC.
func (f *tableFile) setLent(key, value []byte, sum uint32) {
	start := f.beginValue(key, len(value))
	if f.err == nil {
		f.err = f.out.Lend(value)
	}
	f.size += int64(len(value))
	f.sum = entry.JoinChecksums(f.sum, sum, len(value))
	f.endValue(key, start)
}

func internalKey(key []byte) pebble.InternalKey {
	return pebble.MakeInternalKey(key, 0, pebble.InternalKeyKindSet)
}

// beginValue begins a data block with all that precedes its value, and returns the block's offset.
func (f *tableFile) beginValue(key []byte, size int) (start int64) {
	internal := internalKey(key)
	// The key shares no bytes with an earlier one.
	lead := append(f.scratch[:0], 0, byte(internal.Size()))
	// The value's length is a varint that is padded to four bytes, so that valueLead is the same for all values.
	length := 1 + size
	lead = append(lead, byte(length)|0x80, byte(length>>7)|0x80, byte(length>>14)|0x80, byte(length>>21))
	lead = binary.LittleEndian.AppendUint64(append(lead, key...), uint64(internal.Trailer))
	// The flag counts as the value's first byte, and says that the rest is in this block.
	lead = append(lead, 0)

	start = f.size
	f.write(lead)
	return start
}

// endValue ends the data block that began at start.
func (f *tableFile) endValue(key []byte, start int64) {
	f.write(oneRestart)
	handle := f.endBlock(start)
	f.err = cmp.Or(f.err, f.index.Add(internalKey(key), handle))
}

// write appends a part of a block.
func (f *tableFile) write(part []byte) {
	f.writeUnsummed(part)
	f.sum = crc32.Update(f.sum, castagnoli, part)
}

func (f *tableFile) writeUnsummed(data []byte) {
	if f.err == nil {
		_, f.err = f.out.Write(data)
	}
	f.size += int64(len(data))
}

// endBlock ends the block that began at start. It returns the block's encoded handle, which is valid until the next call.
func (f *tableFile) endBlock(start int64) []byte {
	handle := block.Handle{Offset: uint64(start), Length: uint64(f.size - start)}
	f.write(append(f.scratch[:0], byte(block.NoCompressionIndicator)))
	// Pebble stores a checksum in this disguise.
	masked := bits.RotateLeft32(f.sum, -15) + 0xa282ead8
	f.writeUnsummed(binary.LittleEndian.AppendUint32(f.scratch[:0], masked))
	f.sum = 0
	return f.scratch[:handle.EncodeVarints(f.scratch[:])]
}

// pad fills the present sector with zeros, which belong to no block.
func (f *tableFile) pad() {
	if used := f.size % directio.SectorBytes; used > 0 {
		f.writeUnsummed(zeros[used:])
	}
}

// finish appends the index, the properties, the block that points to those, and the footer.
func (f *tableFile) finish() {
	// Pebble estimates sizes from these properties. Their names must ascend.
	properties, names := rowblk.Writer{RestartInterval: 1}, rowblk.Writer{RestartInterval: 1}
	f.err = cmp.Or(f.err,
		properties.AddRawString("rocksdb.data.size", binary.AppendUvarint(nil, uint64(f.size))),
		properties.AddRawString("rocksdb.num.entries", binary.AppendUvarint(nil, uint64(f.index.EntryCount()))))
	index := f.writeBlock(&f.index)
	propertiesHandle := f.writeBlock(&properties)
	f.err = cmp.Or(f.err, names.AddRawString("rocksdb.properties", propertiesHandle))
	metaindex := f.writeBlock(&names)

	footer := make([]byte, 1+handlesBytes)
	footer[0] = byte(block.ChecksumTypeCRC32c)
	copy(footer[1:], append(metaindex, index...))
	magic, version := tableFormat.AsTuple()
	f.writeUnsummed(append(binary.LittleEndian.AppendUint32(footer, version), magic...))
}

// writeBlock appends a whole block, and returns its encoded handle.
func (f *tableFile) writeBlock(rows *rowblk.Writer) []byte {
	start := f.size
	f.write(rows.Finish())
	return slices.Clone(f.endBlock(start))
}
