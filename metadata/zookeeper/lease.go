package zookeeper

import (
	"cmp"
	"math"
	"sync"
	"time"
)

// lease is how long a session is sure to live: most of a timeout from the sending of a request of which
// ZooKeeper's leader has heard. Hearing from the server proves nothing, as it may not be hearing us.
// The lease does not run before the first handshake.
//
// An answer from a follower does not prove that the leader has heard. The follower tells it only in its reply to
// the next ping, which a frozen one never sends. The leader pings every half tick, and no timeout is below two ticks.
// So a request counts once a transaction that was sent a quarter of a timeout after its answer is answered too.
type lease struct {
	mu      sync.Mutex
	timeout time.Duration
	heard   time.Time
	// unreported has the answered requests that do not count yet, oldest first.
	unreported []exchange
}

type exchange struct{ sent, answered time.Time }

// grant is for a handshake, which a follower answers only after it has asked the leader.
func (l *lease) grant(sent time.Time, timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timeout, l.heard, l.unreported = timeout, sent, nil
}

// answered is for a transaction.
func (l *lease) answered(sent, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// It was sent over an earlier connection, or at least before this one's handshake.
	if sent.Before(l.heard) {
		return
	}
	for len(l.unreported) > 0 && sent.Sub(l.unreported[0].answered) >= l.timeout/4 {
		l.heard, l.unreported = l.unreported[0].sent, l.unreported[1:]
	}
	l.unreported = append(l.unreported, exchange{sent, now})
}

// pause is the time between renewals.
func (l *lease) pause() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.timeout/8, 100*time.Millisecond)
}

func (l *lease) remaining() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.heard.IsZero() {
		return math.MaxInt64
	}
	return time.Until(l.heard.Add(l.timeout * 19 / 20))
}
