package tier2_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/proto"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func appendErr(f fixture, client int, handle tier2.Handle, data string) error {
	_, err := f.clients[client].Append(f.ctx, handle, []byte(data))
	return err
}

func set(key, value string) tier2.AttributeUpdate {
	return tier2.AttributeUpdate{Key: key, Value: []byte(value)}
}

// mutations is every call that needs ownership. source is sealed, and the caller's.
func (f fixture) mutations(client *tier2.Client, handle, source tier2.Handle) map[string]func() error {
	return map[string]func() error{
		"write":      func() error { return client.Write(f.ctx, handle, 3, []byte("x")) },
		"seal":       func() error { return client.Seal(f.ctx, handle) },
		"unseal":     func() error { return client.Unseal(f.ctx, handle) },
		"concat":     func() error { return client.Concat(f.ctx, handle, source) },
		"truncate":   func() error { return client.Truncate(f.ctx, handle, 1) },
		"delete":     func() error { return client.Delete(f.ctx, handle) },
		"attributes": func() error { return client.UpdateAttributes(f.ctx, handle, set("k", "v")) },
	}
}

func TestCreateTakesEveryOption(t *testing.T) {
	onBothStores(t, func(f fixture) {
		quorum, attributes := fencing.Quorum{Ensemble: 3, Write: 2, Ack: 2}, map[string][]byte{"k": []byte("v")}
		handle := f.create("s", tier2.CreateOptions{
			Epoch: 4, Quorum: quorum, Pool: "default", RolloverBytes: 2, RolloverAge: time.Hour,
			RetentionBytes: 1 << 30, RetentionAge: 24 * time.Hour, Attributes: attributes,
		}, "ab", "c")
		info := f.info(1, "s")
		f.WithinDuration(time.Now(), info.Created, time.Hour)
		f.Equal(tier2.Info{
			Name: "s", Incarnation: handle.Incarnation, Length: 3, Epoch: fencing.Epoch{Number: 4}, Quorum: quorum, Pool: "default", Extents: 2,
			RolloverBytes: 2, RolloverAge: time.Hour, RetentionBytes: 1 << 30, RetentionAge: 24 * time.Hour, Attributes: attributes, Created: info.Created,
		}, info)

		for _, test := range []struct {
			options tier2.CreateOptions
			want    error
		}{
			{tier2.CreateOptions{Pool: "no such/pool"}, tier2.ErrInvalidArgument},
			{tier2.CreateOptions{Pool: "absent"}, tier2.ErrTooFewBookies},
			{tier2.CreateOptions{RetentionAge: -1}, tier2.ErrInvalidArgument},
			{tier2.CreateOptions{Attributes: map[string][]byte{"\xff": nil}}, tier2.ErrInvalidArgument},
			{tier2.CreateOptions{Attributes: map[string][]byte{"k": make([]byte, tier2.MaxAttributeBytes)}}, tier2.ErrTooLarge},
		} {
			_, err := f.clients[0].Create(f.ctx, "refused", test.options)
			f.failure(err, test.want, "refused")
		}
		f.False(f.exists("refused"))
	})
}

func TestDeletedSegmentIsGoneForEveryCallAndItsNameIsFree(t *testing.T) {
	onBothStores(t, func(f fixture) {
		source := f.sealed("source", "xyz")
		for i, old := range []tier2.Handle{f.create("open", tier2.CreateOptions{}, "abc"), f.sealed("sealed", "a", "bc")} {
			client, name := f.clients[i+1], old.Name
			f.True(f.exists(name))
			f.NoError(client.Delete(f.ctx, old))
			f.False(f.exists(name))
			_, infoErr := client.Info(f.ctx, name)
			_, writeErr := client.OpenWrite(f.ctx, name, 9)
			_, readErr := client.OpenRead(f.ctx, name, 9)
			_, observeErr := client.Observe(f.ctx, name)
			for _, err := range []error{infoErr, writeErr, readErr, observeErr} {
				f.failure(err, tier2.ErrNotFound, name)
			}
			checkHandle := func() {
				for _, mutate := range f.mutations(f.clients[0], old, source) {
					f.failure(mutate(), tier2.ErrNotFound, name)
				}
				_, err := client.Read(f.ctx, old, 0, make([]byte, 1))
				f.failure(err, tier2.ErrNotFound, name)
			}
			checkHandle()
			again := f.create(name, tier2.CreateOptions{}, "new")
			checkHandle()
			f.failure(client.Concat(f.ctx, f.create(name+"-target", tier2.CreateOptions{}), old), tier2.ErrNotFound, name)
			f.holds(1, again, "new")
		}
		f.Audit()
		f.Len(f.IDs(cluster.Ledgers), 3)
	})
}

func TestOldOwnersAndReadersChangeNothing(t *testing.T) {
	onBothStores(t, func(f fixture) {
		client, old, source := f.clients[1], f.create("s", tier2.CreateOptions{}, "ab"), f.sealed("source", "xyz")
		owner, err := client.OpenWrite(f.ctx, "s", 5)
		f.NoError(err)
		f.append(1, owner, "c")
		reader, err := client.OpenRead(f.ctx, "s", 5)
		f.NoError(err)
		lower, err := client.OpenRead(f.ctx, "s", 2)
		f.NoError(err)
		observer, err := client.Observe(f.ctx, "s")
		f.NoError(err)
		before := f.head(owner)
		for _, mutate := range f.mutations(f.clients[0], old, source) {
			f.False(f.failure(mutate(), tier2.ErrNotOwner, "s").MaybeApplied)
		}
		for _, handle := range []tier2.Handle{reader, observer} {
			for name, mutate := range f.mutations(f.clients[2], handle, source) {
				if name != "unseal" || handle == observer {
					f.failure(mutate(), tier2.ErrInvalidArgument, "s")
				}
			}
		}
		f.failure(client.Unseal(f.ctx, lower), tier2.ErrNotOwner, "s")
		f.True(proto.Equal(before, f.head(owner)))

		f.NoError(client.Seal(f.ctx, owner))
		f.NoError(client.Unseal(f.ctx, reader))
		f.append(1, owner, "d")
		f.holds(0, observer, "abcd")
		f.holds(0, source, "xyz")
	})
}

func TestSeal(t *testing.T) {
	onBothStores(t, func(f fixture) {
		old := f.create("s", tier2.CreateOptions{})
		handle, err := f.clients[0].OpenWrite(f.ctx, "s", 2)
		f.NoError(err)
		for _, sealer := range f.clients {
			length := f.append(0, handle, "a") + 1
			f.NoError(sealer.Seal(f.ctx, handle))
			f.NoError(sealer.Seal(f.ctx, handle))
			info := f.info(1, "s")
			f.Equal([]any{true, length}, []any{info.Sealed, info.Length})
			for through, client := range f.clients {
				f.False(f.failure(appendErr(f, through, handle, "x"), tier2.ErrSealed, "s").MaybeApplied)
				f.failure(client.Write(f.ctx, old, 99, []byte("x")), tier2.ErrSealed, "s")
			}
			f.NoError(sealer.Unseal(f.ctx, handle))
			f.NoError(sealer.Unseal(f.ctx, handle))
			f.failure(sealer.Write(f.ctx, old, 99, []byte("x")), tier2.ErrNotOwner, "s")
		}
		f.holds(2, handle, "aaa")
	})
}

// Whether the holder answers or is fenced, a seal ends the segment at the last write acknowledged.
func TestSealCutsARunningWriterOffExactly(t *testing.T) {
	f := start(t)
	for _, name := range []string{"asked", "fenced"} {
		handle := f.create(name, tier2.CreateOptions{})
		writer, ended := f.clients[0].NewWriter(f.ctx, handle), make(chan error, 1)
		go func() {
			for err := error(nil); err == nil; {
				_, err = writer.Write([]byte("abc"))
			}
			ended <- writer.Close()
		}()
		harness.Await(t, "the writer is under way", func() bool { return writer.Acknowledged() > 300 })
		f.NoError(f.clients[1].Seal(f.ctx, handle))
		length := f.info(1, name).Length
		f.False(f.failure(harness.Receive(t, "the writer", ended), tier2.ErrSealed, name).MaybeApplied)
		f.Equal([]int64{length, length}, []int64{writer.Acknowledged(), f.info(2, name).Length})
		f.Nodes[0].SetHook(inproc.On(func(context.Context, *gatewayv1.ReleaseTailRequest) error { return errors.New("silent") }))
	}
	f.Audit()
}

func TestWriteCannotLinkALedgerPastASealOrAConcat(t *testing.T) {
	f := start(t)
	handle, source := f.create("s", tier2.CreateOptions{}), f.sealed("source", "xyz")
	meanwhile := func(change func() error) {
		f.Nodes[0].Metadata.Once(metadata.OpCreate, string(cluster.Ledgers), func(apply func() error) error { return errors.Join(change(), apply()) })
	}
	meanwhile(func() error { return f.clients[1].Seal(f.ctx, handle) })
	f.failure(appendErr(f, 0, handle, "late"), tier2.ErrSealed, "s")
	f.NoError(f.clients[1].Unseal(f.ctx, handle))
	meanwhile(func() error { return f.clients[1].Concat(f.ctx, handle, source) })
	f.EqualValues(3, f.append(0, handle, "!"))
	f.holds(1, handle, "xyz!")
	f.Audit()
}

func TestConcatIsOneTransactionAndCopiesNothing(t *testing.T) {
	onBothStores(t, func(f fixture) {
		source, target := f.sealed("source", "c", "d"), f.create("target", tier2.CreateOptions{}, "ab")
		f.NoError(f.clients[0].Seal(f.ctx, target))
		f.NoError(f.clients[0].Unseal(f.ctx, target))
		ledgers := f.IDs(cluster.Ledgers)
		var landed atomic.Int64
		f.Nodes[1].Metadata.SetHook(func(_ []metadata.Op, apply func() error) error {
			err := apply()
			if err == nil {
				landed.Add(1)
			}
			return err
		})
		f.NoError(f.clients[1].ConcatAt(f.ctx, target, 2, source))
		f.EqualValues(1, landed.Load())
		f.Nodes[1].Metadata.Heal()
		f.Equal(ledgers, f.IDs(cluster.Ledgers))
		links := f.head(target).Chain
		f.Greater(links[0].GetExtent().LedgerId, links[1].GetExtent().LedgerId)
		f.False(f.exists("source"))
		f.holds(2, target, "abcd")

		f.NoError(f.clients[0].Write(f.ctx, target, 4, []byte("e")))
		f.NoError(f.clients[2].ConcatAt(f.ctx, target, 5, f.sealed("source", "f")), "the target's open ledger is closed first")
		f.NoError(f.clients[2].Concat(f.ctx, target, f.sealed("source")))
		f.False(f.exists("source"))
		f.NoError(f.clients[0].Write(f.ctx, target, 6, []byte("g")))
		f.holds(1, target, "abcdefg")

		f.NoError(f.clients[1].Truncate(f.ctx, target, 7))
		f.NoError(f.clients[1].ConcatAt(f.ctx, target, 7, f.sealed("source", "h")))
		f.EqualValues(7, f.info(0, "target").StartOffset)
		f.holds(0, target, "h")
		f.Audit()
	})
}

func TestConcatRefusals(t *testing.T) {
	onBothStores(t, func(f fixture) {
		client, target, source := f.clients[1], f.create("target", tier2.CreateOptions{}, "ab"), f.sealed("source", "cd")
		open, truncated := f.create("open", tier2.CreateOptions{}, "x"), f.sealed("truncated", "xy")
		f.NoError(client.Truncate(f.ctx, truncated, 1))
		f.failure(client.Concat(f.ctx, target, open), tier2.ErrFailedPrecondition, "open")
		f.failure(client.Concat(f.ctx, target, truncated), tier2.ErrTruncated, "truncated")
		f.failure(client.Concat(f.ctx, truncated, source), tier2.ErrSealed, "truncated")
		refusal := f.failure(client.ConcatAt(f.ctx, target, 1, source), tier2.ErrBadOffset, "target")
		f.Equal([]int64{1, 2}, []int64{refusal.Offset, refusal.Length})
		f.failure(client.Concat(f.ctx, source, source), tier2.ErrInvalidArgument, "source")
		reader, err := client.OpenRead(f.ctx, "source", tier2.NextEpoch)
		f.NoError(err)
		f.failure(client.Concat(f.ctx, target, source), tier2.ErrNotOwner, "source")
		f.failure(client.Concat(f.ctx, target, reader), tier2.ErrInvalidArgument, "source")
		for handle, want := range map[tier2.Handle]string{target: "ab", source: "cd", open: "x", truncated: "y"} {
			f.holds(2, handle, want)
		}
	})
}

func TestTruncate(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle, client := f.create("s", tier2.CreateOptions{RolloverBytes: 4}, "0123", "4567", "89"), f.clients[1]
		tail := f.head(handle).Tail.LedgerId
		for _, step := range []struct{ offset, start int64 }{{0, 0}, {1, 1}, {5, 5}, {5, 5}, {2, 5}, {9, 9}, {10, 10}} {
			f.NoError(client.Truncate(f.ctx, handle, step.offset))
			f.Audit()
			info := f.info(2, "s")
			f.Equal([]int64{step.start, 10}, []int64{info.StartOffset, info.Length})
			f.holds(2, handle, "0123456789"[step.start:])
			if step.start > 0 {
				_, err := client.Read(f.ctx, handle, step.start-1, make([]byte, 1))
				f.Equal(step.start, f.failure(err, tier2.ErrTruncated, "s").Start)
			}
		}
		f.Equal([]uint64{tail}, f.IDs(cluster.Ledgers), "nothing was rewritten, and the writer was left alone")
		f.EqualValues(10, f.failure(client.Truncate(f.ctx, handle, 11), tier2.ErrOutOfRange, "s").Length)
		f.failure(client.Truncate(f.ctx, handle, -1), tier2.ErrInvalidArgument, "s")

		f.NoError(f.clients[0].Write(f.ctx, handle, 10, []byte("abc")))
		f.NoError(client.Seal(f.ctx, handle))
		f.holds(0, handle, "abc")
		f.NoError(client.Truncate(f.ctx, handle, 11))
		f.holds(0, handle, "bc")
		f.NoError(client.Truncate(f.ctx, handle, 13))
		f.Audit()
		f.Empty(f.IDs(cluster.Ledgers))
		f.holds(0, handle, "")
	})
}

func TestAttributes(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle, client := f.sealed("s", "x"), f.clients[1]
		has := func(want map[string]string) {
			f.t.Helper()
			got := map[string]string{}
			for key, value := range f.info(2, "s").Attributes {
				got[key] = string(value)
			}
			f.Equal(want, got)
		}
		f.NoError(client.UpdateAttributes(f.ctx, handle, set("a", "1"), tier2.AttributeUpdate{Key: "empty", If: tier2.IfAbsent}))
		for _, failing := range []tier2.AttributeUpdate{
			{Key: "empty", If: tier2.IfAbsent}, {Key: "a", If: tier2.IfEqual, Expected: []byte("2")}, {Key: "absent", If: tier2.IfEqual},
		} {
			f.failure(client.UpdateAttributes(f.ctx, handle, set("b", "2"), failing), tier2.ErrFailedPrecondition, "s")
		}
		f.failure(client.UpdateAttributes(f.ctx, handle, set("", "2")), tier2.ErrInvalidArgument, "s")
		f.failure(client.UpdateAttributes(f.ctx, handle, set("b", strings.Repeat("x", tier2.MaxAttributeBytes-7))), tier2.ErrTooLarge, "s")
		has(map[string]string{"a": "1", "empty": ""})
		f.NoError(client.UpdateAttributes(f.ctx, handle, tier2.AttributeUpdate{Key: "empty", Remove: true, If: tier2.IfEqual}))
		has(map[string]string{"a": "1"})

		// Each gateway counts up by compare-and-swap.
		var counters sync.WaitGroup
		for _, client := range f.clients {
			counters.Go(func() {
				for wins := 0; wins < 5; {
					info, err := client.Info(f.ctx, "s")
					if err == nil {
						err = client.UpdateAttributes(f.ctx, handle, tier2.AttributeUpdate{
							Key: "a", Value: slices.Concat(info.Attributes["a"], []byte("1")), If: tier2.IfEqual, Expected: info.Attributes["a"],
						})
					}
					if err == nil {
						wins++
					} else if !assert.ErrorIs(f.t, err, tier2.ErrFailedPrecondition) {
						return
					}
				}
			})
		}
		counters.Wait()
		has(map[string]string{"a": strings.Repeat("1", 16)})
	})
}

func TestList(t *testing.T) {
	onBothStores(t, func(f fixture) {
		f.create("b/open", tier2.CreateOptions{Attributes: map[string][]byte{"k": nil}}, "12345")
		f.sealed("b/é", "123")
		for _, name := range []string{"c", "b/", "b", "a", "b0", "b/Z"} {
			f.create(name, tier2.CreateOptions{})
		}
		before := f.head(tier2.Handle{Incarnation: f.info(0, "b/open").Incarnation})
		list := func(prefix, after string) (listed []string) {
			for info, err := range f.clients[1].List(f.ctx, prefix, after) {
				f.NoError(err)
				f.Empty(info.Attributes)
				listed = append(listed, fmt.Sprint(info.Name, " ", info.Length, " ", info.Sealed))
			}
			return listed
		}
		all := []string{"a 0 false", "b 0 false", "b/ 0 false", "b/Z 0 false", "b/open 5 false", "b/é 3 true", "b0 0 false", "c 0 false"}
		f.Equal(all, list("", ""))
		f.Equal(all[2:6], list("b/", ""))
		f.Equal(all[4:6], list("b/", "b/Z"))
		f.Empty(list("b/x", ""))

		// A gateway's pages, made small, are followed to the end.
		var pages atomic.Int64
		f.Nodes[1].SetHook(inproc.On(func(_ context.Context, request *storagev1.ListRequest) error {
			request.Limit = 3
			pages.Add(1)
			return nil
		}))
		f.Equal(all, list("", ""))
		f.EqualValues(3, pages.Load())
		f.True(proto.Equal(before, f.head(tier2.Handle{Incarnation: f.info(0, "b/open").Incarnation})), "listing leaves the owner alone")
		for _, err := range f.clients[1].List(f.ctx, "\xff", "") {
			f.ErrorIs(err, tier2.ErrInvalidArgument)
		}
	})
}

// Each change is repeated after another that would alter its outcome.
func TestChangesWhoseReplyIsLostTakeEffectOnce(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle, source, other := f.create("s", tier2.CreateOptions{}, "ab"), f.sealed("source", "cd"), f.clients[1]
		first := func() *tier2.Client { return f.dial(tier2.Options{}, f.Nodes[0].Config.Address) }
		inproc.LoseOnce[*storagev1.SealResponse](f.Nodes[0], func() { assert.NoError(f.t, other.Unseal(f.ctx, handle)) })
		f.NoError(first().Seal(f.ctx, handle))
		f.False(f.info(1, "s").Sealed)

		inproc.LoseOnce[*storagev1.ConcatResponse](f.Nodes[0], func() {})
		f.NoError(first().ConcatAt(f.ctx, handle, 2, source))
		inproc.LoseOnce[*storagev1.UpdateAttributesResponse](f.Nodes[0], func() {})
		f.NoError(first().UpdateAttributes(f.ctx, handle, tier2.AttributeUpdate{Key: "k", If: tier2.IfAbsent}))
		inproc.LoseOnce[*storagev1.WriteResponse](f.Nodes[0], func() { assert.NoError(f.t, other.Seal(f.ctx, handle)) })
		f.NoError(first().Write(f.ctx, handle, 4, []byte("e")))

		var owner, again tier2.Handle
		inproc.LoseOnce[*storagev1.TruncateResponse](f.Nodes[0], func() { owner, _ = other.OpenWrite(f.ctx, "s", 9) })
		f.NoError(first().Truncate(f.ctx, handle, 1))
		f.holds(2, handle, "bcde")
		inproc.LoseOnce[*storagev1.DeleteResponse](f.Nodes[0], func() { again, _ = other.Create(f.ctx, "s", tier2.CreateOptions{Epoch: 9}) })
		f.NoError(first().Delete(f.ctx, owner))
		f.holds(2, again, "")
	})
}

func TestHandlesOutliveEveryGateway(t *testing.T) {
	onBothStores(t, func(f fixture) {
		encoded, err := json.Marshal(f.create("s", tier2.CreateOptions{}, "a"))
		f.NoError(err)
		for _, node := range f.Nodes {
			node.Stop()
		}
		for _, node := range f.Nodes {
			node.Start()
		}
		var handle tier2.Handle
		f.NoError(json.Unmarshal(encoded, &handle))
		want := "a"
		for writer := range f.clients {
			f.append(writer, handle, "b")
			want += "b"
			for reader := range f.clients {
				f.holds(reader, handle, want)
			}
		}
	})
}
