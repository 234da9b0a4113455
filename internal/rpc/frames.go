package rpc

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
)

// A frame of adds can hold thousands of small ones, which the protobuf library would copy twice and allocate one by
// one. So this file encodes and decodes the adds of a frame by hand. A test compares it with the library for every field.

// The numbers of AddRequest's field adds, and of Add's fields.
const (
	addsField = 1

	ledgerIDField       = 1
	incarnationField    = 2
	recoveryField       = 3
	entriesField        = 4
	repairField         = 5
	tier1Field          = 6
	ledgerIdentityField = 7
)

// copiedBytes is the size below which entries are copied into the encoding, since that costs less than a piece of their own.
const copiedBytes = 512

// addHeadBytes is room for what comes before an add's entries in the encoding: its tags, lengths and scalar fields.
const addHeadBytes = 52

// marshalFrame joins the elements of each add's Entries into one, which means the same. The entries then arrive side by
// side, so that a bookie can write them to its disk without a copy.
func marshalFrame(frame *bookiev1.AddRequest) (mem.BufferSlice, error) {
	var uncopied, smallBytes int
	for _, add := range frame.Adds {
		smallBytes += addHeadBytes
		for _, entries := range add.Entries {
			if len(entries) < copiedBytes {
				smallBytes += len(entries)
			} else {
				uncopied++
			}
		}
	}
	pieces := make(mem.BufferSlice, 0, 2*uncopied+1)
	// small has all that is not a piece of its own. What lies before its start is in pieces already.
	small := make([]byte, 0, smallBytes)
	// head has all of an add that comes before its entries.
	var head []byte
	for _, add := range frame.Adds {
		head = append(appendScalars(head[:0], add), add.ProtoReflect().GetUnknown()...)
		entryBytes := sizeOfPieces(add.Entries)
		if len(add.Entries) > 0 {
			head = protowire.AppendVarint(protowire.AppendTag(head, entriesField, protowire.BytesType), uint64(entryBytes))
		}
		small = protowire.AppendVarint(protowire.AppendTag(small, addsField, protowire.BytesType), uint64(len(head)+entryBytes))
		small = append(small, head...)
		for _, entries := range add.Entries {
			if len(entries) < copiedBytes {
				small = append(small, entries...)
			} else {
				pieces = append(pieces, mem.SliceBuffer(small), mem.SliceBuffer(entries))
				small = small[len(small):]
			}
		}
	}
	small = append(small, frame.ProtoReflect().GetUnknown()...)
	var err error
	if len(frame.LacUpdates) > 0 || frame.More {
		small, err = proto.MarshalOptions{}.MarshalAppend(small, &bookiev1.AddRequest{LacUpdates: frame.LacUpdates, More: frame.More})
	}
	return append(pieces, mem.SliceBuffer(small)), err
}

func appendScalars(encoded []byte, add *bookiev1.Add) []byte {
	for _, field := range [...]struct {
		number protowire.Number
		kind   protowire.Type
		value  uint64
	}{
		{ledgerIDField, protowire.VarintType, add.LedgerId},
		{incarnationField, protowire.Fixed64Type, add.Incarnation},
		{recoveryField, protowire.VarintType, protowire.EncodeBool(add.Recovery)},
		{repairField, protowire.VarintType, protowire.EncodeBool(add.Repair)},
		{tier1Field, protowire.VarintType, protowire.EncodeBool(add.Tier1)},
		{ledgerIdentityField, protowire.Fixed64Type, add.LedgerIdentity},
	} {
		switch {
		case field.value == 0:
		case field.kind == protowire.VarintType:
			encoded = protowire.AppendVarint(protowire.AppendTag(encoded, field.number, field.kind), field.value)
		default:
			encoded = protowire.AppendFixed64(protowire.AppendTag(encoded, field.number, field.kind), field.value)
		}
	}
	return encoded
}

// unmarshalFrame decodes a frame, whose entries then point into encoded.
func unmarshalFrame(encoded []byte, frame *bookiev1.AddRequest) error {
	frame.Reset()
	// Adds and their lists of entries are cut from these, to save allocations.
	var adds []bookiev1.Add
	var lists [][]byte
	var others []byte
	for len(encoded) > 0 {
		number, kind, size := protowire.ConsumeField(encoded)
		if size < 0 {
			return protowire.ParseError(size)
		}
		field := encoded[:size]
		encoded = encoded[size:]
		if number != addsField || kind != protowire.BytesType {
			others = append(others, field...)
			continue
		}

		if len(adds) == 0 {
			adds = make([]bookiev1.Add, min(len(encoded)/size+1, 256))
		}
		add := &adds[0]
		adds = adds[1:]
		_, _, tagSize := protowire.ConsumeTag(field)
		content, _ := protowire.ConsumeBytes(field[tagSize:])
		if cap(lists) < 8 {
			lists = make([][]byte, 0, 8+2*len(adds))
		}
		add.Entries = lists
		if err := mergeAdd(content, add); err != nil {
			return err
		}
		n := len(add.Entries)
		add.Entries, lists = add.Entries[:n:n], add.Entries[n:]
		frame.Adds = append(frame.Adds, add)
	}
	if len(others) == 0 {
		return nil
	}
	return proto.UnmarshalOptions{Merge: true}.Unmarshal(others, frame)
}

func mergeAdd(encoded []byte, add *bookiev1.Add) error {
	for len(encoded) > 0 {
		number, kind, size := protowire.ConsumeTag(encoded)
		if size < 0 {
			return protowire.ParseError(size)
		}
		encoded = encoded[size:]
		var value uint64
		var entries []byte
		switch kind {
		case protowire.VarintType:
			value, size = protowire.ConsumeVarint(encoded)
		case protowire.Fixed64Type:
			value, size = protowire.ConsumeFixed64(encoded)
		case protowire.BytesType:
			entries, size = protowire.ConsumeBytes(encoded)
		default:
			size = protowire.ConsumeFieldValue(number, kind, encoded)
		}
		if size < 0 || number > protowire.MaxValidNumber {
			return protowire.ParseError(min(size, -1))
		}
		raw := encoded[:size]
		encoded = encoded[size:]

		switch protowire.EncodeTag(number, kind) {
		case protowire.EncodeTag(ledgerIDField, protowire.VarintType):
			add.LedgerId = value
		case protowire.EncodeTag(incarnationField, protowire.Fixed64Type):
			add.Incarnation = value
		case protowire.EncodeTag(recoveryField, protowire.VarintType):
			add.Recovery = value != 0
		case protowire.EncodeTag(entriesField, protowire.BytesType):
			add.Entries = append(add.Entries, entries[:len(entries):len(entries)])
		case protowire.EncodeTag(repairField, protowire.VarintType):
			add.Repair = value != 0
		case protowire.EncodeTag(tier1Field, protowire.VarintType):
			add.Tier1 = value != 0
		case protowire.EncodeTag(ledgerIdentityField, protowire.Fixed64Type):
			add.LedgerIdentity = value
		default:
			message := add.ProtoReflect()
			message.SetUnknown(append(protowire.AppendTag(message.GetUnknown(), number, kind), raw...))
		}
	}
	return nil
}
