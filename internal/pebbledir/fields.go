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

// markVersion is the first byte of a commit mark or manifest mark. The fields follow, 8 bytes each, and then a
// checksum. The whole file fits into one disk sector, so it can be overwritten in place.
const markVersion = 1

// openFields opens the file of a commit mark or manifest mark, creating it if need be, and reads its count
// fields. The fields are nil if the file was missing or damaged.
func openFields(files vfs.FS, dir, name string, count int) (vfs.File, []uint64, error) {
	file, err := files.OpenReadWrite(files.PathJoin(dir, name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, nil, err
	}
	fields, err := readFields(file, count)
	err = errors.Join(err, SyncDir(files, dir))
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", name, err), file.Close())
	}
	return file, fields, nil
}

// readFields returns no fields and no error if the file is too short or fails its checksum.
func readFields(file io.ReaderAt, count int) ([]uint64, error) {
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

	var fields []uint64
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
