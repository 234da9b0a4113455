package batch_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/batchtest"
)

// codec compresses as a client would.
type codec struct {
	number   int16
	compress func([]byte) []byte
}

func framedSnappy(records []byte) []byte {
	framed := []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")
	for block := range slices.Chunk(records, 32<<10) {
		compressed := snappy.Encode(nil, block)
		framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(compressed))), compressed...)
	}
	return framed
}

func codecs(t testing.TB) map[string]codec {
	all := map[string]codec{"none": {0, bytes.Clone}, "Java's snappy": {2, framedSnappy}}
	all["streamed zstd"] = codec{4, func(records []byte) []byte {
		var compressed bytes.Buffer
		stream, err := zstd.NewWriter(&compressed, zstd.WithEncoderLevel(zstd.SpeedFastest))
		require.NoError(t, err)
		_, _ = stream.Write(records[:3])
		require.NoError(t, stream.Flush())
		_, _ = stream.Write(records[3:])
		require.NoError(t, stream.Close())
		return compressed.Bytes()
	}}
	for i, kind := range []kgo.CompressionCodec{kgo.GzipCompression().WithLevel(1), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		compressor, err := kgo.DefaultCompressor(kind)
		require.NoError(t, err)
		all[fmt.Sprint("codec ", i+1)] = codec{int16(i + 1), func(records []byte) []byte {
			compressed, _ := compressor.Compress(new(bytes.Buffer), records)
			return compressed
		}}
	}
	return all
}

// announcing returns a batch with a valid header and checksum, whether or not the payload matches the header.
func announcing(t testing.TB, count int32, codec int16, payload []byte) batch.Batch {
	header := batchtest.Anonymous
	header.Magic, header.Attributes, header.NumRecords, header.LastOffsetDelta = 2, codec, count, count-1
	header.FirstTimestamp, header.MaxTimestamp, header.Records, header.Length = 1000, -1, payload, int32(49+len(payload))
	b, err := batch.Check(batchtest.Sign(header.AppendTo(nil)))
	require.NoError(t, err)
	return b
}

func sized(fields ...byte) []byte {
	return append(binary.AppendVarint(nil, int64(len(fields))), fields...)
}

func record(index int32, value []byte) []byte {
	r := kmsg.Record{OffsetDelta: index, TimestampDelta64: int64(index % 2 * 7), Value: value, Headers: []kmsg.Header{{Key: "h"}}}
	return sized(r.AppendTo(nil)[1:]...)
}

func TestRecordsMustMatchTheirHeader(t *testing.T) {
	three := slices.Concat(record(0, nil), record(1, []byte("v")), record(2, []byte{}))
	for name, c := range codecs(t) {
		sound := announcing(t, 3, c.number, c.compress(three))
		arrivedWith := sound.Checksum()
		require.NoError(t, sound.CheckRecords(t.Context()), name)
		require.True(t, sound.HadChecksum(arrivedWith) && !sound.HadChecksum(arrivedWith+1), name)
		require.EqualValues(t, 1007, sound.MaxTimestamp(), name)
		_, err := batch.Check(sound)
		require.NoError(t, err, name)

		// The fields after a length are attributes, two deltas, the key, the value and the count of headers.
		// A varint of 1 is -1.
		for lie, b := range map[string]batch.Batch{
			"fewer":                 announcing(t, 4, c.number, c.compress(three)),
			"far fewer":             announcing(t, 1<<31-1, c.number, c.compress(three)),
			"more":                  announcing(t, 2, c.number, c.compress(three)),
			"garbage":               announcing(t, 1, c.number, c.compress(bytes.Repeat([]byte{0xff}, 30))),
			"not of its codec":      announcing(t, 1, c.number, bytes.Repeat([]byte{0xff}, 30)),
			"cut short":             announcing(t, 3, c.number, c.compress(three)[:len(c.compress(three))-5]),
			"a repeated offset":     announcing(t, 2, c.number, c.compress(slices.Concat(record(0, nil), record(0, nil)))),
			"a value past its end":  announcing(t, 1, c.number, c.compress(sized(0, 0, 0, 1, 20, 0))),
			"bytes after a record":  announcing(t, 1, c.number, c.compress(sized(0, 0, 0, 1, 1, 0, 9))),
			"a negative count":      announcing(t, 1, c.number, c.compress(sized(0, 0, 0, 1, 1, 1))),
			"a header without name": announcing(t, 1, c.number, c.compress(sized(0, 0, 0, 1, 1, 2, 1, 1))),
		} {
			require.ErrorIs(t, b.CheckRecords(t.Context()), kerr.InvalidRecord, "%s: %s", name, lie)
		}
	}
}

func TestABatchInflatesOnlyUpToTheLimit(t *testing.T) {
	large, tooLarge := record(0, make([]byte, 5<<20)), make([]byte, batch.MaxInflatedBytes+1)
	for name, c := range codecs(t) {
		if c.number != 0 {
			require.NoError(t, announcing(t, 1, c.number, c.compress(large)).CheckRecords(t.Context()), name)
			require.ErrorIs(t, announcing(t, 1, c.number, c.compress(tooLarge)).CheckRecords(t.Context()), kerr.MessageTooLarge, name)
		}
	}
}

func TestASeekSkipsNoUnreadableBatch(t *testing.T) {
	b := announcing(t, 5, 0, record(0, nil))
	offset, _, err := b.FirstSince(t.Context(), 2000, 3)
	require.NoError(t, err)
	require.EqualValues(t, 3, offset)
}

func TestWhatOnlyOurLibrariesCouldInflateIsRefused(t *testing.T) {
	records := record(0, make([]byte, 100_000))
	linked := codecs(t)["codec 3"].compress(records)
	linked[4] &^= 0x20
	wide := codecs(t)["streamed zstd"].compress(records)
	wide[5] = 18 << 3 // its window is 2 to the power of 10 + 18
	for name, b := range map[string]batch.Batch{
		"S2 as snappy":             announcing(t, 1, 2, s2.Encode(nil, records)),
		"a byte after a block":     announcing(t, 1, 2, append(framedSnappy(records), 0)),
		"a zstd window of 256 MiB": announcing(t, 1, 4, wide),
		"linked LZ4 blocks":        announcing(t, 1, 3, linked),
	} {
		require.ErrorIs(t, b.CheckRecords(t.Context()), kerr.InvalidRecord, name)
	}
}

func TestManyZstdFramesInflateInFixedRoom(t *testing.T) {
	frame := codecs(t)["codec 4"].compress(make([]byte, 1<<10))
	require.ErrorIs(t, announcing(t, 1, 4, bytes.Repeat(frame, 70_000)).CheckRecords(t.Context()), kerr.MessageTooLarge)
}
