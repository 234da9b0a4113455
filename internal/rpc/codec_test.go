package rpc

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/test/harness"
)

// Whatever either of the two encodes, damaged or not, both decode alike.
func TestCodecAgreesWithTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	data := func() []byte {
		return harness.RandomBytes(byte(random.Int()), []int{0, 5, bulkBytes - 3, bulkBytes, 3 * bulkBytes}[random.IntN(5)])
	}
	for range 200 {
		adds := &bookiev1.AddRequest{LacUpdates: []*bookiev1.LacUpdate{{LedgerId: 1, Lac: -1}}}
		for range random.IntN(4) {
			adds.Adds = append(adds.Adds, &bookiev1.Add{LedgerId: random.Uint64(), Recovery: true, Entries: [][]byte{data(), data(), data()}})
		}
		for _, message := range []proto.Message{
			adds, &bookiev1.ReadResponse{Entries: data(), AbsentBefore: random.Int64()}, &storagev1.ReadResponse{Data: data()},
			&storagev1.WriteRequest{Header: &storagev1.WriteHeader{Offset: new(int64), WriterId: data()}, Data: data()},
		} {
			pieces, err := codec{}.Marshal(proto.Clone(message)) // a read's entries go to the pool
			require.NoError(t, err)
			encoded := pieces.Materialize()
			pieces.Free()
			intact := random.IntN(2) == 0 || len(encoded) == 0
			if !intact {
				encoded[random.IntN(min(12, len(encoded)))] ^= 1 << random.IntN(8)
			}
			ours, theirs := message.ProtoReflect().New().Interface(), message.ProtoReflect().New().Interface()
			received := bytes.Clone(encoded)
			err = codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(received)}, ours)
			clear(received) // gRPC reuses it
			require.Equal(t, proto.Unmarshal(encoded, theirs) == nil, err == nil, err)
			require.True(t, err != nil || proto.Equal(theirs, ours))
			require.True(t, !intact || proto.Equal(withJoinedEntries(message), ours))
		}
	}
}

// withJoinedEntries returns a message as it arrives: each add of a frame has its entries in one element.
func withJoinedEntries(message proto.Message) proto.Message {
	message = proto.Clone(message)
	if frame, ok := message.(*bookiev1.AddRequest); ok {
		for _, add := range frame.Adds {
			if len(add.Entries) > 0 {
				add.Entries = [][]byte{bytes.Join(add.Entries, nil)}
			}
		}
	}
	return message
}

// setAll gives every field of a message a random value. The bools of the frame itself, which has each only once, are set.
func setAll(t *testing.T, message protoreflect.Message, random *rand.Rand) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch kind := field.Kind(); {
		case kind == protoreflect.MessageKind && field.IsList():
			for range 300 {
				setAll(t, message.Mutable(field).List().AppendMutable().Message(), random)
			}
		case kind == protoreflect.BytesKind && field.IsList():
			for range 1 + random.IntN(12) {
				message.Mutable(field).List().Append(protoreflect.ValueOfBytes(harness.RandomBytes(1, random.IntN(2*copiedBytes))))
			}
		case kind == protoreflect.BoolKind:
			message.Set(field, protoreflect.ValueOfBool(message.Descriptor().Name() == "AddRequest" || random.IntN(2) == 0))
		case kind == protoreflect.Uint64Kind, kind == protoreflect.Fixed64Kind:
			message.Set(field, protoreflect.ValueOfUint64(random.Uint64()))
		case kind == protoreflect.Sint64Kind:
			message.Set(field, protoreflect.ValueOfInt64(random.Int64()))
		default:
			require.Fail(t, "frames.go and this test need the field", field.FullName())
		}
	}
}

func TestEveryFieldOfAFrameIsEncodedAsTheLibraryDoes(t *testing.T) {
	frame, theirs, ours := &bookiev1.AddRequest{}, &bookiev1.AddRequest{}, &bookiev1.AddRequest{}
	setAll(t, frame.ProtoReflect(), rand.New(rand.NewPCG(1, 1)))
	pieces, err := marshalFrame(frame)
	require.NoError(t, err)
	require.Equal(t, proto.Size(withJoinedEntries(frame)), pieces.Len(), "the meter counts by that size")
	require.NoError(t, proto.Unmarshal(pieces.Materialize(), theirs))
	require.True(t, proto.Equal(withJoinedEntries(frame), theirs))

	encoded, err := proto.Marshal(frame)
	require.NoError(t, err)
	require.NoError(t, unmarshalFrame(encoded, ours))
	require.True(t, proto.Equal(frame, ours))
}
