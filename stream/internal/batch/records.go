package batch

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	gzipCodec = 1 + iota
	snappyCodec
	lz4Codec
	zstdCodec

	// maxExpanded bounds the work that a batch can cause.
	maxExpanded = 16 << 20
)

// FirstSince returns the first record at or after offset from whose timestamp is at least timestamp.
// Where the records cannot be read it answers with the earliest that could be, so that a seek skips nothing.
func (b Batch) FirstSince(timestamp, from int64) (offset, at int64, found bool) {
	offset, end := b.Offset(), b.Offset()+b.Count()
	if b.MaxTimestamp() < timestamp || from >= end {
		return 0, 0, false
	}
	expanded, release, err := b.expand()
	defer release()
	if err != nil || b.attributes()&appendTimeFlag != 0 {
		return max(offset, from), b.MaxTimestamp(), true
	}
	for records := bufio.NewReader(io.LimitReader(expanded, maxExpanded)); offset < end; offset++ {
		delta, ok := skipRecord(records)
		if !ok {
			return max(offset, from), b.MaxTimestamp(), true
		}
		if at = b.firstTimestamp() + delta; at >= timestamp && offset >= from {
			return offset, at, true
		}
	}
	return 0, 0, false
}

// skipRecord reads a length, attributes and a timestamp's delta, and discards the rest.
func skipRecord(records *bufio.Reader) (timestampDelta int64, ok bool) {
	length, err := binary.ReadVarint(records)
	if err != nil || length < 2 || length > maxExpanded {
		return 0, false
	}
	head, err := records.Peek(min(int(length), 1+binary.MaxVarintLen64))
	if err != nil {
		return 0, false
	}
	timestampDelta, size := binary.Varint(head[1:])
	_, err = records.Discard(int(length))
	return timestampDelta, size > 0 && err == nil
}

func (b Batch) expand() (records io.Reader, release func(), err error) {
	records, release = bytes.NewReader(b[HeaderBytes:]), func() {}
	switch b.attributes() & codecMask {
	case gzipCodec:
		records, err = gzip.NewReader(records)
	case snappyCodec:
		var plain []byte
		plain, err = xerial.DecodeCapped(make([]byte, 0, min(maxExpanded, 32*len(b))), b[HeaderBytes:])
		records = bytes.NewReader(plain)
	case lz4Codec:
		records = lz4.NewReader(records)
	case zstdCodec:
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(records, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxExpanded)); err == nil {
			records, release = decoder, decoder.Close
		}
	}
	return records, release, err
}
