package failover

import (
	"context"
	"time"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// knownRoutes is how many segments' holders a Set remembers.
	knownRoutes = 32768
	// avoidTime is how long no call is routed to a gateway that has failed one. A client may be unable to reach it at
	// all, and the gateway in use can pass calls on.
	avoidTime = time.Minute
)

// routes remembers which gateway holds a segment's tail, so that writes need not be forwarded to it, nor reads ask it.
type routes struct {
	// holders is keyed by incarnation, and failedAt by address.
	holders  *lru.Cache[uint64, string]
	failedAt *lru.Cache[string, time.Time]
}

func newRoutes() *routes {
	holders, _ := lru.New[uint64, string](knownRoutes) // fails only for a size below 1
	failedAt, _ := lru.New[string, time.Time](knownRoutes)
	return &routes{holders: holders, failedAt: failedAt}
}

func (r *routes) isAvoided(address string) bool {
	at, failed := r.failedAt.Get(address)
	return failed && time.Since(at) < avoidTime
}

// Route sends the later calls of DoAtHolder for a segment to holder. It reports false if that is avoided for now.
func (s *Set) Route(incarnation uint64, holder string) bool {
	if s.routes.isAvoided(holder) {
		return false
	}
	s.routes.holders.Add(incarnation, holder)
	return true
}

// DoAtHolder is like Do, but first tries the gateway that Route has named for a segment, if there is one.
func (s *Set) DoAtHolder(ctx context.Context, incarnation uint64, attempt Attempt) error {
	if holder, routed := s.routes.holders.Get(incarnation); routed && !s.routes.isAvoided(holder) {
		_, err := s.try(ctx, holder, false, attempt)
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if !IsGatewayFailure(err) {
			return err
		}
		s.routes.holders.Remove(incarnation)
		// A gateway that refuses one call in its own words is reachable, and may serve other segments well.
		if _, answered := failure.FromStatus(err); !answered {
			s.routes.failedAt.Add(holder, time.Now())
		}
	}
	return s.Do(ctx, attempt)
}
