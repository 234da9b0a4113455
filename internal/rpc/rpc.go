// Package rpc holds the gRPC settings that Daybook's clients and servers share.
package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	grpcmetadata "google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

const (
	// FrameBytes is where senders stop filling a message.
	FrameBytes = 1 << 20
	// BurstBytes is where a bookie stops waiting for the frames that a sender has announced.
	BurstBytes = 8 * FrameBytes
	// FrameItems bounds the adds and LAC updates of one frame, and so the reply to it.
	FrameItems = 4096
	// maxMessageBytes fits a nearly full frame and one more entry of the largest size.
	maxMessageBytes  = 6 << 20
	streamWindow     = 2 << 20
	connectionWindow = 16 << 20
	socketBuffer     = 256 << 10
	maxStreams       = 4096
	maxHeaderBytes   = 64 << 10
	handshakeTimeout = 10 * time.Second
	maxIdleTime      = 5 * time.Minute
	// A frozen peer is noticed within keepaliveTime + keepaliveTimeout.
	keepaliveTime    = 10 * time.Second
	keepaliveTimeout = 5 * time.Second

	clusterHeader = "daybook-cluster"
	bookieHeader  = "daybook-bookie"
	// forwardedHeader keeps two gateways from passing a stream back and forth.
	forwardedHeader = "daybook-forwarded"
)

// Forwarding marks the calls under ctx as passed on by a gateway.
func Forwarding(ctx context.Context) context.Context {
	return grpcmetadata.AppendToOutgoingContext(ctx, forwardedHeader, "1")
}

// IsForwarded is the server's side of Forwarding.
func IsForwarded(ctx context.Context) bool {
	return len(grpcmetadata.ValueFromIncomingContext(ctx, forwardedHeader)) > 0
}

// ForBookie makes the calls under ctx fail on any other bookie that has its address by now.
func ForBookie(ctx context.Context, id string) context.Context {
	return grpcmetadata.AppendToOutgoingContext(ctx, bookieHeader, id)
}

// CheckBookie is the server's side of ForBookie. Its status has the caller look the address up again.
func CheckBookie(ctx context.Context, id string) error {
	return checkHeader(ctx, bookieHeader, "is bookie", id)
}

func checkHeader(ctx context.Context, header, relation, own string) error {
	for _, wanted := range grpcmetadata.ValueFromIncomingContext(ctx, header) {
		if wanted != own {
			return status.Errorf(codes.Unavailable, "this server %s %s, not %q", relation, own, wanted)
		}
	}
	return nil
}

// NewServer returns a server that refuses calls meant for another cluster:
// addresses get reused, and another cluster's ledger 7 has valid checksums too.
// Then admit judges each call, before any message of it is read. A server that
// does not know its cluster yet gives an empty id, and admit must then let no call reach any data.
func NewServer(clusterID string, admit func(ctx context.Context, method string) error, options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append([]grpc.ServerOption{
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			if err := checkHeader(ctx, clusterHeader, "belongs to cluster", clusterID); err != nil && clusterID != "" {
				return ctx, err
			}
			return ctx, admit(ctx, info.FullMethodName)
		}),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ForceServerCodecV2(codec{}),
		experimental.BufferPool(buffers.Shared),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.WriteBufferSize(socketBuffer),
		grpc.ReadBufferSize(socketBuffer),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveTime / 2, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 3 * keepaliveTime, Timeout: 3 * keepaliveTimeout, MaxConnectionIdle: maxIdleTime}),
		grpc.WaitForHandlers(true),
	}, options...)...)
}
