package format1_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/daybook-storage/daybook/fencing"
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
	// truncated counts writes.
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
	case choice < 9:
		for range 9 {
			m.own(s, tier1.OpenOptions{})
			m.write(s)
		}
	default:
		m.write(s)
	}
}

func (m *model) check(findings []string) {
	m.NotRegexp(`lost |doubtful `, strings.Join(findings, "\n"))
	for _, s := range m.streams {
		if s.deleted {
			_, err := m.segments.Info(m.ctx, s.name)
			m.ErrorIs(err, tier2.ErrNotFound)
			_, err = m.logs.Info(m.ctx, s.name)
			m.ErrorIs(err, tier1.ErrNotFound)
			continue
		}
		// A stream whose first entries are all gone has no name.
		names := [2]string{s.name, s.name}
		if _, err := m.segments.Info(m.ctx, s.name); err != nil && s.truncated > 0 {
			s.deleted, names[0] = true, m.lostSegment(s)
		}
		if _, err := m.logs.Info(m.ctx, s.name); err != nil && s.truncated > 0 {
			s.deleted, names[1] = true, m.lostLog(s)
		}
		m.True(strings.Join(s.writes[s.truncated:], "") == m.read(names[0], s.start()), s.name)
		m.True(m.logHolds(names[1], s), s.name)
		if m.ownOrDelete(s, names); !s.deleted {
			m.write(s)
		}
	}
}

func (m *model) ownOrDelete(s *stream, names [2]string) {
	if !s.deleted {
		m.own(s, tier1.OpenOptions{})
		return
	}
	handle, err := m.segments.OpenWrite(m.ctx, names[0], tier2.NextEpoch)
	m.NoError(err)
	m.NoError(m.segments.Delete(m.ctx, handle))
	m.NoError(m.logs.Delete(m.ctx, names[1]))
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

func (m *model) lostSegment(s *stream) (name string) {
	for info, err := range m.segments.List(m.ctx, "lost+found/", "") {
		m.NoError(err)
		if data, _ := m.tryRead(info.Name, s.start()); data == strings.Join(s.writes[s.truncated:], "") {
			name = info.Name
		}
	}
	return name
}

func (m *model) lostLog(s *stream) (name string) {
	for info, err := range m.logs.List(m.ctx, "lost+found/", "") {
		if m.NoError(err); m.logHolds(info.Name, s) {
			name = info.Name
		}
	}
	return name
}

// The last restore is from a backup older than the one before it.
func TestEveryAcknowledgedWriteOutlivesTheMetadata(t *testing.T) {
	t.Parallel()
	// These two trim a striped ledger.
	seeds := []uint64{30, 44}
	for seed := range *modelSeeds {
		seeds = append(seeds, 101+seed)
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{fixture: start(t, 4), Rand: rand.New(rand.NewPCG(seed, 0))}
			var saved []byte
			for round := range 2 {
				for step := range 30 {
					if m.step(); step == 12 && (round == 0 || seed%2 == 0) {
						saved = m.save()
					}
				}
				m.confirm()
				m.NoError(m.Nodes[0].Tidy())
				m.check(m.restore(saved))
			}
			m.confirm()
			m.Audit()
		})
	}
}
