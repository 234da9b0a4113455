package tier2_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

func TestCreateWriteAndRead(t *testing.T) {
	onBothStores(t, func(f fixture) {
		client := f.clients[0]
		handle := f.create("s", tier2.CreateOptions{})
		f.holds(1, handle, "")
		_, err := f.clients[1].Create(f.ctx, "s", tier2.CreateOptions{})
		f.failure(err, tier2.ErrExists, "s")

		f.NoError(client.Write(f.ctx, handle, 0, nil))
		f.Nil(f.head(handle).Tail, "an empty write makes no ledger")
		f.NoError(client.Write(f.ctx, handle, 0, []byte("hello")))
		f.EqualValues(5, f.append(0, handle, " world"))
		f.EqualValues(11, f.append(0, handle, ""))
		for _, offset := range []int64{0, 10, 12} {
			failure := f.failure(client.Write(f.ctx, handle, offset, []byte("x")), tier2.ErrBadOffset, "s")
			f.Equal([]any{int64(11), offset, false}, []any{failure.Length, failure.Offset, failure.MaybeApplied})
		}
		f.failure(client.Write(f.ctx, handle, -1, []byte("x")), tier2.ErrInvalidArgument, "s")

		for _, reader := range f.clients {
			buffer := make([]byte, 4)
			for offset, want := range map[int64]string{0: "hell", 3: "lo w", 9: "ld", 11: ""} {
				n, err := reader.Read(f.ctx, handle, offset, buffer)
				f.NoError(err)
				f.Equal(want, string(buffer[:n]))
			}
			_, err = reader.Read(f.ctx, handle, 12, buffer)
			f.EqualValues(11, f.failure(err, tier2.ErrOutOfRange, "s").Length)
			_, err = reader.Read(f.ctx, handle, -1, buffer)
			f.failure(err, tier2.ErrInvalidArgument, "s")
		}
		info := f.info(2, "s")
		info.Created = time.Time{}
		f.Equal(tier2.Info{
			Name: "s", Incarnation: handle.Incarnation, Length: 11, Epoch: fencing.Epoch{Number: 1, Automatic: true},
			Quorum: fencing.Quorum{Ensemble: 3, Write: 3, Ack: 2}, Extents: 1, Pool: "default",
		}, info)

		_, err = client.Info(f.ctx, "missing")
		f.failure(err, tier2.ErrNotFound, "missing")
		_, err = client.OpenWrite(f.ctx, "missing", 1)
		f.failure(err, tier2.ErrNotFound, "missing")
		handle.Name = "another"
		_, err = client.Append(f.ctx, handle, []byte("x"))
		f.failure(err, tier2.ErrNotFound, "another")
	})
}

func TestOpeningTakesOwnership(t *testing.T) {
	onBothStores(t, func(f fixture) {
		for gateway, client := range f.clients[:2] {
			for mode, open := range map[string]func(string) (tier2.Handle, error){
				"write": func(name string) (tier2.Handle, error) { return client.OpenWrite(f.ctx, name, tier2.NextEpoch) },
				"read":  func(name string) (tier2.Handle, error) { return client.OpenRead(f.ctx, name, 7) },
			} {
				name := fmt.Sprint(mode, gateway)
				old := f.create(name, tier2.CreateOptions{}, "one", "two")
				owner, err := open(name)
				f.NoError(err)
				f.Positive(owner.Epoch.Compare(old.Epoch))
				for through := range f.clients {
					_, err = f.clients[through].Append(f.ctx, old, []byte("late"))
					f.False(f.failure(err, tier2.ErrNotOwner, name).MaybeApplied)
				}
				f.failure(f.clients[0].Write(f.ctx, old, 99, nil), tier2.ErrNotOwner, name)
				f.holds(gateway, owner, "onetwo")

				if _, err = client.Append(f.ctx, owner, []byte("three")); mode == "read" {
					f.failure(err, tier2.ErrInvalidArgument, name)
					continue
				}
				f.NoError(err)
				_, err = f.clients[2].Append(f.ctx, old, []byte("late"))
				f.failure(err, tier2.ErrNotOwner, name)
				f.holds(2, old, "onetwothree")
			}
		}
	})
}

func TestEpochs(t *testing.T) {
	onBothStores(t, func(f fixture) {
		writer := f.create("s", tier2.CreateOptions{Epoch: 5}, "a")
		tail, client := f.head(writer).Tail.LedgerId, f.clients[1]

		equal, err := client.OpenWrite(f.ctx, "s", 5)
		f.NoError(err)
		f.Equal(writer, equal)
		_, err = client.OpenWrite(f.ctx, "s", 4)
		f.failure(err, tier2.ErrNotOwner, "s")
		lower, err := client.OpenRead(f.ctx, "s", 4)
		f.NoError(err)
		observer, err := client.Observe(f.ctx, "s")
		f.NoError(err)
		f.append(1, equal, "b")
		f.append(0, writer, "c")
		f.holds(1, lower, "abc")
		f.holds(2, observer, "abc")
		f.Equal(tail, f.head(writer).Tail.LedgerId, "none of that disturbed the holder")

		automatic, err := client.OpenWrite(f.ctx, "s", tier2.NextEpoch)
		f.NoError(err)
		f.Equal(fencing.Epoch{Number: 6, Automatic: true}, automatic.Epoch)
		f.append(1, automatic, "d")
		own, err := f.clients[2].OpenWrite(f.ctx, "s", 6)
		f.NoError(err)
		_, err = client.Append(f.ctx, automatic, []byte("x"))
		f.failure(err, tier2.ErrNotOwner, "s")
		f.EqualValues(4, f.append(2, own, "e"))
		_, err = client.OpenWrite(f.ctx, "s", -1)
		f.failure(err, tier2.ErrInvalidArgument, "s")
	})
}

// Owners take a segment from each other in mid-stream, through every gateway.
func TestCompetingOwnersLoseNothing(t *testing.T) {
	onBothStores(t, func(f fixture) {
		observer := f.create("s", tier2.CreateOptions{RolloverBytes: 200})
		var mu sync.Mutex
		acknowledged, owners := map[int64]string{}, map[int64]int{}
		var group sync.WaitGroup
		for c, client := range f.clients {
			group.Go(func() {
				for range 8 {
					handle, err := client.OpenWrite(f.ctx, "s", tier2.NextEpoch)
					for n := 0; err == nil && n < 20; n++ {
						record := fmt.Sprintf("[%03d %d %02d]", handle.Epoch.Number, c, n)
						var offset int64
						offset, err = client.Append(f.ctx, handle, []byte(record))
						mu.Lock()
						if n == 0 {
							owners[handle.Epoch.Number]++
						}
						if err == nil {
							acknowledged[offset] = record
						}
						mu.Unlock()
					}
					assert.True(f.t, err == nil || errors.Is(err, tier2.ErrNotOwner) && !errors.Is(err, tier2.ErrOutcomeUnknown), err)
				}
			})
		}
		group.Wait()
		f.Len(owners, 24, "each epoch has one owner")
		var want, previous string
		for len(acknowledged) > 0 {
			record := acknowledged[int64(len(want))]
			f.Greater(record, previous, "no hole, and no epoch after a higher one")
			delete(acknowledged, int64(len(want)))
			want, previous = want+record, record
		}
		f.holds(0, observer, want)
	})
}

func TestRolloverIntoChainPages(t *testing.T) {
	onBothStores(t, func(f fixture) {
		random := rand.New(rand.NewPCG(1, 2))
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 1, Quorum: fencing.Quorum{Ensemble: 3, Write: 2, Ack: 2}})
		writer := f.clients[0].NewWriterAt(f.ctx, handle, 0)
		var want []byte
		for i := range chain.Fanout + 6 {
			data := harness.RandomBytes(byte(i), 1+random.IntN(1+i%8*40_000))
			_, err := writer.Write(data)
			f.NoError(err)
			want = append(want, data...)
		}
		f.NoError(writer.Close())
		f.EqualValues(chain.Fanout+6, f.info(1, "s").Extents)
		f.Len(f.head(handle).Chain, 1+5)
		f.holds(1, handle, string(want))
		for range 50 {
			offset, buffer := random.IntN(len(want)), make([]byte, random.IntN(300_000))
			n, err := f.clients[2].Read(f.ctx, handle, int64(offset), buffer)
			f.NoError(err)
			f.True(bytes.Equal(want[offset:min(offset+len(buffer), len(want))], buffer[:n]), "at %d", offset)
		}

		aged := f.create("aged", tier2.CreateOptions{RolloverAge: time.Nanosecond})
		harness.Await(f.t, "it rolls over by age", func() bool { f.append(0, aged, "x"); return f.info(0, "aged").Extents > 1 })
	})
}

func TestAppendsTouchNoMetadata(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 2}, "a")
	f.Nodes[0].Metadata.Down.Store(true)
	for range 5 {
		f.append(0, handle, "b") // past the rollover size, too
	}
	f.holds(1, handle, "abbbbb")
}

func TestThousandConcurrentAppendsTouchNoMetadata(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	f.Nodes[0].Metadata.Down.Store(true)
	var outcomes []<-chan error
	for range 1000 {
		outcomes = append(outcomes, f.appendAsync(0, handle, []byte("b")))
	}
	for _, outcome := range outcomes {
		f.NoError(harness.Receive(t, "an append", outcome))
	}
	f.EqualValues(1001, f.info(1, "s").Length)
}

func TestIOInterfaces(t *testing.T) {
	f := start(t)
	handle, want := f.create("s", tier2.CreateOptions{}), harness.RandomBytes(1, 300)
	writer := f.clients[0].NewWriter(f.ctx, handle)
	_, err := io.Copy(writer, iotest.OneByteReader(bytes.NewReader(want)))
	f.NoError(err)
	f.NoError(writer.Flush())
	f.EqualValues(len(want), writer.Acknowledged())
	reader := f.clients[1].NewReader(f.ctx, handle)
	f.NoError(iotest.TestReader(reader, want))

	_, err = reader.Seek(0, io.SeekEnd)
	f.NoError(err)
	_, err = writer.Write([]byte("more"))
	f.NoError(err)
	f.NoError(writer.Close())
	rest, err := io.ReadAll(reader)
	f.NoError(err)
	f.Equal("more", string(rest))

	misplaced := f.clients[0].NewWriterAt(f.ctx, handle, int64(len(want)+3))
	_, _ = misplaced.Write([]byte("x"))
	_, _ = misplaced.Write([]byte("this one would fit"))
	f.failure(misplaced.Close(), tier2.ErrBadOffset, "s")
	f.holds(0, handle, string(want)+"more")
}

func TestLimits(t *testing.T) {
	onBothStores(t, func(f fixture) {
		client := f.clients[0]
		for _, name := range []string{"a/b", "/", ".", "..", " ", "a#$ b", "名\n\x1b", strings.Repeat("é", tier2.MaxNameBytes/2)} {
			f.holds(1, f.create(name, tier2.CreateOptions{}, name), name)
		}
		for name, want := range map[string]error{
			"": tier2.ErrInvalidArgument, "a\x00": tier2.ErrInvalidArgument, "\xff": tier2.ErrInvalidArgument,
			strings.Repeat("x", tier2.MaxNameBytes+1): tier2.ErrTooLarge,
		} {
			_, err := client.Create(f.ctx, name, tier2.CreateOptions{})
			f.ErrorIs(err, want)
		}
		for quorum, want := range map[fencing.Quorum]error{
			{Ensemble: 2, Write: 3, Ack: 2}: tier2.ErrInvalidArgument, {Ensemble: 4, Write: 3, Ack: 2}: tier2.ErrTooFewBookies,
		} {
			_, err := client.Create(f.ctx, "s", tier2.CreateOptions{Quorum: quorum})
			f.Contains(f.failure(err, want, "s").Detail, quorum.String())
		}

		handle := f.create("s", tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
		largest := bytes.Repeat(harness.RandomBytes(2, 1<<20+1), 64)
		_, err := client.Append(f.ctx, handle, largest[:tier2.MaxWriteBytes+1])
		f.failure(err, tier2.ErrTooLarge, "s")
		f.NoError(client.Write(f.ctx, handle, 0, largest[:tier2.MaxWriteBytes]))
		n, err := client.Read(f.ctx, handle, tier2.MaxWriteBytes-100, largest[:200])
		f.NoError(err)
		f.Equal(largest[tier2.MaxWriteBytes-100:tier2.MaxWriteBytes], largest[:n])
	})
}

func TestHealthAndReflection(t *testing.T) {
	f := start(t)
	const service = "daybook.storage.v1.StorageService"
	conn := f.Nodes[0].Conn()
	stream, err := reflectionv1.NewServerReflectionClient(conn).ServerReflectionInfo(f.ctx)
	f.NoError(err)
	f.NoError(stream.Send(&reflectionv1.ServerReflectionRequest{
		MessageRequest: &reflectionv1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service},
	}))
	described, err := stream.Recv()
	f.NoError(err)
	f.NotEmpty(described.GetFileDescriptorResponse().GetFileDescriptorProto())
	for _, want := range []healthv1.HealthCheckResponse_ServingStatus{healthv1.HealthCheckResponse_SERVING, healthv1.HealthCheckResponse_NOT_SERVING} {
		health, err := healthv1.NewHealthClient(conn).Check(f.ctx, &healthv1.HealthCheckRequest{Service: service})
		f.NoError(err)
		f.Equal(want, health.Status)
		f.Nodes[0].Drain()
	}
}
