package rpc

import (
	"bytes"
	"fmt"

	"google.golang.org/grpc/mem"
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
	// without a copy: their bytes stay unchanged until they are sent or answered. A write to a segment must be copied,
	// because its caller may reuse the bytes as soon as it gives up.
	if frame, ok := message.(*bookiev1.AddRequest); ok {
		return marshalFrame(frame)
	}
	size := proto.Size(message)
	switch message.(type) {
	case *bookiev1.ReadResponse, *storagev1.ReadResponse:
		if size >= bulkBytes {
			var e pieceEncoder
			if response, ok := message.(*bookiev1.ReadResponse); ok {
				e.pooled = new(response.Entries)
			}
			err := e.add(message.ProtoReflect())
			return append(e.pieces, mem.SliceBuffer(e.small)), err
		}
	}
	if mem.IsBelowBufferPoolingThreshold(size) {
		data, err := proto.Marshal(message)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	buffer := buffers.Shared.Get(size)
	_, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buffer)[:0], message)
	return mem.BufferSlice{mem.NewBuffer(buffer, buffers.Shared)}, err
}

// pieceEncoder encodes a message as a list of pieces. Each bulk field is a piece of its own, and is not copied.
type pieceEncoder struct {
	pieces mem.BufferSlice
	// small is what has been encoded since the last bulk field. It becomes the next piece.
	small []byte
	// pooled is set if the message's one bulk field is an EntryBuffer, which goes back to the pool once it is sent.
	pooled *[]byte
}

func isNested(field protoreflect.FieldDescriptor) bool {
	return field.Kind() == protoreflect.MessageKind && !field.IsMap()
}

// add encodes a message's fields. Those that cannot hold bulk are collected in scalars and left to the
// protobuf library. They come last, which is allowed because fields may be in any order.
func (e *pieceEncoder) add(message protoreflect.Message) (err error) {
	scalars := message.New()
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Kind() != protoreflect.BytesKind && !isNested(field):
			scalars.Set(field, value)
		case field.IsList():
			list := value.List()
			for i := 0; i < list.Len() && err == nil; i++ {
				err = e.addField(field, list.Get(i))
			}
		default:
			err = e.addField(field, value)
		}
		return err == nil
	})
	if err == nil {
		e.small, err = proto.MarshalOptions{}.MarshalAppend(e.small, scalars.Interface())
	}
	return err
}

// addField encodes one value of a field that has bytes or a nested message.
func (e *pieceEncoder) addField(field protoreflect.FieldDescriptor, value protoreflect.Value) (err error) {
	e.small = protowire.AppendTag(e.small, field.Number(), protowire.BytesType)
	if isNested(field) {
		nested := value.Message().Interface()
		size := proto.Size(nested)
		e.small = protowire.AppendVarint(e.small, uint64(size))
		if size >= bulkBytes {
			return e.add(value.Message())
		}
		e.small, err = proto.MarshalOptions{}.MarshalAppend(e.small, nested)
		return err
	}
	data := value.Bytes()
	if len(data) < bulkBytes {
		e.small = protowire.AppendBytes(e.small, data)
		return nil
	}
	var bulk mem.Buffer = mem.SliceBuffer(data)
	if e.pooled != nil {
		bulk = mem.NewBuffer(e.pooled, buffers.Shared)
	}
	e.small = protowire.AppendVarint(e.small, uint64(len(data)))
	e.pieces = append(e.pieces, mem.SliceBuffer(e.small), bulk)
	e.small = nil
	return nil
}

func (c codec) Unmarshal(data mem.BufferSlice, value any) error {
	borrowed := c.into
	if wrapper, ok := value.(*Borrowed); ok {
		borrowed, value = wrapper, wrapper.Message
	}
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("cannot decode a %T", value)
	}
	switch message.(type) {
	case *bookiev1.AddRequest, *bookiev1.ReadResponse, *storagev1.WriteRequest, *storagev1.ReadResponse:
		if data.Len() >= bulkBytes {
			encoded := join(data, borrowed)
			if err := checkFields(encoded, message.ProtoReflect().Descriptor()); err != nil {
				return err
			}
			if frame, ok := message.(*bookiev1.AddRequest); ok {
				return unmarshalFrame(encoded, frame)
			}
			proto.Reset(message)
			return mergeInPlace(encoded, message.ProtoReflect())
		}
	}
	buffer := data.MaterializeToBuffer(buffers.Shared)
	defer buffer.Free()
	if err := checkFields(buffer.ReadOnlyData(), message.ProtoReflect().Descriptor()); err != nil {
		return err
	}
	return proto.Unmarshal(buffer.ReadOnlyData(), message)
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
		mayHoldBulk := field != nil && (field.Kind() == protoreflect.BytesKind || isNested(field))
		if size < bulkBytes || wireType != protowire.BytesType || !mayHoldBulk {
			at += size
			continue
		}
		if err := merge.Unmarshal(encoded[:at], message.Interface()); err != nil {
			return err
		}
		_, _, tagSize := protowire.ConsumeTag(encoded[at:])
		content, _ := protowire.ConsumeBytes(encoded[at+tagSize:])
		if err := setInPlace(message, field, content[:len(content):len(content)]); err != nil {
			return err
		}
		encoded, at = encoded[at+size:], 0
	}
	return merge.Unmarshal(encoded, message.Interface())
}

func setInPlace(message protoreflect.Message, field protoreflect.FieldDescriptor, content []byte) error {
	switch {
	case isNested(field) && field.IsList():
		return mergeInPlace(content, message.Mutable(field).List().AppendMutable().Message())
	case isNested(field):
		return mergeInPlace(content, message.Mutable(field).Message())
	case field.IsList():
		message.Mutable(field).List().Append(protoreflect.ValueOfBytes(content))
	default:
		message.Set(field, protoreflect.ValueOfBytes(content))
	}
	return nil
}
