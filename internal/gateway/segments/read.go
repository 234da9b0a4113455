package segments

import (
	"cmp"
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

// Prepare also paces the next batch. Its size is not known yet, so the size of the one before stands in for it,
// or a full frame for the first. That is cut to what is available, so that a small read is not paced.
func (f *framer) Prepare(ctx context.Context) error {
	if err := f.Cursor.Prepare(ctx); err != nil {
		return err
	}
	f.pacer.AwaitRead(ctx, int(min(f.Available(), int64(cmp.Or(f.taken, rpc.FrameBytes)))))
	f.taken = 0
	return nil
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
