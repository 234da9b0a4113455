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

	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// Interceptors returns what checks the caller's rights on the names in each
// request. The server must also call Admit at the start of each call.
func (g *Guard) Interceptors() []rpc.Interceptor {
	if g.identities == nil {
		return nil
	}
	return []rpc.Interceptor{{Unary: g.interceptCall, Stream: g.interceptStream}}
}

// Admit checks, from a call's headers alone, that the caller has the right that method needs, on some name at
// least. It runs before any message is read, so the server never buffers an unknown caller's messages.
func (g *Guard) Admit(ctx context.Context, method string) error {
	if g.identities == nil {
		return nil
	}
	return g.checkCall(callerOf(ctx), requirement{right: rightFor(method)})
}

// checkCall is Guard.check with its error turned into a gRPC status.
func (g *Guard) checkCall(c caller, need requirement) error {
	_, err := g.check(c, need.right, need.names...)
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

// bearer returns the token in an Authorization header. For any scheme but Bearer it returns "", which matches
// no identity.
func bearer(header string) string {
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func (g *Guard) interceptCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := g.checkCall(callerOf(ctx), requirementOf(rightFor(info.FullMethod), request)); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func (g *Guard) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return handle(service, &guardedStream{ServerStream: stream, guard: g, caller: callerOf(stream.Context()), info: info})
}

// guardedStream checks the caller's rights again at each message of a stream, so that a revocation ends the
// stream.
type guardedStream struct {
	grpc.ServerStream
	guard  *Guard
	caller caller
	info   *grpc.StreamServerInfo
	// need is worked out from the first message received, which names the stream's segment or log. It is nil
	// until then.
	need *requirement
}

func (s *guardedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	if s.need == nil {
		s.need = new(requirementOf(rightFor(s.info.FullMethod), message))
	}
	return s.guard.checkCall(s.caller, *s.need)
}

// SendMsg checks the caller's rights only on a stream on which the client sends a single request, such as a
// read. Other streams are checked in RecvMsg alone, so that a write that was accepted always gets its
// acknowledgement.
func (s *guardedStream) SendMsg(message any) error {
	if !s.info.IsClientStream {
		if err := s.guard.checkCall(s.caller, *s.need); err != nil {
			return err
		}
	}
	return s.ServerStream.SendMsg(message)
}
