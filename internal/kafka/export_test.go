package kafka

import (
	"context"
	"net"
)

// Versions returns the response to ApiVersions.
var Versions = versions

// StartWithoutListener starts a broker that accepts no connections itself. serve handles one connection to
// its end, and reports whether every memory budget is then free again. recycle replaces the return of bodies
// to the pool.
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
