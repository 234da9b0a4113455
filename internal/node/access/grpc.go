package access

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	grpcmetadata "google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// ServerOptions encrypt a server and check the names in its calls. It must use Admit too.
func (g *Guard) ServerOptions() (options []grpc.ServerOption) {
	if config := g.ServerTLS("h2"); config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	if g.identities != nil {
		options = append(options, grpc.ChainUnaryInterceptor(g.interceptCall), grpc.ChainStreamInterceptor(g.interceptStream))
	}
	return options
}

// Admit judges a call by its headers, so that a stranger's messages are never buffered.
func (g *Guard) Admit(ctx context.Context, method string) error {
	if g.identities == nil {
		return nil
	}
	return g.checkCall(callerOf(ctx), need{right: rightFor(method)})
}

func (g *Guard) checkCall(c caller, n need) error {
	_, err := g.check(c, n.right, n.names...)
	return failure.Status(err)
}

func callerOf(ctx context.Context) caller {
	var address string
	var state *tls.ConnectionState
	if remote, ok := peer.FromContext(ctx); ok {
		address = fmt.Sprint(remote.Addr)
		if info, ok := remote.AuthInfo.(credentials.TLSInfo); ok {
			state = &info.State
		}
	}
	header := strings.Join(grpcmetadata.ValueFromIncomingContext(ctx, "authorization"), ",")
	return newCaller(address, state, bearer(header), header != "")
}

// bearer is empty, which is no one's token, for a header of another scheme.
func bearer(header string) string {
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func (g *Guard) interceptCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := g.checkCall(callerOf(ctx), needOf(rightFor(info.FullMethod), request)); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func (g *Guard) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return handle(service, &guardedStream{ServerStream: stream, guard: g, caller: callerOf(stream.Context()), info: info})
}

// guardedStream holds every message to what the first one needed, which names the stream's subject.
type guardedStream struct {
	grpc.ServerStream
	guard  *Guard
	caller caller
	info   *grpc.StreamServerInfo
	need   *need
}

func (s *guardedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	if s.need == nil {
		s.need = new(needOf(rightFor(s.info.FullMethod), message))
	}
	return s.guard.checkCall(s.caller, *s.need)
}

// SendMsg never holds back the answer to a write that was taken.
func (s *guardedStream) SendMsg(message any) error {
	if !s.info.IsClientStream {
		if err := s.guard.checkCall(s.caller, *s.need); err != nil {
			return err
		}
	}
	return s.ServerStream.SendMsg(message)
}
