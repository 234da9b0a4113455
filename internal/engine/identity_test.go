package engine

import (
	"context"
	"math"
	"testing"

	"github.com/cockroachdb/pebble/v2"
)

func as(identity uint64, op Op) Op {
	op.Identity = identity
	return op
}

func (f fixture) holdsAs(identity uint64, want ...int64) {
	f.t.Helper()
	query := all
	query.Identity = identity
	ids, _ := f.read(query)
	f.Equal(want, ids)
}

// refusesAllAs tries every request there is about ledger 1.
func (f fixture) refusesAllAs(identity uint64) {
	f.t.Helper()
	for _, op := range []Op{
		add(0), add(9), fence, remove,
		{Kind: WriteBack, Ledger: 1, Entries: sized(10, 9)},
		{Kind: AdvanceLAC, Ledger: 1, LAC: 9},
		{Kind: Trim, Ledger: 1, Before: 9},
	} {
		f.refuses(as(identity, op), ErrOtherLedger)
	}
	for _, first := range []int64{0, 9} {
		_, err := f.Read(Query{Ledger: 1, Identity: identity, First: first, Last: math.MaxInt64, MaxBytes: 1})
		f.ErrorIs(err, ErrOtherLedger)
	}
	expired, cancel := context.WithCancel(f.t.Context())
	cancel()
	_, err := f.WaitLAC(expired, 1, identity, -1)
	f.ErrorIs(err, ErrOtherLedger)
	_, err = f.Inspect(f.t.Context(), 1, identity, 0, 9, func(from int64) int64 { return from })
	f.ErrorIs(err, ErrOtherLedger)
	f.ErrorIs(f.Discard(f.t.Context(), 1, identity, 0, 9), ErrOtherLedger)
}

func TestRequestForAnotherIdentityIsRefusedAndChangesNothing(t *testing.T) {
	for _, identities := range [][2]uint64{{7, 8}, {7, 0}, {0, 7}} {
		held, other := identities[0], identities[1]
		f := start(t)
		f.do(as(held, add(0, 1)))
		f.refusesAllAs(other)
		f = f.afterPowerLoss()
		f.refusesAllAs(other)
		f.holdsAs(held, 0, 1)
		f.Equal(State{Identity: held, LAC: 1, LastEntry: 2}, f.do(as(held, add(2))))

		f.do(as(held, remove))
		f = f.afterPowerLoss()
		f.refusesAllAs(other)
		f.refuses(as(held, add(3)), ErrDeleted)
	}
}

func TestRunsWithoutAStateAreOfFormat1(t *testing.T) {
	f := startAtFormat1(t)
	f.do(add(0))
	f.NoError(f.dir.DB.Delete(ledgerKey(statePrefix, 1), pebble.Sync))
	f = f.afterPowerLoss()
	_, err := f.Read(Query{Ledger: 1, Identity: 7, MaxBytes: 1})
	f.ErrorIs(err, ErrOtherLedger)
	f.refusesAllAs(7)
	f.holds(0)
}

func TestStoreHasFormat2FromItsFirstIdentityOn(t *testing.T) {
	f := startAtFormat1(t)
	f.do(Op{Kind: Fence, Ledger: 2})
	f.refuses(Op{Kind: Fence, Ledger: 2, Identity: 7}, ErrOtherLedger)
	f.EqualValues(1, f.afterPowerLoss().Format())

	// This is the one operation that needs no sync of its own.
	f.do(Op{Kind: AdvanceLAC, Ledger: 1, Identity: 7, LAC: 3})
	f.EqualValues(2, f.Format())
	f = f.afterPowerLoss()
	f.do(Op{Kind: Fence, Ledger: 3})
	f.EqualValues(2, f.afterPowerLoss().Format())
}

func TestStoreAtFormat1WritesNothingOfFormat2(t *testing.T) {
	f := startAtFormat1(t)
	f.do(add(0))
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 1)})
	f.upkeep(f.finishTables)
	keys, err := f.dir.DB.NewIter(nil)
	f.NoError(err)
	var prefixes []byte
	for ok := keys.First(); ok; ok = keys.Next() {
		prefixes = append(prefixes, keys.Key()[0])
	}
	f.NoError(keys.Close())
	f.Equal("cilrr", string(prefixes))
}

func TestDuplicateIsAcknowledgedOnlyIfItIsTheStoredEntry(t *testing.T) {
	f := start(t)
	f.do(add(0, 2))
	f.do(add(4))
	for _, kind := range []OpKind{Add, WriteBack} {
		f.refuses(Op{Kind: kind, Ledger: 1, Entries: sized(11, 2, 9)}, ErrConflict)
		f.refuses(Op{Kind: kind, Ledger: 1, Entries: append(sized(10, 0, 1, 2, 3), sized(11, 4)...)}, ErrConflict)
		f.refuses(Op{Kind: kind, Ledger: 1, Entries: append(sized(10, 9), sized(11, 9)...)}, ErrConflict)
	}
	f.holds(0, 2, 4)
	f.Equal(State{LAC: 3, LastEntry: 4}, f.do(add(4, 0, 1, 2, 2)))
	f.holds(0, 1, 2, 4)
}

func TestConflictWithinAGroupRefusesThatOpAlone(t *testing.T) {
	f := start(t)
	request := f.submit(add(0, 1), Op{Kind: Add, Ledger: 1, Entries: sized(11, 1, 7)}, add(1, 2), Op{Kind: WriteBack, Ledger: 1, Entries: sized(11, 2)})
	f.NoError(request.Wait(t.Context()))
	for i, want := range []error{nil, ErrConflict, nil, ErrConflict} {
		f.ErrorIs(request.Ops[i].Err, want)
	}
	f.Equal(State{LAC: 1, LastEntry: 2}, request.Ops[2].State)
	result, err := f.Read(all)
	f.NoError(err)
	f.Equal(encoded(sized(10, 0, 1, 2)), result.Entries)
}
