package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// name is that of the segment or log for which the clients compete.
const name = "s"

// user is the operations of a client that differ between segments and logs. Its methods block.
type user interface {
	open(g *gateway) error
	// flush sends what is pending, and waits for the answers if it is patient.
	flush(g *gateway, patient bool) error
	// start asks where the data starts, which also brings the gateway's cache up to date.
	start(g *gateway) (int64, error)
	// read reads from a position to the end.
	read(g *gateway, from int64) ([]byte, error)
	truncate(g *gateway, position int64) error
	remove(g *gateway) error
	// extra is a further step of this tier's own, such as a seal or a concat.
	extra(g *gateway) error
}

type userMaker func(*client) (_ user, maxUnits int)

// tier is the clients and gateways of one run with a segment or a log.
type tier struct {
	*bridge
	stream   *stream
	gateways []*gateway
	ctx      context.Context
	running  int
	// deletes is set in a run that deletes the segment or log. Clients must not create it again in such a
	// run.
	deletes bool
	// lineage is nil in a run whose metadata never goes back in time.
	lineage *lineage
}

// client is a goroutine that uses the segment or log.
type client struct {
	user
	tier    *tier
	name    string
	ctx     context.Context
	random  *rand.Rand
	epoch   fencing.Epoch
	pending []*write
	last    *write
}

func (t *tier) start(role string, script func(*client)) {
	t.running++
	c := &client{tier: t, name: role, ctx: context.WithValue(t.ctx, actorKey{}, role), random: rand.New(rand.NewPCG(t.random.Uint64(), 0))}
	go func() {
		defer t.post(role, func() { t.running-- })
		script(c)
	}()
	synctest.Wait()
}

// pause runs do on the world's goroutine, and returns after a random simulated time of up to d.
func (c *client) pause(d time.Duration, do func(*stream)) {
	t, over := c.tier, make(chan struct{})
	t.post(c.name, func() {
		do(t.stream)
		t.after(t.upTo(d), func() { close(over); synctest.Wait() })
	})
	select {
	case <-over:
	case <-t.ctx.Done():
		runtime.Goexit()
	}
}

// note runs do on the world's goroutine, which alone may touch the checkers.
func (c *client) note(do func(*stream)) { c.pause(0, do) }

func (c *client) opened(epoch fencing.Epoch, exclusive bool) {
	c.epoch, c.pending, c.last = epoch, nil, nil
	c.note(func(s *stream) {
		s.opened(epoch, exclusive)
		c.tier.confirmed(fmt.Sprint("epoch ", epoch), func(h *head) bool { return h == nil || h.epoch.Compare(epoch) >= 0 })
	})
}

func (c *client) write(g *gateway, units int, patient bool) error {
	c.note(func(s *stream) {
		for range 1 + c.random.IntN(3) {
			c.last = s.newWrite(c.epoch, 1+c.random.IntN(units), c.last)
			c.pending = append(c.pending, c.last)
		}
	})
	return c.flush(g, patient)
}

func (c *client) check(g *gateway) error {
	var floor, start int64
	var rollbacks int
	var byCache bool
	c.note(func(s *stream) {
		floor, start, rollbacks = s.length, s.truncated, s.rollbacks
		byCache = !s.calm() && s.chance(0.7)
	})
	var data []byte
	var err error
	if !byCache {
		start, err = c.start(g)
	}
	if err == nil {
		data, err = c.read(g, start)
	}
	if byCache && errors.Is(err, failure.ErrOutOfRange) {
		c.note(func(s *stream) {
			s.require(false, "position %d is out of range after %d units were promised", start, floor)
		})
	}
	if err == nil {
		c.note(func(s *stream) {
			if l := c.tier.lineage; l == nil || s.rollbacks == rollbacks && l.headsAreAcknowledged() {
				s.saw(c.epoch, floor, start, data)
			} else {
				s.glimpsed(floor, start, data)
			}
		})
	}
	return err
}

func (c *client) step(g *gateway, units int) error {
	switch choice := c.random.IntN(100); {
	case choice < 8 || c.epoch == fencing.Epoch{}:
		return c.open(g)
	case choice < 65:
		return c.write(g, units, choice > 22)
	case choice < 74:
		return c.check(g)
	case choice < 82:
		// Another gateway is more likely to have an old head in its cache, or an old tail of its own.
		c.note(func(s *stream) { g = oneOf(s.random, c.tier.gateways...) })
		return c.check(g)
	case choice < 86:
		var position int64
		c.note(func(s *stream) {
			position = c.random.Int64N(s.length + 1)
			s.truncated = max(s.truncated, position)
			s.reach("a truncation")
		})
		err := c.truncate(g, position)
		if err == nil {
			c.tier.post(c.name, func() {
				c.tier.confirmed(fmt.Sprint("a truncation to ", position), func(h *head) bool { return h == nil || h.start >= position })
			})
		}
		return err
	}
	return c.extra(g)
}

// work takes random steps until the faults end. It changes its gateway after a failure, and now and then at
// random.
func (c *client) work(units int) {
	var g *gateway
	var err error
	for calm := false; !calm; {
		c.pause(10*time.Millisecond, func(s *stream) {
			s.log("%s got: %v", c.name, err)
			s.require(!errors.Is(err, failure.ErrCorrupt) || s.wipes >= s.quorum.Ack, "%s got: %v", c.name, err)
			if calm = s.calm(); g == nil || err != nil || s.chance(0.1) {
				g = oneOf(s.random, c.tier.gateways...)
			}
		})
		if err = c.step(g, units); errors.Is(err, failure.ErrNotOwner) {
			c.epoch = fencing.Epoch{}
		}
	}
}

// tidy merges and collects once. Its collector gives up a new ledger at once if it is not linked yet, so that
// collection races with linking.
func (c *client) tidy(g *gateway) error {
	collector := intents.Collector{Metadata: g.metadata, Ledgers: g, Pages: chain.NewPages(g.metadata, nil), ClusterID: clusterID}
	return errors.Join(g.segments.Merge(c.ctx), collector.Collect(c.ctx))
}

func (c *client) janitor() {
	for calm := false; !calm; {
		var g *gateway
		c.pause(150*time.Millisecond, func(s *stream) { g, calm = oneOf(s.random, c.tier.gateways...), s.calm() })
		_ = c.tidy(g)
	}
}

// delete deletes the segment or log. That must work however many disks are lost.
func (c *client) delete(g *gateway) error {
	err := c.remove(g)
	if errors.Is(err, failure.ErrNotFound) {
		return nil
	} else if err == nil {
		c.note(func(s *stream) {
			s.reach("a deletion")
			s.deleted = true
			c.tier.confirmed("the deletion", func(h *head) bool { return h == nil })
		})
	}
	return err
}

// succeed takes the steps of a new owner, all of which must work once the faults have ended.
func (c *client) succeed(g *gateway) error {
	steps := []func(*gateway) error{c.open, func(g *gateway) error { return c.write(g, 1, true) }, c.check, c.tidy, c.tidy, c.check}
	if c.tier.deletes {
		steps = []func(*gateway) error{c.delete, c.tidy, c.tidy}
	}
	for i, step := range steps {
		err := step(g)
		if c.note(func(*stream) {}); err != nil {
			return fmt.Errorf("step %d after the faults fails: %w", i, err)
		}
	}
	return nil
}

// finish runs the world until every client has ended.
func (t *tier) finish() {
	for idle := 0; t.violation == ""; idle++ {
		t.serve()
		if t.run(); t.running == 0 {
			return
		}
		t.require(idle < 20, "a client waits for ever")
		stepClock()
	}
}

// audit requires each ledger to be in exactly one chain.
func (t *tier) audit() {
	linked, stored := []uint64{}, []uint64{}
	var walk func(links []*chain.Link, tail *recordsv1.Tail)
	walk = func(links []*chain.Link, tail *recordsv1.Tail) {
		if tail != nil {
			linked = append(linked, tail.LedgerId)
		}
		for _, link := range links {
			if page := (&recordsv1.ChainPage{}); link.GetPage() == nil {
				linked = append(linked, link.GetExtent().LedgerId)
			} else if cluster.Decode(t.store.at(cluster.ChainPages.Path(link.GetPage().PageId), math.MaxInt).Data, page) == nil {
				walk(page.Links, nil)
			}
		}
	}
	for path := range t.store.nodes {
		data, segment, log := t.store.at(path, math.MaxInt).Data, &recordsv1.SegmentHead{}, &recordsv1.LogHead{}
		if strings.HasPrefix(path, string(cluster.Segments)+"/") && cluster.Decode(data, segment) == nil {
			walk(segment.Chain, segment.Tail)
		} else if strings.HasPrefix(path, string(cluster.Logs)+"/") && cluster.Decode(data, log) == nil {
			walk(log.Chain, log.Tail)
		}
	}
	for id, h := range t.ledgers {
		if h.record != nil && !h.deleted {
			stored = append(stored, id)
		}
	}
	slices.Sort(linked)
	slices.Sort(stored)
	t.require(slices.Equal(linked, stored), "the chains have ledgers %v, and there are %v", linked, stored)
}

// tierScenario has owners compete through gateways that crash and are replaced.
func tierScenario(newUser userMaker) scenario {
	return inBubble(func(t *tier) { t.compete(newUser) })
}

// inBubble makes a scenario that calls play in a synctest bubble, and ends its clients and gateways
// afterwards.
func inBubble(play func(*tier)) scenario {
	return func(test *testing.T, w *world) {
		synctest.Test(test, func(*testing.T) {
			ctx, stop := context.WithCancel(context.Background())
			t := &tier{bridge: &bridge{world: w}, ctx: ctx, stream: &stream{world: w, placed: map[int64]*write{}, owners: map[fencing.Epoch]int64{}}}
			defer func() {
				stop()
				for _, g := range t.gateways {
					g.crash()
				}
			}()
			w.afterEvent, w.lastID = t.serve, 1<<20 // clear of the ids that gateways hand out
			play(t)
		})
	}
}

func (t *tier) compete(newUser userMaker) {
	for range 2 + t.random.IntN(2) {
		t.gateways = append(t.gateways, t.newGateway())
	}
	counter := cluster.Encode(&recordsv1.IdCounter{FormatVersion: cluster.Format1, Next: 1})
	_ = t.apply([]metadata.Op{metadata.Create("/ids", counter), metadata.Create(cluster.PermitPath(clusterID), nil)}) // the store is empty

	length, maxWipes := t.milliseconds(100, 300, 800), t.quorum.Ack-1
	if t.chance(0.25) {
		t.scheduleDeletion(newUser, length)
		maxWipes = 9
	}
	t.storm(length, maxWipes, func(p *process) {
		i := slices.IndexFunc(t.gateways, func(g *gateway) bool { return g.process == p })
		t.gateways[i].crash()
		t.gateways[i] = t.newGateway()
	})
	t.startClients(newUser)
	t.finish()

	fresh := t.newGateway()
	t.gateways = append(t.gateways, fresh)
	err := t.runSuccessor(newUser, fresh)
	t.require(err == nil, "%v", err)
	t.stream.checkOrder()
	t.audit()
}

// scheduleDeletion creates the segment or log, and starts a client that deletes it at a random time within
// length.
func (t *tier) scheduleDeletion(newUser userMaker, length time.Duration) {
	t.start("founder", func(c *client) {
		c.user, _ = newUser(c)
		_ = c.open(t.gateways[0]) // nothing fails yet
	})
	t.finish()
	t.deletes = true
	t.start("deleter", func(c *client) {
		c.user, _ = newUser(c)
		var g *gateway
		c.pause(length, func(*stream) {})
		c.note(func(s *stream) { g = oneOf(s.random, t.gateways...) })
		_ = c.delete(g)
	})
}

func (t *tier) startClients(newUser userMaker) {
	for i := range 1 + t.random.IntN(3) {
		t.start(fmt.Sprint("client", i), func(c *client) {
			var units int
			c.user, units = newUser(c)
			c.work(units)
		})
	}
	t.start("janitor", (*client).janitor)
}

func (t *tier) runSuccessor(newUser userMaker, g *gateway) error {
	var outcome error
	t.start("successor", func(c *client) {
		c.user, _ = newUser(c)
		err := c.succeed(g)
		t.post(c.name, func() { outcome = err })
	})
	t.finish()
	return outcome
}
