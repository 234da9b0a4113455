// Package local lets a server's gateway and repair call a bookie in the same process, without encoding
// entries or copying them through a socket. Callers get the same client interface as for a remote bookie.
package local

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
)

var errStopped = status.Error(codes.Unavailable, "it has stopped")

type name struct{ cluster, bookie string }

// servers maps a name to the *Server of each bookie that runs in this process.
var servers sync.Map

// Server serves a bookie to local callers. The bookie registers on it as it does on a grpc.Server.
type Server struct {
	name    name
	service bookiev1.BookieServiceServer
	// mu is held to cancel ctx and to start a handler, so that none starts after Stop has begun to wait.
	mu       sync.Mutex
	ctx      context.Context
	cancel   context.CancelFunc
	handlers sync.WaitGroup
}

// NewServer returns a server that serves once a bookie is registered.
func NewServer(clusterID, bookieID string) *Server {
	s := &Server{name: name{clusterID, bookieID}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// RegisterService implements grpc.ServiceRegistrar for the bookie's service.
func (s *Server) RegisterService(_ *grpc.ServiceDesc, service any) {
	if bookie, ok := service.(bookiev1.BookieServiceServer); ok {
		s.service = bookie
		servers.Store(s.name, s)
	}
}

// Stop ends all calls and waits for their handlers.
func (s *Server) Stop() {
	servers.CompareAndDelete(s.name, s)
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.handlers.Wait()
}

// handle runs a handler in a goroutine of its own, so that the caller can give up if the disk hangs.
// The context that it returns ends when the call does. Its cause is the call's error, or io.EOF for success.
func (s *Server) handle(caller context.Context, handler func(context.Context) error) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	call, end := context.WithCancelCause(context.Background())
	if s.ctx.Err() != nil {
		end(errStopped)
		return call
	}
	unwatchServer := context.AfterFunc(s.ctx, func() { end(errStopped) })
	unwatchCaller := context.AfterFunc(caller, func() { end(status.FromContextError(caller.Err()).Err()) })
	s.handlers.Go(func() {
		defer unwatchServer()
		defer unwatchCaller()
		end(cmp.Or(handler(call), io.EOF))
	})
	return call
}

// Reaches reports whether a bookie runs in this process.
func Reaches(clusterID, bookieID string) bool {
	_, found := servers.Load(name{clusterID, bookieID})
	return found
}

// To returns a client for a bookie. If that runs in this process, adds, reads and fence checks are local calls. All else goes through remote.
func To(clusterID, bookieID string, remote bookiev1.BookieServiceClient) bookiev1.BookieServiceClient {
	if server, found := servers.Load(name{clusterID, bookieID}); found {
		return client{remote, server.(*Server)}
	}
	return remote
}

type client struct {
	bookiev1.BookieServiceClient
	server *Server
}

// unary makes a call with one reply.
func unary[Request, Response any](ctx context.Context, s *Server, method func(context.Context, Request) (*Response, error), request Request) (*Response, error) {
	var response *Response
	call := s.handle(ctx, func(ctx context.Context) (err error) {
		response, err = method(ctx, request)
		return err
	})
	<-call.Done()
	if !errors.Is(context.Cause(call), io.EOF) {
		return nil, context.Cause(call)
	}
	return response, nil
}

func (c client) CheckFences(ctx context.Context, request *bookiev1.CheckFencesRequest, _ ...grpc.CallOption) (*bookiev1.CheckFencesResponse, error) {
	return unary(ctx, c.server, c.server.service.CheckFences, request)
}

func (c client) Read(ctx context.Context, request *bookiev1.ReadRequest, options ...grpc.CallOption) (*bookiev1.ReadResponse, error) {
	response, err := unary(ctx, c.server, c.server.service.Read, request)
	if err != nil {
		return nil, err
	}
	for _, option := range options {
		if borrow, ok := option.(rpc.Borrow); ok {
			borrow.Take(response.Entries)
		}
	}
	return response, nil
}

func (c client) Add(ctx context.Context, _ ...grpc.CallOption) (bookiev1.BookieService_AddClient, error) {
	p := pipes{requests: make(chan *bookiev1.AddRequest), responses: make(chan *bookiev1.AddResponse)}
	call := c.server.handle(ctx, func(ctx context.Context) error { return c.server.service.Add(bookieEnd{pipes: p, call: ctx}) })
	return writerEnd{pipes: p, call: call}, nil
}
