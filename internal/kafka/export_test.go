package kafka

import (
	"context"
	"net"
)

// Versions is the answer to ApiVersions.
var Versions = versions

// StartWithoutListener returns a way to serve one connection, which reports whether it has given all memory
// back.
func StartWithoutListener(ctx context.Context, config Config, recycle func([]byte)) (serve func(net.Conn) bool, wait func(), _ error) {
	s, err := newServer(ctx, config)
	if err != nil {
		return nil, nil, err
	}
	s.recycle = func(body *[]byte) { recycle(*body) }
	s.start(ctx)
	return func(conn net.Conn) bool {
		s.serve(ctx, conn)
		for budget, size := range s.sizes() {
			if !(*budget).TryAcquire(size) {
				return false
			}
			(*budget).Release(size)
		}
		return true
	}, s.running.Wait, nil
}
