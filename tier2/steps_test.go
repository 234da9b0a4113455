package tier2_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

// gateway is a store of segments that no client can fail over from.
type gateway struct {
	*storageledger.Store
	ledgers  *ledger.Client
	metadata *inproc.Store
}

func (f fixture) newGateway() gateway {
	ledgers, store := f.Ledgers(ledger.Options{})
	return gateway{storageledger.New(storageledger.Config{Ledgers: ledgers}), ledgers, store}
}

func (g gateway) append(ctx context.Context, handle tier2.Handle, data string) error {
	outcome := make(chan error, 1)
	if err := g.NewAppender(ctx, handle).Submit(storageledger.Write{Data: [][]byte{[]byte(data)}}, func(_ int64, err error) { outcome <- err }); err != nil {
		return err
	}
	return <-outcome
}

func (g gateway) crash() {
	g.metadata.Down.Store(true)
	g.ledgers.Close()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	g.Close(ended)
}

// contents is every segment, as "name@start:bytes".
func (f fixture) contents() string {
	var all []string
	for info, err := range f.clients[1].List(f.ctx, "", "") {
		f.NoError(err)
		data := make([]byte, info.Length-info.StartOffset)
		_, err = f.clients[1].Read(f.ctx, tier2.Handle{Name: info.Name, Incarnation: info.Incarnation}, info.StartOffset, data)
		f.NoError(err)
		all = append(all, fmt.Sprintf("%s@%d:%s", info.Name, info.StartOffset, data))
	}
	return strings.Join(all, " ")
}

func (f fixture) deleteAll() {
	for info, err := range f.clients[1].List(f.ctx, "", "") {
		f.NoError(err)
		f.NoError(f.clients[1].Delete(f.ctx, tier2.Handle{Name: info.Name, Incarnation: info.Incarnation, Epoch: info.Epoch, Mode: tier2.ModeWrite}))
	}
	f.Audit()
}

// stepped is an operation. prepare returns it, ready to run on g or on the first node.
var stepped = map[string]struct {
	prepare  func(f fixture, g gateway) func() error
	onNode   bool
	old, new string
}{
	"Create": {old: "", new: "s@0:", prepare: func(f fixture, g gateway) func() error {
		return func() error {
			_, err := g.Create(f.ctx, "s", tier2.CreateOptions{RetentionBytes: 99})
			return err
		}
	}},
	"Rollover": {old: "s@0:a", new: "s@0:ab", prepare: func(f fixture, g gateway) func() error {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 1})
		f.NoError(g.append(f.ctx, handle, "a"))
		return func() error { return g.append(f.ctx, handle, "b") }
	}},
	"Takeover": {old: "s@0:a", new: "s@0:a", prepare: func(f fixture, g gateway) func() error {
		f.create("s", tier2.CreateOptions{}, "a")
		return func() error {
			handle, err := g.Open(f.ctx, "s", storageledger.OpenOptions{Mode: tier2.ModeWrite})
			f.True(err != nil || handle.Epoch.Number == 2)
			return err
		}
	}},
	"Concat": {old: "s@0:a t@0:bc", new: "s@0:abc", prepare: func(f fixture, g gateway) func() error {
		target, source := f.create("s", tier2.CreateOptions{}), f.sealed("t", "b", "c")
		f.NoError(g.append(f.ctx, target, "a"))
		return func() error { return g.Concat(f.ctx, target, source, new(int64(1)), nil) }
	}},
	"Truncate": {old: "s@0:abcd", new: "s@3:d", prepare: func(f fixture, g gateway) func() error {
		handle := f.sealed("s", "ab", "cd")
		return func() error { return g.Truncate(f.ctx, handle, 3, nil) }
	}},
	"Delete": {old: "s@0:ab", new: "", prepare: func(f fixture, g gateway) func() error {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 1, RetentionBytes: 99})
		f.NoError(errors.Join(g.append(f.ctx, handle, "a"), g.append(f.ctx, handle, "b")))
		return func() error { return g.Delete(f.ctx, handle) }
	}},
	// Six of its eight extents are too large to merge, which spares steps that are all alike.
	"Merge": {old: "s@0:aaabbbcccdddeeefffgh", new: "s@0:aaabbbcccdddeeefffgh", onNode: true, prepare: func(f fixture, _ gateway) func() error {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 4})
		f.NoError(f.clients[0].Concat(f.ctx, handle, f.sealed("t", "aaa", "bbb", "ccc", "ddd", "eee", "fff", "g", "h")))
		return f.Nodes[0].Tidy
	}},
	// Pulsar 13238.
	"Collect": {old: "s@70001:" + strings.Repeat("x", 9), new: "s@70001:" + strings.Repeat("x", 9), onNode: true, prepare: func(f fixture, _ gateway) func() error {
		f.NoError(f.clients[0].Truncate(f.ctx, f.sealed("s", "a", strings.Repeat("x", 70_009)), 70_001))
		return f.Nodes[0].Tidy
	}},
}

// Each commit of each operation, in turn, meets each fault.
func TestEveryMetadataStepLeavesTheOldStateOrTheNew(t *testing.T) {
	t.Parallel()
	for name, operation := range stepped {
		for kind := range new(inproc.Store).Faults() {
			t.Run(name+"/"+kind, func(t *testing.T) {
				onBothStores(t, func(f fixture) {
					for step, reached := 1, true; reached; step++ {
						g := f.newGateway()
						run, store := operation.prepare(f, g), g.metadata
						if operation.onNode {
							store = f.Nodes[0].Metadata
						}
						fired := store.FaultAt(step, store.Faults()[kind])
						err := run()
						reached = fired.Load()
						g.crash()
						f.Nodes[0].Metadata.Heal()

						where, state := fmt.Sprintf("%s at step %d: %v", kind, step, err), f.contents()
						f.True(reached || step > 1 && err == nil, where)
						f.True(err == nil || operation.onNode || !strings.HasPrefix(kind, "Lost"), where)
						f.True(state == operation.new || err != nil && state == operation.old, "%s: %q", where, state)
						if err != nil && state != operation.old {
							f.ErrorIs(err, tier2.ErrOutcomeUnknown, where)
						}
						f.Audit()
						f.Equal(state, f.contents(), where)
						f.deleteAll()
					}
				})
			})
		}
	}
}
