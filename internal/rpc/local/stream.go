package local

import (
	"context"
	"io"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// pipes are the two directions of an Add stream. They are unbuffered, so an answer
// that the bookie has sent has also been received, and is not lost when the call ends.
type pipes struct {
	requests  chan *bookiev1.AddRequest
	responses chan *bookiev1.AddResponse
}

// Each end implements only the methods that Daybook calls. The embedded interface is nil, and just completes the type.
type (
	writerEnd struct {
		bookiev1.BookieService_AddClient
		pipes
		call context.Context
	}
	bookieEnd struct {
		bookiev1.BookieService_AddServer
		pipes
		call context.Context
	}
)

// IsLocal reports whether an Add stream leads to a bookie in this process.
func IsLocal(stream bookiev1.BookieService_AddClient) bool {
	_, ok := stream.(writerEnd)
	return ok
}

func send[Message any](call context.Context, pipe chan<- Message, message Message) error {
	select {
	case pipe <- message:
		return nil
	case <-call.Done():
		return context.Cause(call)
	}
}

func receive[Message any](call context.Context, pipe <-chan *Message) (*Message, error) {
	select {
	case message, open := <-pipe:
		if !open {
			return nil, io.EOF
		}
		return message, nil
	case <-call.Done():
		return nil, context.Cause(call)
	}
}

func (w writerEnd) Send(request *bookiev1.AddRequest) error { return send(w.call, w.requests, request) }
func (w writerEnd) Recv() (*bookiev1.AddResponse, error)    { return receive(w.call, w.responses) }

func (w writerEnd) CloseSend() error {
	close(w.requests)
	return nil
}

func (b bookieEnd) Context() context.Context { return b.call }

func (b bookieEnd) Send(response *bookiev1.AddResponse) error {
	return send(b.call, b.responses, response)
}

func (b bookieEnd) RecvMsg(into any) (err error) {
	into.(*rpc.Borrowed).Message, err = receive(b.call, b.requests)
	return err
}
