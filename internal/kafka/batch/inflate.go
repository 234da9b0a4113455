package batch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	noCodec = iota
	gzipCodec
	snappyCodec
	lz4Codec
	zstdCodec
)

const (
	// MaxInflatedBytes bounds the records of a compressed batch.
	MaxInflatedBytes = 64 << 20
	// usualInflatedBytes is the memory that an inflater keeps between batches.
	usualInflatedBytes = 4 << 20
	// maxZstdWindow is the largest that consumers' decoders take.
	maxZstdWindow = 128 << 20
	// concurrentInflations bounds the memory that compressed batches take in one process.
	concurrentInflations = 4
)

var errInflatesTooFar = fmt.Errorf("%w: a batch may inflate to %d bytes at most; lower the producer's batch size", kerr.MessageTooLarge, MaxInflatedBytes)

// inflater keeps what is costly to make for each batch. It makes each part on first use.
type inflater struct {
	buffer []byte
	gzip   gzip.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// idleInflaters has those that are not in use.
var idleInflaters = func() chan *inflater {
	idle := make(chan *inflater, concurrentInflations)
	for range concurrentInflations {
		idle <- &inflater{}
	}
	return idle
}()

// withRecords lends use the batch's records, inflated if need be.
func (b Batch) withRecords(ctx context.Context, use func(records []byte) error) error {
	codec := b.attributes() & codecMask
	if codec == noCodec {
		return use(b[HeaderBytes:])
	}
	var in *inflater
	select {
	case in = <-idleInflaters:
		defer func() { idleInflaters <- in }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	records, err := in.inflate(codec, b[HeaderBytes:])
	if errors.Is(err, errInflatesTooFar) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: the batch cannot be inflated with the codec that it names: %w", kerr.InvalidRecord, err)
	}
	return use(records)
}

// inflate returns bytes that are valid until its next call.
func (in *inflater) inflate(codec int16, compressed []byte) (_ []byte, err error) {
	if in.buffer == nil {
		in.buffer, in.lz4 = make([]byte, 0, usualInflatedBytes), lz4.NewReader(nil)
	}
	switch codec {
	case gzipCodec:
		if err := in.gzip.Reset(bytes.NewReader(compressed)); err != nil {
			return nil, err
		}
		return in.readAll(&in.gzip)
	case lz4Codec:
		if !isKafkasLZ4(compressed) {
			return nil, errors.New("it is no LZ4 frame of independent blocks")
		}
		in.lz4.Reset(bytes.NewReader(compressed))
		return in.readAll(in.lz4)
	case snappyCodec:
		return in.inflateSnappy(compressed)
	}
	if in.zstd == nil {
		if in.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(maxZstdWindow)); err != nil {
			return nil, err
		}
	}
	// The output gets fixed room. Read as a stream, even a tiny batch would take the whole window that it announces, and
	// with room that grows, many frames would each copy all before them. Too little room can show as any error.
	records, err := in.zstd.DecodeAll(compressed, in.buffer)
	if err != nil {
		const largestBlock = 128 << 10
		records, err = in.zstd.DecodeAll(compressed, make([]byte, 0, MaxInflatedBytes+2*largestBlock))
	}
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(records) > MaxInflatedBytes {
		return nil, errInflatesTooFar
	}
	return records, err
}

// isKafkasLZ4 refuses what the library would read and Kafka's Java client would not.
func isKafkasLZ4(frame []byte) bool {
	const magic, independentBlocks = "\x04\x22\x4d\x18", 0x20
	return len(frame) > len(magic) && string(frame[:len(magic)]) == magic && frame[len(magic)]&independentBlocks != 0
}

// inflateSnappy takes one block, or the framing of Java's clients: a header, and blocks after their lengths.
// The library's reader of that framing also takes extensions of snappy that consumers cannot read.
func (in *inflater) inflateSnappy(compressed []byte) ([]byte, error) {
	const javaMagic, javaHeaderBytes = "\x82SNAPPY\x00", 16
	if !bytes.HasPrefix(compressed, []byte(javaMagic)) {
		return appendSnappyBlock(in.buffer, compressed)
	}
	records, framed := in.buffer, kbin.Reader{Src: compressed}
	for framed.Span(javaHeaderBytes); len(framed.Src) > 0; {
		var err error
		if records, err = appendSnappyBlock(records, framed.Bytes()); err != nil {
			return nil, err
		}
	}
	return records, framed.Complete()
}

func appendSnappyBlock(records, block []byte) ([]byte, error) {
	size, err := snappy.DecodedLen(block)
	if err != nil {
		return nil, err
	} else if len(records)+size > MaxInflatedBytes {
		return nil, errInflatesTooFar
	}
	records = slices.Grow(records, size)[:len(records)+size]
	_, err = snappy.DecodeStrict(records[len(records)-size:], block)
	return records, err
}

func (in *inflater) readAll(stream io.Reader) ([]byte, error) {
	records := bytes.NewBuffer(in.buffer)
	if _, err := records.ReadFrom(io.LimitReader(stream, MaxInflatedBytes)); err != nil {
		return nil, err
	}
	if more, err := io.CopyN(io.Discard, stream, 1); more > 0 {
		return nil, errInflatesTooFar
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return records.Bytes(), nil
}
