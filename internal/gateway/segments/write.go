package segments

import (
	"context"
	"errors"
	"io"
	"sync"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/gateway"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	// writeOverhead is what a write counts against the budget beside its own bytes.
	writeOverhead = 1024
	// A frame below this size (one message of the stream) is joined with the next frame of the same write,
	// so that a write which comes in small frames does not become many tiny entries.
	smallFrame = 32 << 10
)

// writeStream is the server's side of one Write call. One goroutine receives writes and submits them to
// the store, while the handler's goroutine waits for their outcomes, in order, and answers them.
type writeStream struct {
	server  *server
	stream  storagev1.StorageService_WriteServer
	handle  tier2.Handle
	segment failure.Subject
	ctx     context.Context
	cancel  context.CancelCauseFunc
	// submitted passes writes from the one goroutine to the other. It is closed after receiveErr is set.
	submitted  chan *incomingWrite
	receiveErr error
}

// incomingWrite is received whole before it is submitted, so a write that its client
// abandons halfway never reaches a ledger.
type incomingWrite struct {
	header *storagev1.WriteHeader
	data   [][]byte
	// borrowed are the pooled buffers that data lies in.
	borrowed []*rpc.Borrowed
	// release returns the write's share of the server's budget. It may be called twice.
	release func()

	// finished is closed once offset and err are set.
	finished chan struct{}
	offset   int64
	err      error
}

// writeFrame is one message of the stream. Its data may lie in a pooled buffer.
type writeFrame struct {
	*storagev1.WriteRequest
	borrowed *rpc.Borrowed
}

func receiveFrame(stream storagev1.StorageService_WriteServer) (writeFrame, error) {
	request := &storagev1.WriteRequest{}
	frame := writeFrame{request, &rpc.Borrowed{Message: request}}
	return frame, stream.RecvMsg(frame.borrowed)
}

func (s *server) Write(stream storagev1.StorageService_WriteServer) error {
	first, err := receiveFrame(stream)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return err
	}
	handle := handleOf(first.Handle)
	leave, err := s.streams.Enter(stream.Context(), failure.Segment(handle.Name))
	if err != nil {
		return failure.Status(err)
	}
	defer leave()
	w := &writeStream{
		server: s, stream: stream, handle: handle, segment: failure.Segment(handle.Name),
		submitted: make(chan *incomingWrite, wire.MaxUnanswered),
	}
	w.ctx, w.cancel = context.WithCancelCause(stream.Context())

	go func() {
		defer close(w.submitted)
		w.receiveErr = w.receive(first)
	}()
	defer func() {
		w.cancel(nil)
		// The receiving goroutine ends only after this handler has returned, so the rest is freed in the background.
		go func() {
			for write := range w.submitted {
				write.discard()
			}
		}()
	}()
	return failure.Status(w.answer())
}

// receive submits the stream's writes, starting with the one that frame begins.
func (w *writeStream) receive(frame writeFrame) error {
	appender := w.server.store.NewAppender(w.ctx, w.handle)
	pace := func(remaining int64) int64 { return w.server.pacer.AwaitWrite(w.ctx, remaining) }
	for {
		write, err := w.assemble(frame)
		if err != nil {
			return err
		}
		header := write.header
		err = appender.Submit(storageledger.Write{
			Data: write.data, Offset: header.Offset, WriterID: header.WriterId, Sequence: header.Sequence, KnownLength: header.KnownLength,
			Pace: pace,
		}, write.finish)
		if err != nil {
			write.release()
			return err
		}
		w.submitted <- write

		frame, err = receiveFrame(w.stream)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// assemble takes room in the budget for the write whose first frame is given, and receives the rest of it.
func (w *writeStream) assemble(first writeFrame) (*incomingWrite, error) {
	if err := w.handle.ValidateWrite(first.Header.GetLength()); err != nil {
		return nil, err
	}
	if first.Header == nil || (first.Handle != nil && handleOf(first.Handle) != w.handle) {
		return nil, w.segment.Errorf(tier2.ErrInvalidArgument, "a write starts with a header, and a stream has one handle")
	}

	cost := first.Header.Length + writeOverhead
	budget := w.server.writes
	if rpc.IsForwarded(w.ctx) {
		budget = w.server.forwarded
	}
	if err := budget.Acquire(w.ctx, w.segment, cost); err != nil {
		return nil, err
	}
	write := &incomingWrite{header: first.Header, finished: make(chan struct{}), release: sync.OnceFunc(func() { budget.Release(cost) })}
	if err := w.receiveData(write, first); err != nil {
		write.release()
		return nil, err
	}
	return write, nil
}

// receiveData adds frames to a write, starting with frame, until it has as many bytes as its header says.
func (w *writeStream) receiveData(write *incomingWrite, frame writeFrame) error {
	missing := write.header.Length
	for {
		missing -= int64(len(frame.Data))
		if missing < 0 {
			return w.segment.Errorf(tier2.ErrInvalidArgument, "a write has more data than its header says")
		}
		write.add(frame)
		if missing == 0 {
			return nil
		}

		stopWatching := gateway.WatchForStall(w.cancel, w.segment)
		var err error
		frame, err = receiveFrame(w.stream)
		stopWatching()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err != nil || frame.Header != nil || len(frame.Data) == 0 {
			return w.segment.Errorf(tier2.ErrInvalidArgument, "a write has less data than its header says")
		}
	}
}

func (w *incomingWrite) add(frame writeFrame) {
	if last := len(w.data) - 1; last >= 0 && len(w.data[last]) < smallFrame {
		w.data[last] = append(w.data[last], frame.Data...)
	} else if len(frame.Data) > 0 {
		w.data = append(w.data, frame.Data)
		w.borrowed = append(w.borrowed, frame.borrowed)
	}
}

// finish takes the write's outcome from the store. It frees the write's memory at once, so that
// a client that is slow to read its answers holds none. A write that is to be forwarded keeps it.
func (w *incomingWrite) finish(offset int64, err error) {
	w.offset, w.err = offset, err
	// Only a stored write returns its buffers to the pool. One that is to be forwarded still needs
	// them, and those of any other failed write are left to the garbage collector.
	if err == nil {
		for _, buffer := range w.borrowed {
			buffer.Release()
		}
	}
	if _, elsewhere := errors.AsType[*storageledger.HeldElsewhereError](err); !elsewhere {
		w.data, w.borrowed = nil, nil
		w.release()
	}
	close(w.finished)
}

// discard frees a write that no one will answer, once the store has finished with it.
func (w *incomingWrite) discard() {
	<-w.finished
	w.release()
}

// nextFinished waits for the oldest write's outcome. It returns nil, nil at the stream's clean end.
func (w *writeStream) nextFinished() (*incomingWrite, error) {
	select {
	case write, ok := <-w.submitted:
		if !ok {
			return nil, w.receiveErr
		}
		select {
		case <-write.finished:
			return write, nil
		case <-w.ctx.Done():
			go write.discard()
		}
	case <-w.ctx.Done():
	}
	return nil, context.Cause(w.ctx)
}

// answer sends the offset of each write, until one fails or the stream ends.
func (w *writeStream) answer() error {
	for {
		write, err := w.nextFinished()
		if write == nil {
			return err
		}
		if elsewhere, ok := errors.AsType[*storageledger.HeldElsewhereError](write.err); ok {
			return w.forward(elsewhere.Address, write)
		}
		if write.err != nil {
			return write.err
		}
		if err := w.stream.Send(&storagev1.WriteResponse{Offset: write.offset, Paced: w.server.pacer.Share() < 1}); err != nil {
			return err
		}
	}
}
