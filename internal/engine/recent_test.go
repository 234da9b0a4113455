package engine

import (
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/entry"
)

// span returns the ids from first up to but excluding end.
func span(first, end int64) (ids []int64) {
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}

func catchUpFrom(start int64) Query {
	return Query{Ledger: 1, Last: math.MaxInt64, Start: start, End: start + 1<<20, MaxBytes: 1 << 20}
}

func startOnDisk(t *testing.T) fixture {
	e, err := openAndStart(vfs.Default, t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return fixture{Assertions: require.New(t), Engine: e, t: t}
}

// Large groups are ingested, and the small ones between them go through the write-ahead log.
func TestRecentTablesGiveWhatPebbleGives(t *testing.T) {
	for _, size := range []int64{300, 20 << 10, 64 << 10, 700 << 10} {
		f, random := startOnDisk(t), rand.New(rand.NewPCG(uint64(size), 0))
		var count int64
		for _, bytes := range []int64{1 << 20, 1 << 20, 1, 3 << 20, 1 << 20} {
			next := count + bytes/size + 1
			f.do(Op{Kind: Add, Ledger: 1, Entries: sized(int(size), span(count, next)...)})
			count = next
		}

		served := 0
		for range 40 {
			q := catchUpFrom(random.Int64N(count * size))
			q.End = q.Start + catchUpBytes + random.Int64N(2<<20)
			q.MaxBytes = oneOf(random, 1, 100<<10, 1<<20)
			q.Last = oneOf(random, math.MaxInt64, q.Start/size+random.Int64N(4))
			runs, err := f.dir.DB.NewIter(runRange(1))
			f.NoError(err)
			want, err := scan(runs, q, q.Last)
			f.NoError(err)
			f.NoError(runs.Close())

			got, err := f.Read(q)
			f.NoError(err)
			f.Zero(got.Next)
			f.NotEmpty(got.Entries)
			f.True(len(got.Entries) <= len(want.Entries) && string(got.Entries) == string(want.Entries[:len(got.Entries)]), "%+v", q)
			if len(f.readRecent(q)) > 0 {
				served++
			}
		}
		f.Greater(served, 30, "entries of %d bytes", size)

		ids, _ := f.read(catchUpFrom(1 << 19))
		f.GreaterOrEqual(int64(len(ids))*(size+30), int64(1<<20), "a read goes on into the next table")
	}
}

func TestRecentTableHidesNoEntryThatCameLate(t *testing.T) {
	const size = 64 << 10
	f := start(t)
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(size, append(span(0, 5), span(6, 20)...)...)})
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(size, 5)})
	ids, _ := f.read(catchUpFrom(5 * size))
	f.Equal(span(5, 20), ids)
}

func TestRecentTablesFollowTheLedgersState(t *testing.T) {
	const size = 64 << 10
	f := start(t)
	f.do(as(7, Op{Kind: Add, Ledger: 1, Entries: sized(size, span(0, 20)...)}))
	q := catchUpFrom(0)
	q.Identity = 7
	f.NotEmpty(f.readRecent(q))
	_, err := f.Read(catchUpFrom(0))
	f.ErrorIs(err, ErrOtherLedger)

	f.do(as(7, Op{Kind: Trim, Ledger: 1, Before: 10}))
	ids, _ := f.read(q)
	f.Equal(span(10, 16), ids)

	f.do(as(7, remove))
	_, err = f.Read(q)
	f.ErrorIs(err, ErrDeleted)
}

func TestReadFromAnEntryPastItsBytesIsLeftToPebble(t *testing.T) {
	f := start(t)
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(64<<10, span(0, 40)...)})
	q := catchUpFrom(0)
	q.First = 10
	f.Empty(f.readRecent(q))
	ids, _ := f.read(q)
	f.Equal(span(10, 16), ids)
}

func TestReadGoesToPebbleIfARecentTableIsGone(t *testing.T) {
	f := start(t)
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(64<<10, span(0, 16)...)})
	f.recent.find(1, 0).path += ".compacted"
	ids, _ := f.read(catchUpFrom(0))
	f.Equal(span(0, 16), ids)
}

func TestDamageInARecentTableIsAnError(t *testing.T) {
	const size = 64 << 10
	f := startOnDisk(t)
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(size, span(0, 16)...)})
	table := f.recent.find(1, 0)
	data, err := os.ReadFile(table.path)
	f.NoError(err)
	data[table.runs[3].offset+1000] ^= 1
	f.NoError(os.WriteFile(table.path, data, 0o600))

	ids, _ := f.read(catchUpFrom(0))
	f.Equal(span(0, 3), ids)
	_, err = f.Read(catchUpFrom(3 * size))
	f.Error(err)
}

func TestRecentTablesAreBoundedAndInOrder(t *testing.T) {
	recent := recentTables{byLedger: map[uint64][]*recentTable{}}
	add := func(ledger uint64, start int64) *recentTable {
		table := newRecentTable(ledger, []entry.Entry{{End: start}})
		table.path = "table"
		table.runs = make([]placedRun, recentRuns/4-tableCost)
		table.runs[len(table.runs)-1].end = start + 10
		recent.add(table)
		return table
	}
	add(2, 0)
	add(1, 0)
	add(1, 10)
	again := add(1, 0)
	require.Same(t, again, recent.find(1, 5))
	require.Nil(t, recent.find(1, 15))

	for n := range int64(3) {
		add(1, 10+10*n)
	}
	require.Same(t, again, recent.find(1, 5))
	add(1, 40)
	require.Nil(t, recent.find(1, 5))
	require.NotNil(t, recent.find(1, 45))
	require.Len(t, recent.byLedger, 1)
	require.Equal(t, recentRuns, recent.cost)
}
