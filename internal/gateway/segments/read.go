package segments

import (
	"context"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/gateway"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/storageledger"
)

func (s *server) Read(request *storagev1.ReadRequest, stream storagev1.StorageService_ReadServer) error {
	handle := handleOf(request.Handle)
	length := int64(storageledger.ToEnd)
	if request.Length != nil {
		length = *request.Length
	}
	return s.reads.Serve(stream, failure.Segment(handle.Name), request.Follow, func(ctx context.Context) (gateway.Cursor, error) {
		cursor, err := s.store.NewCursorAfter(ctx, handle, request.Offset, length, request.KnownStart)
		return &framer{Cursor: cursor, pacer: s.pacer}, err
	})
}

// framer is the gateway.Cursor of a segment.
type framer struct {
	*storageledger.Cursor
	pacer *gateway.Pacer
	// taken counts the bytes of the latest batch.
	taken int
}

// Prepare paces the next batch by the size of the one before, since its own is not known yet.
func (f *framer) Prepare(ctx context.Context) error {
	f.pacer.AwaitRead(ctx, f.taken)
	f.taken = 0
	return f.Cursor.Prepare(ctx)
}

func (f *framer) Take(pieces [][]byte) (rpc.Tracked, int64) {
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	f.taken += size
	buffer := buffers.Shared.Get(size)
	data := (*buffer)[:0]
	for _, piece := range pieces {
		data = append(data, piece...)
	}
	_ = f.Discard(int64(size)) // fails only for bytes that Peek has not returned
	return rpc.Tracked{Message: &storagev1.ReadResponse{Data: data}, Buffer: buffer}, int64(size)
}
