package engine

import (
	"bytes"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/daybook-storage/daybook/internal/entry"
)

// Entries arrive late, twice or not at all, and move through every form. Another ledger shares their tables, and is
// deleted again and again. Every query must match a map.
func TestReadsMatchAModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		random, f, model := rand.New(rand.NewPCG(seed, 0)), startAtFormat1(t), map[int64]bool{}
		size, other, trimmed := []int{1, 3000, 40 << 10}[seed%3], uint64(2), int64(0)
		for step := range int64(50) {
			var ops []Op
			for range 1 + random.IntN(3) {
				var ids []int64
				id := oneOf(random, 10+8*step, trimmed+random.Int64N(10+8*step-trimmed))
				for n := random.IntN(15); n >= 0; n-- {
					ids, model[id] = append(ids, id), true
					id += 1 + random.Int64N(2)
				}
				ops = append(ops, Op{Kind: WriteBack, Ledger: 1, Entries: sized(size, ids...)})
			}
			if random.IntN(3) == 0 {
				ops = append(ops, addTo(other, sized(4*bulkBytes, step)))
			}
			if step == 40 {
				trimmed = 100
				ops = append(ops, Op{Kind: Trim, Ledger: 1, Before: trimmed})
			}
			request := f.submit(ops...)
			f.NoError(request.Wait(t.Context()))
			for _, op := range request.Ops {
				f.NoError(op.Err)
			}

			switch choice := random.IntN(12); {
			case step == 5:
				f.do(toFormat2)
			case choice == 0:
				f = f.afterPowerLoss()
			case choice == 1:
				f.upkeep(f.finishTables)
			case choice <= 3:
				f.upkeep(f.indexPending)
			case choice <= 5:
				f.do(Op{Kind: Delete, Ledger: other})
				other++
				f.reclaimNow()
			}
			f.upkeep(f.audit)
			f.matches(model, size, trimmed, random)
		}
	}
}

// matches compares ledger 1 from the entry from on with a model.
func (f fixture) matches(model map[int64]bool, size int, from int64, random *rand.Rand) {
	held := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(id int64) bool { return id < from })
	ids, _ := f.read(Query{Ledger: 1, First: from, Last: MaxEntry, MaxBytes: math.MaxInt32})
	f.Equal(held, ids)
	state, err := f.loadState(1)
	f.NoError(err)
	f.Equal(held[len(held)-1], state.LastEntry)

	for range 5 {
		first := from + random.Int64N(400)
		last := first + random.Int64N(20)
		within := slices.DeleteFunc(slices.Clone(held), func(id int64) bool { return id < first || id > last })
		result, err := f.Read(Query{Ledger: 1, First: first, Last: last, MaxBytes: math.MaxInt32})
		f.NoError(err)
		f.True(bytes.Equal(encoded(sized(size, within...)), result.Entries), "entries %d to %d", first, last)
		f.Equal(last+1, result.Next)

		byBytes := all
		byBytes.Start, byBytes.End = first*int64(size)+random.Int64N(int64(size)), (last+1)*int64(size)
		ids, next := f.read(byBytes)
		f.True(slices.Equal(within, ids), "bytes of entries %d to %d: %v", first, last, ids)
		f.Zero(next)
	}
}

func TestReaderMissesNothingWhileRunsMove(t *testing.T) {
	t.Parallel()
	f := start(t)
	var stored atomic.Int64
	var done atomic.Bool
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for !done.Load() {
				want := stored.Load()
				result, err := f.Read(all)
				entries, _ := entry.DecodeAll(nil, result.Entries, 1)
				isWhole := int64(len(entries)) >= want && (len(entries) == 0 || entries[len(entries)-1].ID == int64(len(entries)-1))
				if !assert.True(t, err == nil && isWhole, "%d of %d entries: %v", len(entries), want, err) {
					return
				}
			}
		})
	}
	for id := range int64(30) {
		other := uint64(2 + id)
		f.NoError(f.submit(add(2*id), addTo(other, sized(bulkBytes, 0))).Wait(t.Context()))
		stored.Store(f.do(add(2*id+1)).LastEntry + 1)
		f.upkeep(f.finishTables)
		f.do(Op{Kind: Delete, Ledger: other})
		f.reclaimNow()
	}
	done.Store(true)
	readers.Wait()
	f.GreaterOrEqual(f.Stats().Dropped, uint64(30))
}
