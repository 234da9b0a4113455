package tier2

import (
	"context"
	"errors"
	"io"
	"sync"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/storageledger"
)

const (
	// writeCost stands for the bookkeeping of one write.
	writeCost = 1024
	// Frames below this size are joined, so that they do not become tiny entries.
	smallFrame = 32 << 10
)

// incomingWrite is received whole before it is submitted, so one that its client
// abandons never reaches a ledger.
type incomingWrite struct {
	header *storagev1.WriteHeader
	data   [][]byte
	// borrowed are the buffers that data lies in.
	borrowed []*rpc.Borrowed
	// release returns the write's share of the server's budget. It may be called twice.
	release func()

	answered chan struct{}
	offset   int64
	err      error
}

// writeStream is the server's side of one Write call.
type writeStream struct {
	server *server
	stream storagev1.StorageService_WriteServer
	handle Handle
	ctx    context.Context
	cancel context.CancelCauseFunc
	// submitted is closed after receiveErr is set.
	submitted  chan *incomingWrite
	receiveErr error
}

// writeFrame is a message whose data may lie in a pooled buffer.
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
	} else if err != nil {
		return err
	}
	w := &writeStream{
		server: s, stream: stream, handle: handleOf(first.Handle), submitted: make(chan *incomingWrite, storageledger.MaxUnanswered),
	}
	w.ctx, w.cancel = context.WithCancelCause(stream.Context())
	go func() {
		defer close(w.submitted)
		w.receiveErr = w.receive(first)
	}()
	defer func() {
		w.cancel(nil)
		go func() {
			for write := range w.submitted {
				write.discard()
			}
		}()
	}()
	return failure.Status(w.answer())
}

func (w *incomingWrite) discard() {
	<-w.answered
	w.release()
}

func (w *writeStream) invalid(detail string) error {
	return &Error{Kind: ErrInvalidArgument, Segment: w.handle.Name, Detail: detail}
}

func (w *writeStream) receive(frame writeFrame) error {
	appender := w.server.store.NewAppender(w.ctx, w.handle)
	for {
		write, err := w.assemble(frame)
		if err != nil {
			return err
		}
		header := write.header
		err = appender.Submit(storageledger.Write{
			Data: write.data, Offset: header.Offset, WriterID: header.WriterId, Sequence: header.Sequence, KnownLength: header.KnownLength,
		}, write.settle)
		if err != nil {
			write.release()
			return err
		}
		w.submitted <- write
		if frame, err = receiveFrame(w.stream); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// settle frees the write at once, however slowly the client reads its answers,
// unless it has yet to be forwarded.
func (w *incomingWrite) settle(offset int64, err error) {
	// A write that has failed may still be on its way into a ledger, where other bytes must not take its place.
	if w.offset, w.err = offset, err; err == nil {
		for _, buffer := range w.borrowed {
			buffer.Release()
		}
	}
	if _, elsewhere := errors.AsType[*storageledger.HeldElsewhereError](err); !elsewhere {
		w.data, w.borrowed = nil, nil
		w.release()
	}
	close(w.answered)
}

// assemble receives the rest of the write that frame begins.
func (w *writeStream) assemble(frame writeFrame) (_ *incomingWrite, err error) {
	if err := storageledger.ValidateWrite(w.handle, frame.Header.GetLength()); err != nil {
		return nil, err
	}
	if frame.Header == nil || frame.Handle != nil && handleOf(frame.Handle) != w.handle {
		return nil, w.invalid("a write starts with a header, and a stream has one handle")
	}
	cost := frame.Header.Length + writeCost
	budget := w.server.writes
	if rpc.IsForwarded(w.ctx) {
		budget = w.server.forwarded
	}
	if err := budget.Admit(w.ctx, failure.Segment(w.handle.Name), cost); err != nil {
		return nil, err
	}
	write := &incomingWrite{
		header: frame.Header, answered: make(chan struct{}), release: sync.OnceFunc(func() { budget.Release(cost) }),
	}
	defer func() {
		if err != nil {
			write.release()
		}
	}()
	for missing := write.header.Length; ; {
		if missing -= int64(len(frame.Data)); missing < 0 {
			return nil, w.invalid("a write has more data than its header says")
		}
		if write.add(frame); missing == 0 {
			return write, nil
		}
		stop := failover.WatchForStall(w.cancel, failure.Segment(w.handle.Name), true)
		frame, err = receiveFrame(w.stream)
		stop()
		if errors.Is(err, io.EOF) || err == nil && (frame.Header != nil || len(frame.Data) == 0) {
			return nil, w.invalid("a write has less data than its header says")
		} else if err != nil {
			return nil, err
		}
	}
}

func (w *incomingWrite) add(frame writeFrame) {
	if last := len(w.data) - 1; last >= 0 && len(w.data[last]) < smallFrame {
		w.data[last] = append(w.data[last], frame.Data...)
	} else if len(frame.Data) > 0 {
		w.data, w.borrowed = append(w.data, frame.Data), append(w.borrowed, frame.borrowed)
	}
}

// next waits for the oldest write's outcome. It returns nil, nil at the stream's clean end.
func (w *writeStream) next() (*incomingWrite, error) {
	select {
	case write, ok := <-w.submitted:
		if !ok {
			return nil, w.receiveErr
		}
		select {
		case <-write.answered:
			return write, nil
		case <-w.ctx.Done():
			go write.discard()
		}
	case <-w.ctx.Done():
	}
	return nil, context.Cause(w.ctx)
}

func (w *writeStream) answer() error {
	for {
		write, err := w.next()
		if write == nil {
			return err
		}
		if elsewhere, ok := errors.AsType[*storageledger.HeldElsewhereError](write.err); ok {
			return w.forward(elsewhere.Address, write)
		}
		if write.err != nil {
			return write.err
		}
		if err := w.stream.Send(&storagev1.WriteResponse{Offset: write.offset}); err != nil {
			return err
		}
	}
}
