package pebbledir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A mark's file is a version, some numbers and a checksum, within one disk sector.
const markVersion = 1

// openFields creates the file if need be. fields is nil if it was missing or damaged.
func openFields(files vfs.FS, dir, name string, count int) (_ vfs.File, fields []uint64, _ error) {
	file, err := files.OpenReadWrite(files.PathJoin(dir, name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, nil, err
	}
	fields, err = readFields(file, count)
	if err = errors.Join(err, syncDir(files, dir)); err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", name, err), file.Close())
	}
	return file, fields, nil
}

func readFields(file io.ReaderAt, count int) (fields []uint64, _ error) {
	body := 1 + 8*count
	data := make([]byte, body+crc32.Size)
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if n < len(data) || crc32.ChecksumIEEE(data[:body]) != binary.BigEndian.Uint32(data[body:]) {
		return nil, nil
	}
	if data[0] != markVersion {
		return nil, fmt.Errorf("format version %d is newer than this program; upgrade it", data[0])
	}
	for field := range slices.Chunk(data[1:body], 8) {
		fields = append(fields, binary.BigEndian.Uint64(field))
	}
	return fields, nil
}

func writeFields(file io.WriterAt, fields ...uint64) error {
	data := append(make([]byte, 0, 1+8*len(fields)+crc32.Size), markVersion)
	for _, field := range fields {
		data = binary.BigEndian.AppendUint64(data, field)
	}
	_, err := file.WriteAt(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), 0)
	return err
}
