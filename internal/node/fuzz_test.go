package node_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestMain(m *testing.M) { harness.Main(m) }

// rawCodec sends bytes as they are.
type rawCodec struct{}

func (rawCodec) Name() string                      { return "proto" }
func (rawCodec) Marshal(value any) ([]byte, error) { return value.([]byte), nil }
func (rawCodec) Unmarshal([]byte, any) error       { return nil }

// methods returns all of Daybook's gRPC methods except Bench, which would use up the machine.
func methods() (all []protoreflect.MethodDescriptor) {
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for s := 0; strings.HasPrefix(file.Path(), "daybook/") && s < file.Services().Len(); s++ {
			for m, service := 0, file.Services().Get(s); m < service.Methods().Len(); m++ {
				if method := service.Methods().Get(m); method.Name() != "Bench" {
					all = append(all, method)
				}
			}
		}
	}
	slices.SortFunc(all, func(a, b protoreflect.MethodDescriptor) int { return cmp.Compare(a.FullName(), b.FullName()) })
	return all
}

// filler fills messages with edge-case values, and with values that name things that exist.
type filler struct {
	*rand.Rand
	// valid maps a field's name to a value that gets past the server's first checks.
	valid map[protoreflect.Name]any
}

func (f filler) fill(message protoreflect.Message) protoreflect.Message {
	for i, fields := 0, message.Descriptor().Fields(); i < fields.Len(); i++ {
		switch field := fields.Get(i); {
		case f.IntN(8) == 0 || f.valid[field.Name()] == nil && field.Message() == nil && f.IntN(2) == 0:
		case field.IsMap():
			message.Mutable(field).Map().Set(f.scalar(field.MapKey()).MapKey(), f.scalar(field.MapValue()))
		case field.IsList() && field.Message() != nil:
			f.fill(message.Mutable(field).List().AppendMutable().Message())
		case field.IsList():
			message.Mutable(field).List().Append(f.scalar(field))
		case field.Message() != nil:
			f.fill(message.Mutable(field).Message())
		default:
			message.Set(field, f.scalar(field))
		}
	}
	return message
}

func (f filler) scalar(field protoreflect.FieldDescriptor) protoreflect.Value {
	edges := []int64{0, 1, 1, 2, 3, 3, -1, 33, math.MaxInt32, math.MaxInt64, math.MinInt64}
	number, text := any(edges[f.IntN(len(edges))]), any([]string{"abc", "abc", "", "\x00", strings.Repeat("é", 600)}[f.IntN(5)])
	if valid := f.valid[field.Name()]; valid != nil && f.IntN(8) > 0 {
		number, text = valid, valid
	}
	kind := reflect.TypeOf(dynamicpb.NewMessage(field.ContainingMessage()).NewField(field).Interface())
	switch {
	case field.Kind() == protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(text.(string)))
	case field.Kind() == protoreflect.StringKind:
		return protoreflect.ValueOf(text)
	case field.Kind() == protoreflect.BoolKind:
		return protoreflect.ValueOf(f.IntN(4) > 0)
	}
	return protoreflect.ValueOf(reflect.ValueOf(number).Convert(kind).Interface())
}

// oversize is a special value of the fuzzer's raw bytes, which the test replaces with more than a message may hold.
const oversize = "oversize"

// FuzzRequests sends any method well-formed nonsense, with raw bytes after it, and
// abandons the call if it lasts. The server must give a status that means something.
func FuzzRequests(f *testing.F) {
	all := methods()
	for seed := range uint64(12 * len(all)) {
		f.Add(uint8(seed%uint64(len(all))), seed, [][]byte{nil, nil, nil, nil, {0x0a, 0x7f}}[seed%5])
	}
	for method := range all {
		f.Add(uint8(method), uint64(0), []byte(oversize))
	}
	server := inproc.Start(f, 3).Nodes[0]
	conn := server.Conn()
	f.Fuzz(func(t *testing.T, choice uint8, seed uint64, raw []byte) {
		method := all[int(choice)%len(all)]
		random := rand.New(rand.NewPCG(seed, 0))
		values, malformed := filler{random, subject(t, conn, method, random)}, false
		ctx, abandon := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer abandon()
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
			fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()), grpc.ForceCodec(rawCodec{}))
		for more := err == nil; more; more = method.IsStreamingClient() && values.IntN(3) > 0 {
			request := values.fill(dynamicpb.NewMessage(method.Input())).Interface()
			encoded, err := proto.Marshal(request)
			require.NoError(t, err)
			if encoded = append(encoded, raw...); string(raw) == oversize {
				encoded = append(encoded, make([]byte, 7<<20)...)
			}
			malformed = malformed || proto.Unmarshal(encoded, request) != nil
			_ = stream.SendMsg(encoded)
		}
		if err == nil {
			err = stream.CloseSend()
		}
		for err == nil {
			err = stream.RecvMsg(nil)
		}
		code := status.Code(err)
		require.True(t, errors.Is(err, io.EOF) || code != codes.Unknown && (code != codes.Internal || malformed), "%s: %v", method.FullName(), err)
		probed, err := bookiev1.NewBookieServiceClient(conn).Probe(t.Context(), &bookiev1.ProbeRequest{})
		require.NoError(t, err)
		require.False(t, probed.ReadOnly)
	})
}

// subject prepares what method acts on, such as a new segment or log, and returns valid values for the
// request's fields.
func subject(t *testing.T, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, random *rand.Rand) map[protoreflect.Name]any {
	name := uuid.NewString()
	valid := map[protoreflect.Name]any{"name": name, "mode": 1, "length": 3, "data": "abc"}
	switch method.Parent().Name() {
	case "StorageService":
		created, err := storagev1.NewStorageServiceClient(conn).Create(t.Context(), &storagev1.CreateRequest{Name: name})
		require.NoError(t, err)
		valid["incarnation"], valid["epoch"], valid["epoch_automatic"] = created.Handle.Incarnation, 1, true
	case "LogService":
		opened, err := logv1.NewLogServiceClient(conn).Open(t.Context(), &logv1.OpenRequest{Name: name})
		require.NoError(t, err)
		valid["incarnation"], valid["epoch"] = opened.Handle.Incarnation, opened.Handle.Epoch
	case "BookieService":
		probed, err := bookiev1.NewBookieServiceClient(conn).Probe(t.Context(), &bookiev1.ProbeRequest{})
		require.NoError(t, err)
		id, at := 1<<40+random.Uint64N(4), random.Int64N(math.MaxInt64)>>random.IntN(64)
		stored := entry.Entry{Ledger: id, ID: at, LAC: -1, End: random.Int64N(math.MaxInt64) >> random.IntN(64)}
		valid["incarnation"], valid["ledger_id"], valid["entries"] = probed.Incarnation, id, string(stored.AppendTo(nil))
	}
	return valid
}
