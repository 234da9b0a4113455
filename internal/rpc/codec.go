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

// bulkBytes is the size from which a field is worth not copying.
const bulkBytes = 8 << 10

// codec speaks ordinary protobuf, with fewer copies of entries and segment data
// than gRPC's own: none to send them, and one to receive them.
type codec struct {
	// into, if set, borrows for the one message that is decoded.
	into *Borrowed
}

func (codec) Name() string { return "proto" }

func (codec) Marshal(value any) (mem.BufferSlice, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("cannot encode a %T", value)
	}
	size := proto.Size(message)
	switch message.(type) {
	// gRPC reads lent bytes after Send returns. These messages' stay until they are sent or answered; a
	// segment write's belong to the caller again once it has given up.
	case *bookiev1.AddRequest, *bookiev1.ReadResponse, *storagev1.ReadResponse:
		if size >= bulkBytes {
			var l lender
			if response, ok := message.(*bookiev1.ReadResponse); ok {
				l.pooled = new(response.Entries)
			}
			err := l.add(message.ProtoReflect())
			return append(l.pieces, mem.SliceBuffer(l.small)), err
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

// lender encodes a message as pieces, among which are its bulk fields themselves.
type lender struct {
	pieces mem.BufferSlice
	// small is the encoding since the last piece.
	small []byte
	// pooled, if set, is the only bulk field. It goes to the pool once it is sent.
	pooled *[]byte
}

func isNested(field protoreflect.FieldDescriptor) bool {
	return field.Kind() == protoreflect.MessageKind && !field.IsMap()
}

func (l *lender) add(message protoreflect.Message) (err error) {
	scalars := message.New()
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Kind() != protoreflect.BytesKind && !isNested(field):
			scalars.Set(field, value)
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len() && err == nil; i++ {
				err = l.addField(field, list.Get(i))
			}
		default:
			err = l.addField(field, value)
		}
		return err == nil
	})
	if err == nil {
		l.small, err = proto.MarshalOptions{}.MarshalAppend(l.small, scalars.Interface())
	}
	return err
}

func (l *lender) addField(field protoreflect.FieldDescriptor, value protoreflect.Value) (err error) {
	l.small = protowire.AppendTag(l.small, field.Number(), protowire.BytesType)
	if isNested(field) {
		nested := value.Message().Interface()
		size := proto.Size(nested)
		if l.small = protowire.AppendVarint(l.small, uint64(size)); size >= bulkBytes {
			return l.add(value.Message())
		}
		l.small, err = proto.MarshalOptions{}.MarshalAppend(l.small, nested)
		return err
	}
	data := value.Bytes()
	if len(data) < bulkBytes {
		l.small = protowire.AppendBytes(l.small, data)
		return nil
	}
	var bulk mem.Buffer = mem.SliceBuffer(data)
	if l.pooled != nil {
		bulk = mem.NewBuffer(l.pooled, buffers.Shared)
	}
	l.pieces = append(l.pieces, mem.SliceBuffer(protowire.AppendVarint(l.small, uint64(len(data)))), bulk)
	l.small = nil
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

// join does not clear the memory that it is about to fill.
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

// mergeInPlace leaves bulk fields pointing into encoded, and all else to the library.
func mergeInPlace(encoded []byte, message protoreflect.Message) error {
	merge := proto.UnmarshalOptions{Merge: true}
	for at := 0; at < len(encoded); {
		number, wireType, size := protowire.ConsumeField(encoded[at:])
		if size < 0 {
			return protowire.ParseError(size)
		}
		field := message.Descriptor().Fields().ByNumber(number)
		if size < bulkBytes || wireType != protowire.BytesType || field == nil || field.Kind() != protoreflect.BytesKind && !isNested(field) {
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
