package failover

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// knownRoutes is how many segments' holders a Set remembers.
	knownRoutes = 32768
	// knownHolders bounds the gateways that it has pinged and remembers.
	knownHolders = 1024
	// repingTime is how long a holder that has not answered is left alone.
	repingTime = time.Minute
)

// routes remembers which gateway holds a segment's tail, so that writes need not be forwarded to it, nor reads ask it.
type routes struct {
	// holders is keyed by incarnation.
	holders *lru.Cache[uint64, string]

	mu sync.Mutex
	// reach has what is known of each holder, by address.
	reach *simplelru.LRU[string, reach]
}

// reach says whether a holder has answered a ping, and failed no call since. A client may be unable to reach it at all,
// as behind a firewall, and must not stall a write to find that out.
type reach struct {
	answers  bool
	pingedAt time.Time
}

func newRoutes() *routes {
	holders, _ := lru.New[uint64, string](knownRoutes) // fails only for a size below 1
	known, _ := simplelru.NewLRU[string, reach](knownHolders, nil)
	return &routes{holders: holders, reach: known}
}

func (r *routes) setAnswers(address string, answers bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reach.Add(address, reach{answers: answers, pingedAt: time.Now()})
}

// reaches reports whether a holder is known to answer. If it is not, a ping finds that out for later calls.
func (s *Set) reaches(address string) bool {
	r := s.routes
	r.mu.Lock()
	defer r.mu.Unlock()
	known, _ := r.reach.Get(address)
	if !known.answers && time.Since(known.pingedAt) > repingTime {
		r.reach.Add(address, reach{pingedAt: time.Now()})
		go func() { r.setAnswers(address, s.monitor.IsServing(context.Background(), address)) }()
	}
	return known.answers
}

// Route sends the later calls of DoAtHolder for a segment to holder. It reports whether the very next one would go there.
func (s *Set) Route(incarnation uint64, holder string) bool {
	s.routes.holders.Add(incarnation, holder)
	s.isLone.Store(false)
	return s.reaches(holder)
}

// DoAtHolder is like Do, but first tries the gateway that Route has named for a segment, if there is one.
func (s *Set) DoAtHolder(ctx context.Context, incarnation uint64, attempt Attempt) error {
	if holder, routed := s.routes.holders.Get(incarnation); routed && s.reaches(holder) {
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
			s.routes.setAnswers(holder, false)
		}
	}
	return s.Do(ctx, attempt)
}
