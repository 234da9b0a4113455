package backup_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func (m *model) checkFormat1(findings []string) {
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

// The last restore uses an older backup than the restore before it.
func TestAtFormat1EveryAcknowledgedWriteOutlivesTheMetadata(t *testing.T) {
	t.Parallel()
	// These two seeds trim a striped ledger.
	seeds := []uint64{30, 44}
	for seed := range *modelSeeds {
		seeds = append(seeds, 101+seed)
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{fixture: startAtFormat1(t, 4), Rand: rand.New(rand.NewPCG(seed, 0))}
			var saved []byte
			for round := range 2 {
				for step := range 30 {
					if m.step(); step == 12 && (round == 0 || seed%2 == 0) {
						saved = m.save()
					}
				}
				m.confirm()
				m.NoError(m.Nodes[0].Tidy())
				m.checkFormat1(m.restoreFormat1(saved))
			}
			m.confirm()
			m.Audit()
		})
	}
}
