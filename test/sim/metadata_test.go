package sim

import (
	"slices"
	"strconv"
	"strings"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// node is a path's content from one transaction on.
type node struct {
	metadata.Node
	since  int
	exists bool
}

// store models the metadata store. It keeps every version of each node, so that a client can read stale data
// as it may from a ZooKeeper follower. A directory exists if a path below it does.
type store struct {
	nodes        map[string][]node
	transactions int
}

// rollBack forgets every transaction after the given one.
func (s *store) rollBack(transaction int) {
	for path, versions := range s.nodes {
		s.nodes[path] = slices.DeleteFunc(versions, func(n node) bool { return n.since > transaction })
	}
	s.transactions = transaction
}

func (s *store) at(path string, transaction int) node {
	for _, n := range slices.Backward(s.nodes[path]) {
		if n.since <= transaction {
			return n
		}
	}
	return node{}
}

func (s *store) children(dir string, transaction int) (names []string) {
	for path := range s.nodes {
		if below, ok := strings.CutPrefix(path, dir+"/"); ok && s.at(path, transaction).exists {
			name, _, _ := strings.Cut(below, "/")
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// apply applies a transaction, or refuses all of it. No two of its operations may have the same path.
func (w *world) apply(ops []metadata.Op) error {
	s := &w.store
	for i, op := range ops {
		var refusal error
		switch n := s.at(op.Path, s.transactions); {
		case op.Kind == metadata.OpCreate && n.exists:
			refusal = metadata.ErrExists
		case op.Kind == metadata.OpCreate:
		case !n.exists:
			refusal = metadata.ErrNotFound
		case op.Version != metadata.AnyVersion && op.Version != n.Version:
			refusal = metadata.ErrConflict
		}
		if refusal != nil {
			return &metadata.OpError{Index: i, Path: op.Path, Err: refusal}
		}
	}
	s.transactions++
	for _, op := range ops {
		n := node{Node: metadata.Node{Data: op.Data}, since: s.transactions, exists: op.Kind != metadata.OpDelete}
		switch op.Kind {
		case metadata.OpCheck:
			continue
		case metadata.OpSet:
			n.Version = s.at(op.Path, s.transactions).Version + 1
		}
		s.nodes[op.Path] = append(s.nodes[op.Path], n)
		w.stored(op)
	}
	return nil
}

// process is a simulated client of the bookies and of the metadata store.
type process struct {
	world   *world
	name    string
	dead    bool
	writers []*writer
	// heldUntil has, for each bookie, the time until which this process's messages to it are held up.
	heldUntil []time.Duration

	session      int
	offlineUntil time.Duration
	// seen is the last transaction that the process's reads reflect.
	seen int
	// watches are closed when its connection to the metadata store breaks.
	watches []chan struct{}
	// records is how its ledger machines reach the metadata store.
	records ledgerRecords
}

func (w *world) spawn(role string) *process {
	p := &process{world: w, name: role + strconv.Itoa(len(w.processes)), heldUntil: make([]time.Duration, len(w.bookies))}
	p.records = directRecords{p}
	w.processes = append(w.processes, p)
	return p
}

// later schedules do for d from now, unless the process has died by then.
func (p *process) later(d time.Duration, do func()) {
	p.world.after(d, func() {
		if !p.dead {
			do()
		}
	})
}

func (p *process) offline() bool { return p.world.now < p.offlineUntil }

// disconnect leaves the process without a connection for some time, and without the answers to its commits.
func (p *process) disconnect(length time.Duration) {
	p.session++
	p.offlineUntil = p.world.now + length
	p.closeWatches()
}

func (p *process) closeWatches() {
	for _, watch := range p.watches {
		close(watch)
	}
	p.watches = nil
}

func (p *process) commit(ops []metadata.Op, done func(error)) {
	p.commitWith(p.world.apply, ops, done)
}

// commitWith calls apply if and when the transaction reaches the store.
func (p *process) commitWith(apply func([]metadata.Op) error, ops []metadata.Op, done func(error)) {
	w, session := p.world, p.session
	report := func(err error) {
		p.later(w.latency(), func() {
			if p.session != session {
				err = metadata.ErrOutcomeUnknown
			}
			w.log("%s hears of its commit to %s: %v", p.name, ops[0].Path, err)
			done(err)
		})
	}
	switch misreported := w.chance(w.weather.misreportedCommit); {
	case p.offline():
		report(metadata.ErrUnavailable)
	case misreported && w.chance(0.6):
		report(metadata.ErrOutcomeUnknown)
		if w.chance(0.7) {
			w.after(w.upTo(w.weather.longest), func() {
				if apply(ops) == nil {
					w.reach("a commit that lands unanswered")
				}
			})
		}
	default:
		w.after(w.latency(), func() {
			err := apply(ops)
			if p.seen = w.store.transactions; misreported && err == nil {
				err = &metadata.OpError{Path: ops[0].Path, Err: oneOf(w.random, metadata.ErrConflict, metadata.ErrOutcomeUnknown)}
			}
			report(err)
		})
	}
}

// query simulates a read's round trip, and tells done as of which transaction to read. That may be a stale
// one, unless synced is set.
func (p *process) query(synced bool, done func(transaction int, err error)) {
	w := p.world
	p.later(w.latency(), func() {
		var err error
		if p.offline() {
			err = metadata.ErrUnavailable
		} else if synced || !w.chance(w.weather.staleRead) {
			p.seen = w.store.transactions
		}
		seen := p.seen
		p.later(w.latency(), func() { done(seen, err) })
	})
}

func (p *process) readRecord(id uint64, done func(*recordsv1.Ledger, int64, error)) {
	p.query(true, func(transaction int, err error) {
		record, n := &recordsv1.Ledger{}, p.world.store.at(p.world.ledgers[id].path, transaction)
		if err == nil && !n.exists {
			err = protocol.ErrNotFound
		} else if err == nil {
			err = cluster.Decode(n.Data, record)
		}
		done(record, n.Version, err)
	})
}
