package chaos

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/test/harness"
)

var (
	leastFaults = flag.Int("faults", 1, "go on until there were this many faults, which are long if that takes several rounds")
	seed        = flag.Uint64("seed", 1, "decides the faults and the clients' choices, though not their timing")
)

func TestMain(m *testing.M) { harness.Main(m) }

// Each round meets every kind of fault, with new segments, new logs and a new topic. The segments and logs
// of every other round are deleted, and the rest are read once more at the end.
func TestProcessFaults(t *testing.T) {
	c, random, longest := startCluster(t), rand.New(rand.NewPCG(*seed, 0)), 2*time.Second
	if *leastFaults > len(faults) {
		longest = 14 * time.Second
	}
	var rereads []func()
	var rounds int
	var acknowledged int64
	for !t.Failed() && rounds*len(faults) < *leastFaults {
		c.olderData = c.leader().CopyData(t)
		rereads = append(rereads, c.leaveSparseTables(rounds))
		records := startTopic(t, c.brokers, fmt.Sprint("round-", rounds), 5)
		for _, w := range c.round(rounds, random, longest) {
			acknowledged += w.history.acknowledged.Load()
			content := c.verify(w)
			if sum := sha256.Sum256(content); rounds%2 == 0 {
				rereads = append(rereads, func() { require.Equal(t, sum, sha256.Sum256(c.readAll(w))) })
			} else {
				require.NoError(t, w.remove(t.Context()))
			}
		}
		records.finish()
		records.verify()
		acknowledged += records.acknowledged.Load()
		c.awaitRepair()
		rounds++
	}
	c.awaitRewrites()
	for _, reread := range rereads {
		reread()
	}
	t.Logf("%d faults in %d rounds; %d acknowledged writes were read back", rounds*len(faults), rounds, acknowledged)
}

// round injects every kind of fault while workers use new segments and logs. It returns one worker of each
// segment and log, with which to verify it.
func (c *cluster) round(number int, random *rand.Rand, longest time.Duration) (firsts []*worker) {
	stop := make(chan struct{})
	var running sync.WaitGroup
	ctx, abandon := context.WithCancel(c.t.Context())
	defer running.Wait()
	defer abandon()
	defer close(stop)
	for i, quorum := range []fencing.Quorum{{}, {}, {Ensemble: 5, Write: 3, Ack: 2}, {Ensemble: 3, Write: 2, Ack: 2}} {
		s := &subject{history: &history{began: time.Now()}, name: fmt.Sprint(number, "-", i), quorum: quorum, connect: connectSegment}
		if (i+number/2)%2 == 1 {
			s.connect = connectLog
		}
		for id := range 3 {
			first := random.IntN(len(c.addresses))
			w := &worker{
				tier: s.connect(c.t, s, slices.Concat(c.addresses[first:], c.addresses[:first])), history: s.history, id: id,
				random: rand.New(rand.NewPCG(random.Uint64(), 0)),
			}
			if id == 0 {
				require.NoError(c.t, w.takeOver(ctx))
				firsts = append(firsts, w)
			}
			running.Go(func() { w.run(ctx, stop) })
		}
	}
	for _, group := range groupFaults(random) {
		c.inflict(random, group, longest)
		for _, w := range firsts {
			before := w.history.acknowledged.Load()
			harness.Await(c.t, "writes go on", func() bool { return w.history.acknowledged.Load() > before })
		}
	}
	return firsts
}

func (c *cluster) readAll(w *worker) []byte {
	content, _, err := w.read(harness.Context(c.t), 0)
	require.NoError(c.t, err)
	return content
}

// verify checks a segment's or log's history against its content, and returns the content. It first takes
// over, so that no write of unknown outcome can be stored after the read.
func (c *cluster) verify(w *worker) []byte {
	require.NoError(c.t, w.takeOver(harness.Context(c.t)))
	content := c.readAll(w)
	w.history.locked(func() { assert.NoError(c.t, w.history.check(content, w.width)) })
	return content
}
