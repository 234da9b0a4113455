package tier2_test

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

var modelSeeds = flag.Int("model-seeds", 3, "how many seeds the model test runs")

// modelSegment is a segment as a byte slice.
type modelSegment struct {
	data         []byte
	start        int64
	sealed       bool
	twoCopies    bool
	attribute    []byte
	owner, stale tier2.Handle
}

type model struct {
	fixture
	random   *rand.Rand
	segments map[string]*modelSegment
}

func TestRandomOperationsMatchAByteSlice(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*modelSeeds) {
		t.Run(fmt.Sprint("Seed", seed), func(t *testing.T) {
			m := model{start(t), rand.New(rand.NewPCG(seed, 0)), map[string]*modelSegment{}}
			for range 400 {
				m.step()
			}
			m.Audit()
			for name, s := range m.segments {
				m.holds(1, s.owner, string(s.data[s.start:]))
				m.Equal(s.sealed, m.info(2, name).Sealed)
			}
		})
	}
}

// expect requires the first of refusals that applies, or success, and reports success.
func (m model) expect(err error, refusals ...error) bool {
	m.t.Helper()
	want := cmp.Or(refusals...)
	m.ErrorIs(err, want)
	m.NotErrorIs(err, tier2.ErrOutcomeUnknown)
	return want == nil
}

func when(condition bool, err error) error {
	if condition {
		return err
	}
	return nil
}

func (m model) name() string { return string(rune('a' + m.random.IntN(4))) }

func (m model) step() {
	client, name := m.clients[m.random.IntN(3)], m.name()
	s := m.segments[name]
	if s == nil {
		quorum := []fencing.Quorum{{}, {Ensemble: 3, Write: 2, Ack: 2}}[m.random.IntN(2)]
		handle, err := client.Create(m.ctx, name, tier2.CreateOptions{RolloverBytes: 1 << m.random.IntN(22), Quorum: quorum})
		m.NoError(err)
		m.segments[name] = &modelSegment{owner: handle, stale: handle, twoCopies: quorum.Write == 2}
		return
	}
	handle := s.owner
	if m.random.IntN(8) == 0 {
		handle = s.stale
	}
	notOwner, length := when(handle != s.owner, tier2.ErrNotOwner), int64(len(s.data))
	offset := m.random.Int64N(length + 2)
	choice := m.random.IntN(100)
	m.t.Log(choice, name, handle.Epoch, offset)
	switch {
	case choice < 40:
		data := harness.RandomBytes(byte(offset), m.random.IntN(1+1<<m.random.IntN(18)))
		if choice > 3 {
			offset = length
		}
		if m.expect(client.Write(m.ctx, handle, offset, data), when(s.sealed, tier2.ErrSealed), notOwner, when(offset != length, tier2.ErrBadOffset)) {
			s.data = append(s.data, data...)
		}
	case choice < 58:
		m.read(client, s, offset)
	case choice < 68:
		seal := !s.sealed && choice < 62
		if change := map[bool]func(context.Context, tier2.Handle) error{true: client.Seal, false: client.Unseal}[seal]; m.expect(change(m.ctx, handle), notOwner) {
			s.sealed = seal
		}
	case choice < 76:
		m.concat(client, s, handle, m.name())
	case choice < 80:
		if m.expect(client.Truncate(m.ctx, handle, offset), notOwner, when(offset > length, tier2.ErrOutOfRange)) {
			s.start = max(s.start, offset)
		}
	case choice < 83:
		if value := fmt.Sprint(offset); m.expect(client.UpdateAttributes(m.ctx, handle, set("k", value)), notOwner) {
			s.attribute = []byte(value)
		}
	case choice < 91:
		owner, err := client.OpenWrite(m.ctx, name, tier2.NextEpoch)
		m.NoError(err)
		s.owner, s.stale = owner, s.owner
	case choice < 92:
		if m.expect(client.Delete(m.ctx, handle), notOwner) {
			delete(m.segments, name)
		}
	case choice < 97:
		m.Audit()
	default:
		node := m.Nodes[m.random.IntN(3)]
		if choice == 99 {
			node.Drain()
		}
		node.Stop()
		node.Start()
	}
}

func (m model) read(client *tier2.Client, s *modelSegment, offset int64) {
	got := make([]byte, m.random.IntN(1+1<<m.random.IntN(20)))
	n, err := client.Read(m.ctx, s.stale, offset, got)
	if m.expect(err, when(offset < s.start, tier2.ErrTruncated), when(offset > int64(len(s.data)), tier2.ErrOutOfRange)) {
		m.True(bytes.Equal(s.data[offset:min(int(offset)+len(got), len(s.data))], got[:n]))
	}
	info, err := client.Info(m.ctx, s.owner.Name)
	m.NoError(err)
	m.Equal([]any{int64(len(s.data)), s.start, s.sealed, s.owner.Epoch, s.attribute}, []any{info.Length, info.StartOffset, info.Sealed, info.Epoch, info.Attributes["k"]})
}

func (m model) concat(client *tier2.Client, target *modelSegment, handle tier2.Handle, name string) {
	source := m.segments[name]
	if source == nil {
		return
	}
	if m.random.IntN(4) > 0 {
		m.NoError(client.Seal(m.ctx, source.owner))
		source.sealed = true
	}
	if m.expect(client.ConcatAt(m.ctx, handle, int64(len(target.data)), source.owner),
		when(source == target, tier2.ErrInvalidArgument), when(target.sealed, tier2.ErrSealed), when(handle != target.owner, tier2.ErrNotOwner),
		when(!source.sealed, tier2.ErrFailedPrecondition), when(source.start > 0, tier2.ErrTruncated),
		when(source.twoCopies && !target.twoCopies && len(source.data) > 0, tier2.ErrFailedPrecondition)) {
		target.data = append(target.data, source.data...)
		delete(m.segments, name)
	}
}
