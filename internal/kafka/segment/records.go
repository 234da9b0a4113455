package segment

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
)

const (
	// FormatVersion is the version of every stored record that uses nothing of a later format.
	FormatVersion = 1
	// Format2 is the version of the frames in a partition's producers segment, and of checkpoints that refer
	// to them.
	Format2 = 2
	// maxReplayBytes bounds what Replay reads. Every writer truncates its segment before it grows to this size.
	maxReplayBytes = 96 << 20
)

// Record is a protobuf message that the broker stores, with its format version. It is not a Kafka record.
type Record interface {
	proto.Message
	GetFormatVersion() uint32
}

// Encode marshals record. It panics if a string field is not valid UTF-8.
func Encode(record Record) []byte {
	data, err := proto.Marshal(record)
	if err != nil {
		panic(err)
	}
	return data
}

// Decode unmarshals data into record, and fails if the record has a format version that this server does not
// know.
func Decode(data []byte, record Record) error {
	if err := proto.Unmarshal(data, record); err != nil {
		return err
	}
	return checkVersion(record)
}

func checkVersion(record Record) error {
	if version := record.GetFormatVersion(); version < FormatVersion || version > Format2 {
		return fmt.Errorf("a %s has format %d, and this server reads up to %d; upgrade it",
			proto.MessageName(record).Name(), version, Format2)
	}
	return nil
}

// Append writes record as one frame: its size as a varint, and then its encoding. offset must be the
// segment's current length. Append returns the new length.
func (s Segment) Append(ctx context.Context, offset int64, record Record) (int64, error) {
	var frame bytes.Buffer
	if _, err := protodelim.MarshalTo(&frame, record); err != nil {
		return 0, err
	}
	return offset + int64(frame.Len()), s.Write(ctx, offset, frame.Bytes())
}

// Replay reads the frames between s.Info.StartOffset and s.Info.Length in order. It decodes each frame into
// record, and then calls apply.
func (s Segment) Replay(ctx context.Context, record Record, apply func()) error {
	if s.Info.Length-s.Info.StartOffset > maxReplayBytes {
		return s.Corrupt("it is longer than any journal")
	}
	data, err := s.Read(ctx, s.Info.StartOffset, s.Info.Length)
	if err != nil {
		return err
	}

	frames := bytes.NewReader(data)
	options := protodelim.UnmarshalOptions{MaxSize: maxReplayBytes}
	for {
		err := options.UnmarshalFrom(frames, record)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = checkVersion(record)
		}
		if err != nil {
			return s.Corrupt("%v", err)
		}
		apply()
	}
}
