package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/test/harness"
)

var (
	diskSeeds  = flag.Int("disk-seeds", 1, "how many scripts the tests of disk faults run")
	diskStride = flag.Int("disk-stride", 17, "those tests try one in this many places for a fault")
)

const scriptDir = "/bookie"

// promise is what was sent for one ledger, and what the store has acknowledged of it.
type promise struct {
	// sent has every entry that was sent, and stored the ids of those answered.
	sent            map[int64][]byte
	stored          []int64
	skipped         []entry.Entry
	next, length    int64
	fenced, deleted bool
	// These are set before the request is sent, because a crash may leave it applied and unanswered.
	trimmedBefore int64
	deleting      bool
}

// script is a seeded sequence of every kind of operation, with Pebble's flushes and compactions between them.
type script struct {
	t      *testing.T
	random *rand.Rand
	files  vfs.FS
	dir    string
	engine *Engine
	// isOpening is set while the store is opened and started, so that a fault can tell when it strikes.
	isOpening atomic.Bool
	// mu keeps promises from changing while a copy of the disk is checked against them.
	mu       sync.Mutex
	promises map[uint64]*promise
}

func newScript(t *testing.T, seed int, files vfs.FS, dir string) *script {
	return &script{t: t, random: rand.New(rand.NewPCG(uint64(seed), 7)), files: files, dir: dir, promises: map[uint64]*promise{}}
}

func openAndStart(files vfs.FS, dir string) (*Engine, error) {
	e, err := Open(dir, files, 0, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	e.tableBytes = 3 * bulkBytes
	if err := e.Start(&recordsv1.DirectoryIdentity{FormatVersion: 1, Incarnation: 1}); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (s *script) open() (err error) {
	s.isOpening.Store(true)
	defer s.isOpening.Store(false)
	s.engine, err = openAndStart(s.files, s.dir)
	return err
}

func (s *script) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *script) newEntry(ledger uint64, size int) entry.Entry {
	p := s.promises[ledger]
	p.length += int64(size)
	e := entry.Entry{Ledger: ledger, ID: p.next, LAC: p.next - 1, End: p.length, Payload: harness.RandomBytes(byte(s.random.Uint32()), size)}
	e.Raw = e.AppendTo(nil)
	p.sent[e.ID], p.next = e.Raw, p.next+1
	return e
}

func (s *script) newOp(letter rune, ledger uint64) Op {
	if s.promises[ledger] == nil {
		s.promises[ledger] = &promise{sent: map[int64][]byte{}}
	}
	p, op := s.promises[ledger], Op{Kind: Add, Ledger: ledger}
	switch letter {
	case 'a':
		for range 1 + s.random.IntN(3) {
			op.Entries = append(op.Entries, s.newEntry(ledger, oneOf(s.random, 10, 700, 20<<10)))
		}
	case 'I', 'B', 'L':
		p.skipped = append(p.skipped, s.newEntry(ledger, 10))
		for range map[rune]int{'I': bulkBytes, 'B': batchBytes, 'L': bulkBytes}[letter] / runBytes {
			op.Entries = append(op.Entries, s.newEntry(ledger, runBytes))
		}
	case 'w':
		op.Kind, op.Entries, p.skipped = WriteBack, p.skipped, nil
	case 'f':
		op.Kind = Fence
	case 't':
		op.Kind, op.Before, p.trimmedBefore = Trim, p.next-1, p.next-1
	case 'd':
		op.Kind, p.deleting = Delete, true
	}
	return op
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// steps is the usual script. Each step is a letter and a ledger id. The adds are a (small), I (goes into a table) and
// B (fills a batch). w is a write-back, f a fence, t a trim and d a deletion. Steps joined by + are submitted at
// once, and steps joined by & form one request. A small step that stands alone goes through TryCommit if its ledger is odd.
//
// The other steps work on the whole store. It begins at format 1, where L ingests runs as the release of that format
// did, and V moves it to format 2. F flushes and C compacts the main store. X indexes, T finishes the open tables, and S
// reclaims space. R restarts the store, and K does so without finishing anything, as a killed process would.
const steps = "a1 a2 L3 B1&B2 F0 a3+w1 V0 a1 I1 a3 I1+a2+w1 I2 f2 I3 X0 C0 a1 I4 K0 a4 S0 I4 t4 a5 I5 I6 I6 T0 d6 S0 a1 f7 F0 w5 " +
	"I8+a1+I9+a8+f8+a3 B1&B3&B5&f5 X0 w8 d1 t3 S0 I9 R0 a9 I9 a9"

// run performs the steps, and calls after when each has ended. It goes on past failures, returns the first of
// them, and leaves the store open.
func (s *script) run(steps string, after func()) (err error) {
	err = s.open()
	for _, step := range strings.Fields(steps) {
		if s.engine != nil {
			err = cmp.Or(err, s.step(step))
			after()
		}
	}
	return err
}

func (s *script) step(step string) (err error) {
	switch step[0] {
	case 'F':
		return s.engine.dir.DB.Flush()
	case 'C':
		return s.engine.dir.DB.Compact(s.t.Context(), []byte{0}, []byte{0xff}, false)
	case 'V':
		_, err := s.engine.Do(s.t.Context(), toFormat2)
		return err
	case 'L':
		return s.ingestAsRelease(uint64(step[1] - '0'))
	case 'X':
		return s.engine.doUpkeep(s.engine.indexPending)
	case 'T':
		return s.engine.doUpkeep(s.engine.finishTables)
	case 'S':
		return s.engine.doUpkeep(func() error { return s.engine.reclaimSparse(s.t.Context()) })
	case 'R', 'K':
		if step[0] == 'R' {
			err = s.engine.Close()
		} else {
			err = s.engine.kill()
		}
		if s.engine = nil; err == nil {
			err = s.open()
		}
		return err
	}
	var answers errgroup.Group
	for part := range strings.SplitSeq(step, "+") {
		var ops []Op
		for name := range strings.SplitSeq(part, "&") {
			s.locked(func() { ops = append(ops, s.newOp(rune(name[0]), uint64(name[1]-'0'))) })
		}
		request, err := s.lend(ops, part == step && ops[0].Ledger%2 == 1)
		for i, op := range ops {
			answers.Go(func() error {
				if err != nil {
					return err
				}
				return s.await(request, i, op)
			})
		}
	}
	return answers.Wait()
}

func (e *Engine) kill() error {
	e.stopUpkeep()
	return e.shutDown()
}

// ingestAsRelease gives a new ledger a table of keyed runs in the main store, and no state key.
func (s *script) ingestAsRelease(ledger uint64) error {
	var op Op
	s.locked(func() { op = s.newOp('L', ledger) })
	path := s.files.PathJoin(s.dir, "staged.sst")
	file, err := s.files.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	table := sstable.NewWriter(objstorageprovider.NewFileWritable(file), sstable.WriterOptions{TableFormat: sstable.TableFormatPebblev3})
	for _, r := range heldRuns(op.Entries) {
		err = cmp.Or(err, table.Set(r.key(runPrefix, ledger), r.held))
	}
	if err := cmp.Or(err, table.Close()); err != nil {
		return err
	}
	if err := s.engine.dir.DB.Ingest(s.t.Context(), []string{path}); err != nil {
		return err
	}
	s.noteStored(op)
	return nil
}

// lend submits a copy of the entries, and wipes it as soon as the store lets go of it. If isLone, it first tries TryCommit.
func (s *script) lend(ops []Op, isLone bool) (*Request, error) {
	ops = slices.Clone(ops)
	size := 0
	for _, op := range ops {
		for _, e := range op.Entries {
			size += len(e.Raw) + 1
		}
	}
	memory := make([]byte, 0, size)
	for n, op := range ops {
		entries := slices.Clone(op.Entries)
		for i := range entries {
			// The entries of even ledgers lie side by side, so that tables write them without a copy.
			memory = append(memory, make([]byte, op.Ledger%2)...)
			start := len(memory)
			memory = append(memory, entries[i].Raw...)
			entries[i].Raw = memory[start:]
		}
		ops[n].Entries = entries
	}
	if isLone && s.engine.tryCommitAfterRound(ops) {
		clear(memory)
		return ops[0].request, nil
	}
	return s.engine.SubmitBorrowed(s.t.Context(), ops, func() { clear(memory) })
}

// tryCommitAfterRound first lets the sequencer end the round in which it has answered the last request.
func (e *Engine) tryCommitAfterRound(ops []Op) bool {
	e.committing.Lock()
	e.committing.Unlock() //nolint:staticcheck // only the wait counts
	return e.TryCommit(ops)
}

func (s *script) await(request *Request, index int, op Op) error {
	if err := request.Wait(s.t.Context()); err != nil {
		return err
	} else if err := request.Ops[index].Err; err != nil {
		return err
	}
	s.noteStored(op)
	return nil
}

func (s *script) noteStored(op Op) {
	s.locked(func() {
		p := s.promises[op.Ledger]
		for _, e := range op.Entries {
			p.stored = append(p.stored, e.ID)
		}
		p.fenced, p.deleted = p.fenced || op.Kind == Fence || op.Kind == Trim, op.Kind == Delete
	})
}

// check opens a store, and fails the test if the store returns wrong bytes, or has lost something that it
// acknowledged and does not say so. It returns the errors and losses that the store does report.
func (s *script) check(files vfs.FS, dir, where string) (complaints error) {
	e, err := openAndStart(files, dir)
	if err != nil {
		return err
	}
	defer func() { _ = e.kill() }()
	if e.Loss() != "" {
		complaints = errors.New(e.Loss())
	}
	complaints = errors.Join(complaints, s.checkOpen(e, where))

	// What a crash has left unfinished is rewritten, and that must lose nothing either.
	err = e.doUpkeep(func() error { return e.reclaimSparse(context.Background()) })
	if e.Stats().Dropped > 0 {
		complaints = errors.Join(complaints, s.checkOpen(e, where+", after a rewrite"))
	}
	if complaints == nil && err == nil {
		assert.NoError(s.t, e.doUpkeep(e.audit), where)
	}
	return errors.Join(complaints, err)
}

func (s *script) checkOpen(e *Engine, where string) (complaints error) {
	// A store that knows of its loss becomes a new incarnation, so its "absent" is never passed on.
	intact := e.Loss() == ""
	for ledger, p := range s.promises {
		for id, want := range p.sent {
			result, err := e.Read(Query{Ledger: ledger, First: id, Last: id, MaxBytes: 1})
			switch {
			case errors.Is(err, ErrDeleted):
				assert.True(s.t, p.deleting, "%s: ledger %d is said to be deleted", where, ledger)
			case err != nil:
				complaints = errors.Join(complaints, err)
			case len(result.Entries) > 0:
				assert.True(s.t, bytes.Equal(want, result.Entries), "%s: entry %d of ledger %d has wrong bytes", where, id, ledger)
			case intact && slices.Contains(p.stored, id) && id >= p.trimmedBefore:
				assert.Fail(s.t, "absent", "%s: entry %d of ledger %d is said to be absent", where, id, ledger)
			}
		}
		state, err := storedState(e.dir.DB, ledger)
		if complaints = errors.Join(complaints, err); err == nil && intact {
			assert.True(s.t, (state.Fenced || !p.fenced) && (state.Deleted || !p.deleted), "%s: ledger %d has lost its fence or tombstone", where, ledger)
		}
	}
	return complaints
}
