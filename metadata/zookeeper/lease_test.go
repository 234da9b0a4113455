package zookeeper

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The follower tells the leader of the client's requests at each ping, and may freeze after any answer.
func TestALeaseCountsOnlyRequestsThatTheLeaderHasHeardOf(t *testing.T) {
	const timeout = 4 * time.Second
	random := rand.New(rand.NewPCG(1, 0))
	upTo := func(d time.Duration) time.Duration { return time.Duration(1 + random.Int64N(int64(d))) }
	for range 1000 {
		var l lease
		now, pingInterval := time.Unix(1e9, 0), upTo(timeout/8)+timeout/8
		l.grant(now, timeout)
		nextPing, renewedAtLeader, isUnreported := now.Add(upTo(pingInterval)), now, false
		pass := func(d time.Duration) {
			for now = now.Add(d); nextPing.Before(now); nextPing = nextPing.Add(pingInterval) {
				if isUnreported {
					renewedAtLeader, isUnreported = nextPing, false
				}
			}
		}
		for range 20 {
			pass(l.pause())
			sent := now
			pass(upTo(timeout / 40))
			isUnreported = true
			pass(upTo(timeout / 40))
			require.Less(t, now.Sub(l.heard), timeout*2/3, "a healthy session is far from its end")
			l.answered(sent, now)
			require.False(t, l.heard.After(renewedAtLeader))
		}
	}
}
