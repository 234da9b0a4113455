package zookeeper

import (
	"cmp"
	"math"
	"sync"
	"time"
)

// lease computes how long a session is certain to stay alive. ZooKeeper's leader expires a session one timeout
// after it last heard from the client. So the lease lasts for 95% of a timeout from the sending of the latest
// request that the leader is known to have heard of. Merely receiving from a server proves nothing, because
// that server may not be receiving from the client.
//
// An answer from a ZooKeeper follower is no proof either. A follower reports its clients' activity only in its
// reply to the leader's next ping, and a follower that freezes never sends that reply. The leader pings every
// half tick, and a timeout is at least two ticks, so a ping comes within a quarter of a timeout. So a request
// counts as heard only when a later transaction has been answered. That transaction must have been sent at
// least a quarter of a timeout after the request's answer.
type lease struct {
	mu sync.Mutex
	// timeout is the negotiated session timeout.
	timeout time.Duration
	// heard is when the latest request that counts was sent. It is zero before the first handshake.
	heard time.Time
	// unreported has the answered requests that do not count yet, oldest first.
	unreported []exchange
}

// exchange is when one request was sent and when it was answered.
type exchange struct{ sent, answered time.Time }

// grant restarts the lease after a handshake that began at sent. A handshake counts at once, because a
// follower asks the leader before it answers one.
func (l *lease) grant(sent time.Time, timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timeout = timeout
	l.heard = sent
	l.unreported = nil
}

// answered notes that a transaction was answered, and extends the lease by the earlier requests that now
// count.
func (l *lease) answered(sent, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Ignore a transaction from before the latest handshake, since it may have used an earlier connection.
	if sent.Before(l.heard) {
		return
	}
	for len(l.unreported) > 0 && sent.Sub(l.unreported[0].answered) >= l.timeout/4 {
		l.heard = l.unreported[0].sent
		l.unreported = l.unreported[1:]
	}
	l.unreported = append(l.unreported, exchange{sent, now})
}

// pause is the time between renewals. They are frequent because a renewal counts only once a later one has been
// answered too. Until the first handshake the session timeout is not known, and a short pause is used.
func (l *lease) pause() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.timeout/8, 100*time.Millisecond)
}

// remaining is how long the lease still lasts. It is unlimited before the first handshake, when there is no
// session to lose.
func (l *lease) remaining() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.heard.IsZero() {
		return math.MaxInt64
	}
	return time.Until(l.heard.Add(l.timeout * 19 / 20))
}
