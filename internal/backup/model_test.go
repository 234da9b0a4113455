package backup_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

var modelSeeds = flag.Uint64("model-seeds", 1, "how many further seeds the model test runs")

// stream is a segment and a log of one name, with the same writes.
type stream struct {
	name    string
	segment tier2.Handle
	log     *tier1.Log
	writes  []string
	// truncated is how many writes have been truncated away.
	truncated int
	deleted   bool
}

func (s *stream) start() int64 { return int64(len(strings.Join(s.writes[:s.truncated], ""))) }

type model struct {
	*fixture
	*rand.Rand
	streams []*stream
}

func (m *model) own(s *stream, options tier1.OpenOptions) {
	var err error
	s.segment, err = m.segments.OpenWrite(m.ctx, s.name, tier2.NextEpoch)
	m.NoError(err)
	log, err := m.logs.Open(m.ctx, s.name, options)
	m.NoError(err)
	s.log = log
	m.t.Cleanup(func() { _ = log.Close(m.ctx) })
}

func (m *model) write(s *stream) {
	data := string(harness.RandomBytes(byte(m.IntN(256)), 1+m.IntN([]int{20, 20, 20, 20, 200_000}[m.IntN(5)])))
	m.append(s.segment, data)
	_, err := s.log.Append(m.ctx, []byte(data))
	m.NoError(err)
	s.writes = append(s.writes, data)
}

func (m *model) step() {
	if len(m.streams) < 2 || m.IntN(20) == 0 {
		s, rollover := &stream{name: fmt.Sprint("s", len(m.streams))}, []int64{0, 300_000}[m.IntN(2)]
		quorum := []fencing.Quorum{{}, {Ensemble: 4, Write: 2, Ack: 2}}[m.IntN(2)]
		m.create(s.name, tier2.CreateOptions{Quorum: quorum, RolloverBytes: rollover})
		m.own(s, tier1.OpenOptions{Quorum: quorum, RolloverBytes: rollover})
		m.write(s)
		m.streams = append(m.streams, s)
	}
	s := m.streams[m.IntN(len(m.streams))]
	switch choice := m.IntN(30); {
	case s.deleted:
	case choice == 0 && s != m.streams[0]:
		m.NoError(m.segments.Delete(m.ctx, s.segment))
		m.NoError(m.logs.Delete(m.ctx, s.name))
		s.deleted = true
	case choice < 3 && s.truncated < len(s.writes)-1:
		s.truncated += 1 + m.IntN(len(s.writes)-1-s.truncated)
		m.NoError(m.segments.Truncate(m.ctx, s.segment, s.start()))
		m.NoError(s.log.Truncate(m.ctx, int64(s.truncated)))
	case choice < 6:
		m.confirm()
		m.NoError(m.Nodes[0].Tidy())
	case choice < 7 && m.Nodes[0].Config.MaxFormat != cluster.Format1:
		m.Nodes[m.IntN(len(m.Nodes))].RenewJournal()
	case choice < 9:
		for range 9 {
			m.own(s, tier1.OpenOptions{})
			m.write(s)
		}
	default:
		m.write(s)
	}
}

func (m *model) check() {
	for _, s := range m.streams {
		if s.deleted {
			_, err := m.segments.Info(m.ctx, s.name)
			m.ErrorIs(err, tier2.ErrNotFound)
			_, err = m.logs.Info(m.ctx, s.name)
			m.ErrorIs(err, tier1.ErrNotFound)
			continue
		}
		m.True(strings.Join(s.writes[s.truncated:], "") == m.read(s.name, s.start()), s.name)
		m.True(m.logHolds(s.name, s), s.name)
		before := s.segment
		m.own(s, tier1.OpenOptions{})
		m.Equal([]any{before.Incarnation, before.Epoch.Number + 1}, []any{s.segment.Incarnation, s.segment.Epoch.Number})
		m.write(s)
	}
}

func (m *model) logHolds(name string, s *stream) bool {
	next := s.truncated
	for record, err := range m.logs.Read(m.ctx, name, int64(next+1)) {
		if err != nil || next == len(s.writes) || string(record.Data) != s.writes[next] {
			return false
		}
		next++
	}
	return next == len(s.writes)
}

// The rounds meet a wipe, a rollback, and a rollback to before a restore. A bookie is absent from each.
func TestEveryAcknowledgedChangeOutlivesTheMetadata(t *testing.T) {
	t.Parallel()
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{fixture: start(t, 4), Rand: rand.New(rand.NewPCG(seed, 0))}
			var putBack func()
			for round := range 3 {
				for step := range 15 {
					if m.step(); step == 5 && round == 1 {
						putBack = m.store.Copy()
					}
				}
				m.create(fmt.Sprint("last", round), tier2.CreateOptions{})
				m.crash()
				before, absent := m.records(), m.Nodes[m.IntN(len(m.Nodes))]
				if round == 0 {
					m.store.Wipe()
				} else {
					putBack()
				}
				m.Empty(m.restore(backup.Options{}, absent))
				m.Equal(before, m.records())
				absent.Start()
				m.check()
			}
			m.confirm()
			m.Audit()
		})
	}
}
