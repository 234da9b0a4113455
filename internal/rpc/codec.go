package rpc

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// bulkBytes is the size from which a field counts as bulk. Copying a smaller one costs less than avoiding the copy.
const bulkBytes = 8 << 10

// codec is a gRPC codec for ordinary protobuf, so any other implementation can talk to it. It exists to save
// copies of entries and of segments' data. It hands bulk fields to gRPC as they are, and when it decodes,
// it copies a message once and lets the bulk fields point into that copy.
// docs/performance.md compares it with vtprotobuf's generated code.
type codec struct {
	// into, if set, gets the pooled buffer of the one message that is decoded.
	into *Borrowed
	// sendsAtOnce is set if an encoding is no longer used once Send has returned.
	sendsAtOnce bool
}

func (codec) Name() string { return "proto" }

func (c codec) Marshal(value any) (mem.BufferSlice, error) {
	if tracked, ok := value.(Tracked); ok {
		pieces, err := c.Marshal(tracked.Message)
		return append(pieces, tracked.marker()), err
	}
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("cannot encode a %T", value)
	}
	// gRPC may read a message's bytes after Send has returned. So only frames of adds and the replies to reads are sent
	// without a copy: their bytes stay unchanged until they are sent or answered. A write to a segment must be copied
	// for gRPC, because its caller may reuse the bytes as soon as it gives up.
	if frame, ok := message.(*bookiev1.AddRequest); ok {
		return marshalFrame(frame)
	}
	switch m := message.(type) {
	case *bookiev1.ReadResponse:
		if len(m.Entries) >= bulkBytes {
			return marshalBulk(m, "entries", mem.NewBuffer(new(m.Entries), buffers.Shared))
		}
	case *storagev1.ReadResponse:
		if len(m.Data) >= bulkBytes {
			return marshalBulk(m, "data", mem.SliceBuffer(m.Data))
		}
	case *storagev1.WriteRequest:
		if len(m.Data) >= bulkBytes && c.sendsAtOnce {
			return marshalBulk(m, "data", mem.SliceBuffer(m.Data))
		}
	}
	size := proto.Size(message)
	if mem.IsBelowBufferPoolingThreshold(size) {
		data, err := proto.Marshal(message)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	buffer := buffers.Shared.Get(size)
	_, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buffer)[:0], message)
	return mem.BufferSlice{mem.NewBuffer(buffer, buffers.Shared)}, err
}

// marshalBulk encodes a message whose named field has the bytes of bulk, which becomes a piece of the encoding.
// That field comes last, which is allowed because fields may be in any order.
func marshalBulk(message proto.Message, name protoreflect.Name, bulk mem.Buffer) (mem.BufferSlice, error) {
	whole := message.ProtoReflect()
	bulkField := whole.Descriptor().Fields().ByName(name)
	others := whole.New()
	whole.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field != bulkField {
			others.Set(field, value)
		}
		return true
	})
	start, err := proto.Marshal(others.Interface())
	start = protowire.AppendTag(start, bulkField.Number(), protowire.BytesType)
	start = protowire.AppendVarint(start, uint64(bulk.Len()))
	return mem.BufferSlice{mem.SliceBuffer(start), bulk}, err
}

func (c codec) Unmarshal(data mem.BufferSlice, value any) error {
	message, borrowed, err := c.unwrap(value)
	if err != nil {
		return err
	}
	if decodesInPlace(message, data.Len()) {
		return decodeInPlace(join(data, borrowed), message)
	}
	buffer := data.MaterializeToBuffer(buffers.Shared)
	defer buffer.Free()
	return decodeCopying(buffer.ReadOnlyData(), message)
}

// read is Unmarshal for the next size bytes of a dedicated connection. An error that is no status is the reader's.
func (c codec) read(reader io.Reader, size int, value any) error {
	message, borrowed, err := c.unwrap(value)
	if err != nil {
		return errDecoding(err)
	}
	var buffer *[]byte
	decode := decodeInPlace
	switch {
	case !decodesInPlace(message, size):
		decode, buffer = decodeCopying, buffers.Shared.Get(size)
		defer buffers.Shared.Put(buffer)
	case borrowed != nil:
		buffer = buffers.Shared.Get(size)
		borrowed.buffer = buffer
	default:
		buffer = new(make([]byte, size))
	}
	if _, err := io.ReadFull(reader, *buffer); err != nil {
		return err
	}
	return errDecoding(decode(*buffer, message))
}

func errDecoding(err error) error {
	if err == nil {
		return nil
	}
	return status.Errorf(codes.Internal, "cannot decode a message: %v", err)
}

// unwrap returns the message that value is or wraps, and the Borrowed, if any, that is to get its memory.
func (c codec) unwrap(value any) (proto.Message, *Borrowed, error) {
	borrowed := c.into
	if wrapper, ok := value.(*Borrowed); ok {
		borrowed, value = wrapper, wrapper.Message
	}
	message, ok := value.(proto.Message)
	if !ok {
		return nil, nil, fmt.Errorf("cannot decode a %T", value)
	}
	return message, borrowed, nil
}

// decodesInPlace reports whether a message with an encoding of that size is left to point into it.
func decodesInPlace(message proto.Message, size int) bool {
	switch message.(type) {
	case *bookiev1.AddRequest:
		return true
	case *bookiev1.ReadResponse, *storagev1.WriteRequest, *storagev1.ReadResponse:
		return size >= bulkBytes
	}
	return false
}

func decodeInPlace(encoded []byte, message proto.Message) error {
	if err := checkFields(encoded, message); err != nil {
		return err
	}
	if frame, ok := message.(*bookiev1.AddRequest); ok {
		return unmarshalFrame(encoded, frame)
	}
	proto.Reset(message)
	return mergeInPlace(encoded, message.ProtoReflect())
}

func decodeCopying(encoded []byte, message proto.Message) error {
	if err := checkFields(encoded, message); err != nil {
		return err
	}
	return proto.Unmarshal(encoded, message)
}

// join copies a received message into one buffer, which is a pooled one if borrowed is set.
// Otherwise it uses bytes.Join, because that, unlike make, does not clear the memory first.
func join(data mem.BufferSlice, borrowed *Borrowed) []byte {
	if borrowed != nil {
		borrowed.buffer = buffers.Shared.Get(data.Len())
		data.CopyTo(*borrowed.buffer)
		return *borrowed.buffer
	}
	pieces := make([][]byte, len(data))
	for i, buffer := range data {
		pieces[i] = buffer.ReadOnlyData()
	}
	return bytes.Join(pieces, nil)
}

// mergeInPlace decodes encoded into message. It makes the bulk fields point into encoded,
// and has the protobuf library decode the stretches between them.
func mergeInPlace(encoded []byte, message protoreflect.Message) error {
	merge := proto.UnmarshalOptions{Merge: true}
	for at := 0; at < len(encoded); {
		number, wireType, size := protowire.ConsumeField(encoded[at:])
		if size < 0 {
			return protowire.ParseError(size)
		}
		field := message.Descriptor().Fields().ByNumber(number)
		mayHoldBulk := field != nil && field.Kind() == protoreflect.BytesKind && !field.IsList()
		if size < bulkBytes || wireType != protowire.BytesType || !mayHoldBulk {
			at += size
			continue
		}
		if err := merge.Unmarshal(encoded[:at], message.Interface()); err != nil {
			return err
		}
		_, _, tagSize := protowire.ConsumeTag(encoded[at:])
		content, _ := protowire.ConsumeBytes(encoded[at+tagSize:])
		message.Set(field, protoreflect.ValueOfBytes(slices.Clip(content)))
		encoded, at = encoded[at+size:], 0
	}
	return merge.Unmarshal(encoded, message.Interface())
}
