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
	// FormatVersion is in every record that has nothing of a later format.
	FormatVersion = 1
	// Format2 adds the frames of a partition's producers.
	Format2 = 2
	// maxJournalBytes is above what any writer leaves between two truncations.
	maxJournalBytes = 96 << 20
)

// Record is a stored message.
type Record interface {
	proto.Message
	GetFormatVersion() uint32
}

// Encode needs the record's strings to be UTF-8.
func Encode(record Record) []byte {
	data, err := proto.Marshal(record)
	if err != nil {
		panic(err)
	}
	return data
}

// Decode refuses a version of the format that it does not know.
func Decode(data []byte, record Record) error {
	if err := proto.Unmarshal(data, record); err != nil {
		return err
	}
	return checkVersion(record)
}

func checkVersion(record Record) error {
	if version := record.GetFormatVersion(); version < FormatVersion || version > Format2 {
		return fmt.Errorf("a %s has format %d, and this server reads up to %d; upgrade it", proto.MessageName(record).Name(), version, Format2)
	}
	return nil
}

// Append writes record, after its length, at offset, and returns the segment's new length.
func (s Segment) Append(ctx context.Context, offset int64, record Record) (int64, error) {
	var frame bytes.Buffer
	if _, err := protodelim.MarshalTo(&frame, record); err != nil {
		return 0, err
	}
	return offset + int64(frame.Len()), s.Write(ctx, offset, frame.Bytes())
}

// Replay decodes into record each that the segment had when it was opened, and calls apply.
func (s Segment) Replay(ctx context.Context, record Record, apply func()) error {
	if s.Info.Length-s.Info.StartOffset > maxJournalBytes {
		return s.Corrupt("it is longer than any journal")
	}
	data, err := s.Read(ctx, s.Info.StartOffset, s.Info.Length)
	if err != nil {
		return err
	}
	for frames := bytes.NewReader(data); ; apply() {
		if err = (protodelim.UnmarshalOptions{MaxSize: maxJournalBytes}).UnmarshalFrom(frames, record); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = checkVersion(record)
		}
		if err != nil {
			return s.Corrupt("%v", err)
		}
	}
}
