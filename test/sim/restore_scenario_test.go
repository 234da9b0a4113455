package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path"
	"slices"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

// restoreRun is a run in which the gateways keep a journal, and the metadata goes back in time.
type restoreRun struct {
	*tier
	stores map[*gateway]*journal.Store
	// deathRate is how often a gateway dies just after a commit, while the faults last.
	deathRate float64
	// rollbacksLeft bounds the rollbacks, so that work gets done between them.
	rollbacksLeft int
	// mendedRollbacks is how many rollbacks came before the latest restore.
	mendedRollbacks int
	restores        int
	// halted is set once a gateway has reported a halt, and starting once a restore has written the metadata.
	// Both are cleared when clients are served again.
	halted, starting bool
	// cutOff has a bit for each bookie that no call of the journal reaches now.
	cutOff uint
}

// restoreScenario is tierScenario with rollbacks and wipes of the metadata among its faults.
// Each of extraFaults also happens once, at a random time.
func restoreScenario(newUser userMaker, extraFaults ...func(*restoreRun)) scenario {
	return inBubble(func(t *tier) {
		t.lineage = &lineage{world: t.world, copies: map[string]uint{}}
		r := &restoreRun{tier: t, stores: map[*gateway]*journal.Store{}}
		defer func() {
			for g, store := range r.stores {
				g.crash()
				_ = store.Close()
			}
		}()
		r.found()
		r.endure(newUser, extraFaults)
		r.requireProgress(newUser)
	})
}

// endure runs the clients until the faults have ended.
func (r *restoreRun) endure(newUser userMaker, extraFaults []func(*restoreRun)) {
	length := r.milliseconds(300, 800, 1500)
	if r.chance(0.15) {
		r.scheduleDeletion(newUser, length)
	}
	r.deathRate, r.rollbacksLeft = oneOf(r.random, 0, 0.02, 0.1), r.random.IntN(5)
	r.storm(length, min(1, r.quorum.Ack-1), r.restart)
	for range r.random.IntN(3) {
		r.after(r.upTo(length), r.rollBack)
	}
	for range oneOf(r.random, 0, 1, 3) {
		r.after(r.upTo(length), r.undoLoneChanges)
	}
	for _, fault := range extraFaults {
		r.after(r.upTo(length), func() { fault(r) })
	}
	r.startClients(newUser)
	r.start("janitor of the journal", func(c *client) {
		for calm := false; !calm; {
			var g *gateway
			c.pause(length/2, func(*stream) {})
			c.note(func(s *stream) { g, calm = oneOf(s.random, r.gateways...), s.calm() })
			_ = r.keep(c, g)
		}
	})
	r.finish()
}

// requireProgress checks that a new client can work once the faults have ended. It allows for one more
// restore, because a rollback may be noticed only now.
func (r *restoreRun) requireProgress(newUser userMaker) {
	restores := r.restores
	attempt := func() error {
		fresh := r.connect()
		r.gateways = append(r.gateways, fresh)
		return r.runSuccessor(newUser, fresh)
	}
	err := attempt()
	if r.restores > restores {
		err = attempt()
	}
	r.require(err == nil, "%v", err)
	if r.rollbacks > r.mendedRollbacks {
		r.reach("a rollback that goes unnoticed")
	}
	r.stream.checkOrder()
	r.audit()
	if r.violation == "" {
		r.replay()
	}
}

// connect starts a gateway in the era that the store shows.
func (r *restoreRun) connect() *gateway {
	return r.newGatewayWith(func(g *gateway) metadata.Store {
		r.stores[g] = journal.NewStore(journal.Config{
			Metadata: connection{g, r}, ClusterID: clusterID, Era: r.clusterRecord().Era, Bookies: journalNetwork{g: g, run: r},
			ConcurrentCommits: math.MaxInt, // the lineage follows each transaction by its caller's context
		})
		g.records = &journalledRecords{g: g}
		return &observedStore{Store: r.stores[g], g: g, run: r, lastRead: map[string]*change{}}
	})
}

// restart crashes p and starts a new gateway in its place, if p is a gateway that serves clients.
func (r *restoreRun) restart(p *process) {
	if i := slices.IndexFunc(r.gateways, func(g *gateway) bool { return g.process == p }); i >= 0 && !p.dead {
		r.log("%s is restarted", p.name)
		r.gateways[i].crash()
		r.gateways[i] = r.connect()
	}
}

// keep does the journal keeper's work: it begins a generation and takes its snapshot. Then one random bookie
// drops the parts of the journal that are no longer needed.
func (r *restoreRun) keep(c *client, g *gateway) error {
	var store *journal.Store
	c.note(func(*stream) { store = r.stores[g] })
	err := (&journal.Keeper{Store: store, Log: slog.New(slog.DiscardHandler)}).Renew(c.ctx)
	var b *bookie
	var parts []journal.Part
	c.note(func(*stream) {
		// Which error a dying gateway meets first is up to the scheduler.
		if !g.dead {
			r.log("%s has renewed the journal: %v", g.name, err)
		}
		r.noteHalt(err)
		b = oneOf(r.random, r.bookies...)
		parts = b.journal.heldParts()
	})
	needless, _ := store.ObsoleteParts(c.ctx, parts)
	c.note(func(*stream) {
		for _, part := range needless {
			r.log("%s drops %+v", b.id, part)
			r.reach("a part of the journal that is dropped")
			delete(b.journal.parts, part)
		}
	})
	return err
}

// land applies a gateway's transaction as ZooKeeper would, and may then kill the gateway.
func (r *restoreRun) land(g *gateway, ops []metadata.Op) ([]metadata.Result, error) {
	results, numbered := make([]metadata.Result, len(ops)), slices.Clone(ops)
	for i, op := range ops {
		if op.Sequential {
			// The sequence counter is stored as a node, under a name that no listing shows, so that a
			// rollback takes it back too.
			counter := "the count of " + path.Dir(op.Path)
			next, count := int64(0), metadata.Create(counter, nil)
			if n := r.store.at(counter, r.store.transactions); n.exists {
				next, count = n.Version+1, metadata.Set(counter, nil, n.Version)
			}
			numbered[i].Path += fmt.Sprintf("%010d", next)
			numbered = append(numbered, count)
		}
		results[i].Path = numbered[i].Path
	}
	members := r.clusterRecord().Journal.GetMembers()
	if err := r.apply(numbered); err != nil {
		return nil, err
	}
	if ops[len(ops)-1].Path == journal.HaltPath {
		for _, p := range r.processes {
			p.closeWatches()
		}
	}
	if !slices.ContainsFunc(ops, func(op metadata.Op) bool { return op.Sequential }) {
		return results, nil
	}
	r.lineage.add(r.lineage.latest.records, ops)
	if members != nil && !slices.EqualFunc(members, r.clusterRecord().Journal.Members, func(a, b *recordsv1.Member) bool { return a.BookieId == b.BookieId }) {
		r.reach("a generation with other members")
	}
	if !r.calm() && !r.starting && r.chance(r.deathRate) {
		r.reach("a gateway that dies between a commit and the journal")
		r.after(r.upTo(2*time.Millisecond), func() { r.restart(g.process) })
		if r.chance(0.5) {
			r.after(r.upTo(20*time.Millisecond), r.rollBack)
		}
	}
	return results, nil
}

// noteHalt has a restore follow soon if err reports a halt. The other gateways run on until then.
func (r *restoreRun) noteHalt(err error) {
	if !errors.Is(err, journal.ErrHalted) || r.halted {
		return
	}
	r.log("HALT: %v", err)
	r.require(r.rollbacks > r.mendedRollbacks, "the cluster halts without a rollback: %v", err)
	r.halted = true
	r.after(r.upTo(30*time.Millisecond), func() { r.restore(context.Background()) })
}
