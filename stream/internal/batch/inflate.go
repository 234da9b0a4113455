package batch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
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
		in.lz4.Reset(bytes.NewReader(compressed))
		return in.readAll(in.lz4)
	case snappyCodec:
		return in.decodeGrowing(xerial.ErrDstTooSmall, func(room []byte) ([]byte, error) { return xerial.DecodeCapped(room, compressed) })
	}
	if in.zstd == nil {
		if in.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
			return nil, err
		}
	}
	return in.decodeGrowing(zstd.ErrDecoderSizeExceeded, func(room []byte) ([]byte, error) { return in.zstd.DecodeAll(compressed, room) })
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

// decodeGrowing is for a codec that needs room for its whole output. It gives decode more room while that fails with tooSmall.
func (in *inflater) decodeGrowing(tooSmall error, decode func(room []byte) ([]byte, error)) ([]byte, error) {
	for room := in.buffer; ; room = make([]byte, 0, min(4*cap(room), MaxInflatedBytes)) {
		records, err := decode(room)
		if !errors.Is(err, tooSmall) {
			return records, err
		}
		if cap(room) >= MaxInflatedBytes {
			return nil, errInflatesTooFar
		}
	}
}
