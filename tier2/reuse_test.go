package tier2_test

import (
	"testing"

	failurev1 "github.com/daybook-storage/daybook/api/proto/daybook/failure/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

func TestOnlyTheSameWriteIsADuplicate(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{})
	write := func(data string, offset, knownLength *int64) ([]int64, failurev1.Reason) {
		request := frame(int64(len(data)), data)
		request.Header = &storagev1.WriteHeader{Length: int64(len(data)), WriterId: []byte("w"), Sequence: 1, Offset: offset, KnownLength: knownLength}
		return f.rawWrite(0, handle, request)
	}
	start, end := new(int64(0)), new(int64(4))
	// The first round asks the open ledger's table, and the second a new owner's head.
	for range 2 {
		for _, place := range [][2]*int64{{start, nil}, {nil, start}} {
			offsets, _ := write("run1", place[0], place[1])
			f.Equal([]int64{0}, offsets)
		}
		for _, c := range []struct {
			data                string
			offset, knownLength *int64
			want                failurev1.Reason
		}{
			{"run2", nil, start, failurev1.Reason_REASON_INVALID_ARGUMENT},
			{"longer", nil, start, failurev1.Reason_REASON_INVALID_ARGUMENT},
			{"run1", end, nil, failurev1.Reason_REASON_INVALID_ARGUMENT},
			{"run1", nil, end, failurev1.Reason_REASON_INVALID_ARGUMENT},
			{"run2", start, nil, failurev1.Reason_REASON_BAD_OFFSET},
		} {
			_, reason := write(c.data, c.offset, c.knownLength)
			f.Equal(c.want, reason, c)
		}
		var err error
		handle, err = f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		f.NoError(err)
	}
	f.holds(2, handle, "run1")
}

func TestOnlyTheSameChangeIsARepeat(t *testing.T) {
	f := start(t)
	handle, token := f.create("s", tier2.CreateOptions{}, "abc"), []byte("fixed")
	ledgers, _ := f.Ledgers(ledger.Options{})
	store := storageledger.New(storageledger.Config{Ledgers: ledgers})
	defer store.Close(f.ctx)
	f.NoError(store.Truncate(f.ctx, handle, 1, token))
	f.NoError(store.Truncate(f.ctx, handle, 1, token))
	f.ErrorIs(store.Truncate(f.ctx, handle, 2, token), tier2.ErrInvalidArgument)
	f.ErrorIs(store.Seal(f.ctx, handle, token), tier2.ErrInvalidArgument)
	f.ErrorIs(store.UpdateAttributes(f.ctx, handle, []tier2.AttributeUpdate{{Key: "k"}}, token), tier2.ErrInvalidArgument)
	f.ErrorIs(store.Concat(f.ctx, handle, f.sealed("source"), nil, token), tier2.ErrInvalidArgument)

	f.NoError(store.Concat(f.ctx, handle, f.sealed("again", "d"), nil, []byte("concat")))
	f.ErrorIs(store.Concat(f.ctx, handle, f.sealed("again", "e"), nil, []byte("concat")), tier2.ErrInvalidArgument)
	successor, err := store.Open(f.ctx, "s", storageledger.OpenOptions{Mode: tier2.ModeWrite})
	f.NoError(err)
	f.ErrorIs(store.Truncate(f.ctx, successor, 1, token), tier2.ErrInvalidArgument)

	for range 2 {
		_, err = store.Create(f.ctx, "t", tier2.CreateOptions{Token: token})
		f.NoError(err)
	}
	_, err = store.Create(f.ctx, "t", tier2.CreateOptions{Token: token, RetentionBytes: 1})
	f.ErrorIs(err, tier2.ErrExists)
}

func TestConcatRefusesASourceWithFewerCopiesOrAcknowledgements(t *testing.T) {
	f := start(t)
	target := f.create("target", tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 2, Write: 2, Ack: 2}})
	for _, c := range []struct {
		quorum fencing.Quorum
		writes []string
		want   error
	}{
		{fencing.Quorum{Ensemble: 3, Write: 1, Ack: 1}, []string{"a"}, tier2.ErrFailedPrecondition},
		{fencing.Quorum{Ensemble: 3, Write: 3, Ack: 1}, []string{"b"}, tier2.ErrFailedPrecondition},
		{fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}, nil, nil},
		{fencing.Quorum{Ensemble: 3, Write: 3, Ack: 2}, []string{"c"}, nil},
	} {
		source := f.create(c.quorum.String(), tier2.CreateOptions{Quorum: c.quorum}, c.writes...)
		f.NoError(f.clients[0].Seal(f.ctx, source))
		f.ErrorIs(f.clients[0].Concat(f.ctx, target, source), c.want)
		f.Equal(c.want != nil, f.exists(source.Name))
	}
	f.holds(1, target, "c")

	wide := f.create("wide", tier2.CreateOptions{})
	f.NoError(f.clients[0].Seal(f.ctx, target))
	f.ErrorIs(f.clients[0].Concat(f.ctx, wide, target), tier2.ErrFailedPrecondition)
}
