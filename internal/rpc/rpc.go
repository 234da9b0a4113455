// Package rpc is Daybook's use of gRPC, which all its clients and servers share: limits and headers
// (this file), how a server is set up (server.go) and bounds its memory (meter.go, meteredconn.go), pooled connections (pool.go), the dedicated connections of bulk
// data (dedicated.go, packetconn.go), noticing a frozen server (monitor.go), and a codec that avoids copying entries (codec.go).
//
// The packages below it add typed errors (failure), moving a client's calls to another gateway (failover),
// what clients and gateways agree on (wire), pooled memory (buffers), and calls within one process (local).
package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	grpcmetadata "google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	// FrameBytes is the size at which senders stop filling a frame, which is one message of a stream.
	FrameBytes = 1 << 20
	// BurstBytes bounds a burst. A sender can say that another frame follows at once,
	// and a bookie then stores them together, up to this size.
	BurstBytes = 8 * FrameBytes
	// FrameItems bounds the adds and LAC updates of one frame, which also bounds the size of its reply.
	FrameItems = 4096
	// maxMessageBytes fits a nearly full frame and one more entry of the largest size.
	maxMessageBytes  = 6 << 20
	streamWindow     = 2 << 20
	connectionWindow = 16 << 20
	socketBuffer     = 256 << 10
	// maxStreams bounds the calls in progress on one connection. Further calls wait in the client, short ones
	// too. So it is above a gateway's own limits of followers and of logs, past which a call is refused.
	maxStreams = 1 << 16
	// streamWorkers is how many goroutines are kept for calls, which saves growing a new stack for each. While all are
	// busy, a call gets a goroutine of its own.
	streamWorkers    = 128
	maxHeaderBytes   = 64 << 10
	handshakeTimeout = 10 * time.Second
	maxIdleTime      = 5 * time.Minute
	// A client notices a frozen server within keepaliveTime + keepaliveTimeout. A server gives its clients three
	// times as long.
	keepaliveTime    = 10 * time.Second
	keepaliveTimeout = 5 * time.Second

	clusterHeader = "daybook-cluster"
	bookieHeader  = "daybook-bookie"
	// forwardedHeader keeps two gateways from passing a stream back and forth.
	forwardedHeader = "daybook-forwarded"
	logsHeader      = "daybook-logs"
)

// ForLogs returns a context whose streams say that they carry the adds of logs, so that neither end gives way with them.
func ForLogs(ctx context.Context) context.Context {
	return grpcmetadata.AppendToOutgoingContext(ctx, logsHeader, "1")
}

// Forwarding returns a context whose calls say that a gateway has passed them on.
func Forwarding(ctx context.Context) context.Context {
	return grpcmetadata.AppendToOutgoingContext(ctx, forwardedHeader, "1")
}

// IsForwarded reports whether an incoming call was made with a context from Forwarding.
func IsForwarded(ctx context.Context) bool {
	return len(grpcmetadata.ValueFromIncomingContext(ctx, forwardedHeader)) > 0
}

// ForBookie returns a context whose calls name the bookie that they are meant for.
// Another bookie that has taken over its address then refuses them.
func ForBookie(ctx context.Context, id string) context.Context {
	return grpcmetadata.AppendToOutgoingContext(ctx, bookieHeader, id)
}

// CheckBookie refuses an incoming call that ForBookie has addressed to a bookie other than id.
// The status is Unavailable, which makes the caller look the address up again.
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
