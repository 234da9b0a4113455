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
	// maxInflatedBytes bounds the size of a compressed batch's records after decompression.
	maxInflatedBytes = 64 << 20
	// usualInflatedBytes is the memory that an inflater keeps between batches.
	usualInflatedBytes = 4 << 20
	// maxZstdWindow is the largest zstd window that consumers' decoders accept.
	maxZstdWindow = 128 << 20
	// concurrentInflations is how many batches a process decompresses at the same time, which bounds the
	// memory for that.
	concurrentInflations = 4
)

var errInflatesTooFar = fmt.Errorf("%w: a batch may inflate to %d bytes at most; lower the producer's batch size",
	kerr.MessageTooLarge, maxInflatedBytes)

// inflater decompresses one batch at a time. It keeps its buffer and decoders, which are too costly to make
// for each batch, and makes them when they are first needed.
type inflater struct {
	buffer []byte
	gzip   gzip.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// idleInflaters holds the inflaters that are not in use. Waiting for one is what enforces concurrentInflations.
var idleInflaters = func() chan *inflater {
	idle := make(chan *inflater, concurrentInflations)
	for range concurrentInflations {
		idle <- &inflater{}
	}
	return idle
}()

// withRecords calls use with the batch's encoded records, decompressed if need be. The bytes are valid only
// during that call.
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

// inflate decompresses a batch's records. The result is valid until the inflater's next use.
func (in *inflater) inflate(codec int16, compressed []byte) ([]byte, error) {
	if in.buffer == nil {
		in.buffer = make([]byte, 0, usualInflatedBytes)
		in.lz4 = lz4.NewReader(nil)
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
	return in.inflateZstd(compressed)
}

// inflateZstd decodes into a buffer of fixed capacity. The alternatives can be abused: a streaming
// decoder allocates the whole window that even a tiny batch announces, and with a growing buffer each
// of many frames would copy all the output before it.
func (in *inflater) inflateZstd(compressed []byte) ([]byte, error) {
	if in.zstd == nil {
		var err error
		in.zstd, err = zstd.NewReader(nil,
			zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
	}
	records, err := in.zstd.DecodeAll(compressed, in.buffer)
	if err != nil {
		// A buffer that is too small can show up as any error, so try again with the largest buffer.
		const largestBlock = 128 << 10
		records, err = in.zstd.DecodeAll(compressed, make([]byte, 0, maxInflatedBytes+2*largestBlock))
	}
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(records) > maxInflatedBytes {
		return nil, errInflatesTooFar
	}
	return records, err
}

// isKafkasLZ4 reports whether frame starts an LZ4 frame with independent blocks. The lz4 library reads other
// kinds too, but Kafka's Java client does not, so they must not be stored.
func isKafkasLZ4(frame []byte) bool {
	const magic, independentBlocks = "\x04\x22\x4d\x18", 0x20
	return len(frame) > len(magic) && string(frame[:len(magic)]) == magic && frame[len(magic)]&independentBlocks != 0
}

// inflateSnappy accepts a single snappy block, or the framing of Java's clients: a header, and then blocks
// that each follow their length. It does not use the library's reader for that framing, which also accepts
// extensions of snappy that consumers cannot read.
func (in *inflater) inflateSnappy(compressed []byte) ([]byte, error) {
	const javaMagic, javaHeaderBytes = "\x82SNAPPY\x00", 16
	if !bytes.HasPrefix(compressed, []byte(javaMagic)) {
		return appendSnappyBlock(in.buffer, compressed)
	}

	records := in.buffer
	framed := kbin.Reader{Src: compressed}
	framed.Span(javaHeaderBytes)
	for len(framed.Src) > 0 {
		var err error
		records, err = appendSnappyBlock(records, framed.Bytes())
		if err != nil {
			return nil, err
		}
	}
	return records, framed.Complete()
}

func appendSnappyBlock(records, block []byte) ([]byte, error) {
	size, err := snappy.DecodedLen(block)
	if err != nil {
		return nil, err
	} else if len(records)+size > maxInflatedBytes {
		return nil, errInflatesTooFar
	}
	records = slices.Grow(records, size)[:len(records)+size]
	_, err = snappy.DecodeStrict(records[len(records)-size:], block)
	return records, err
}

// readAll reads a decompressing stream to its end, and fails if the stream has more than maxInflatedBytes.
func (in *inflater) readAll(stream io.Reader) ([]byte, error) {
	records := bytes.NewBuffer(in.buffer)
	if _, err := records.ReadFrom(io.LimitReader(stream, maxInflatedBytes)); err != nil {
		return nil, err
	}
	more, err := io.CopyN(io.Discard, stream, 1)
	if more > 0 {
		return nil, errInflatesTooFar
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return records.Bytes(), nil
}
