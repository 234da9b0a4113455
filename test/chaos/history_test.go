package chaos

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

const headerBytes = 8

// record is one write to a segment, or one record of a log. Its bytes are its id followed by data derived
// from the id, so the final content shows which write is where.
type record struct {
	id, size int
	epoch    int64
	// call and ended are when the write was sent and answered, by history.now.
	call, ended int64
	err         error
	// told is the position that the acknowledgement gave, or -1 if it gave none.
	told int64
}

func (r *record) bytes() []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(r.id)), harness.RandomBytes(byte(r.id), r.size-headerBytes)...)
}

// The inputs of the model. Positions count bytes in a segment and records in a log, from 0.
type (
	opened   struct{ epoch int64 }
	appended struct{ epoch, from, to int64 }
	sawEnd   struct{ end int64 }
)

type state struct{ epoch, end int64 }

// model is the specification against which Porcupine checks a history: an append-only sequence that takes
// writes only from its latest owner.
var model = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(current, input, _ any) (bool, any) {
		s := current.(state)
		switch op := input.(type) {
		case opened:
			return op.epoch > s.epoch, state{op.epoch, s.end}
		case appended:
			return op.epoch == s.epoch && op.from == s.end, state{s.epoch, op.to}
		}
		return input.(sawEnd).end == s.end, s
	},
	DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%#v", input) },
}

// history is all that clients were told about one segment or log.
type history struct {
	began      time.Time
	mu         sync.Mutex
	records    []*record
	operations []porcupine.Operation
	glimpses   []glimpse
	// alarms are errors that no fault excuses.
	alarms       []error
	acknowledged atomic.Int64
}

// glimpse is the checksum of what a reader got between two positions.
type glimpse struct {
	from, to int64
	sum      uint32
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *history) note(client int, call int64, input any) {
	h.locked(func() {
		h.operations = append(h.operations, porcupine.Operation{ClientId: client, Input: input, Call: call, Return: h.now()})
	})
}

func (h *history) newRecord(epoch int64, size int) *record {
	r := &record{size: size, epoch: epoch, call: h.now(), err: context.Canceled, told: -1}
	h.locked(func() { r.id, h.records = len(h.records), append(h.records, r) })
	return r
}

func (h *history) answer(r *record, told int64, err error) {
	h.locked(func() { r.ended, r.told, r.err = h.now(), told, err })
	if err == nil {
		h.acknowledged.Add(1)
	}
}

func wasRefused(err error) bool {
	typed, ok := errors.AsType[*tier2.Error](err)
	return ok && !typed.MaybeApplied
}

// check compares the history with the final content. The content shows where each write was stored, and
// whether a write of unknown outcome was stored at all. width is how many positions a record takes.
func (h *history) check(content []byte, width func(*record) int64) error {
	operations, stored, byteAt := slices.Clone(h.operations), map[int]bool{}, map[int64]int{0: 0}
	for position, at := int64(0), 0; at < len(content); byteAt[position] = at {
		id := int(binary.BigEndian.Uint64(content[at:]))
		if id < 0 || id >= len(h.records) || stored[id] || !bytes.HasPrefix(content[at:], h.records[id].bytes()) {
			return fmt.Errorf("the write at %d is torn, changed or there twice", position)
		}
		r := h.records[id]
		if wasRefused(r.err) || r.err == nil && r.told >= 0 && r.told != position {
			return fmt.Errorf("the write at %d was told %d, %w", position, r.told, r.err)
		}
		op := porcupine.Operation{Input: appended{r.epoch, position, position + width(r)}, Call: r.call, Return: r.ended}
		if r.err != nil {
			op.Return = math.MaxInt64
		}
		operations, stored[id], position, at = append(operations, op), true, position+width(r), at+r.size
	}
	for _, r := range h.records {
		if r.err == nil && !stored[r.id] {
			return fmt.Errorf("write %d of %d, of epoch %d, was acknowledged at %s and position %d, and is lost; the next is stored: %t",
				r.id, len(h.records), r.epoch, h.began.Add(time.Duration(r.ended)).Format("15:04:05.000"), r.told, stored[r.id+1])
		}
	}
	for _, g := range h.glimpses {
		from, fromOK := byteAt[g.from]
		if to, toOK := byteAt[g.to]; !fromOK || !toOK || crc32.ChecksumIEEE(content[from:to]) != g.sum {
			return fmt.Errorf("a reader got other data from %d to %d", g.from, g.to)
		}
	}
	if result := porcupine.CheckOperationsTimeout(model, operations, harness.Patience); result != porcupine.Ok {
		return fmt.Errorf("the history is not linearizable (%s); see %s", result, draw(operations))
	}
	return errors.Join(h.alarms...)
}

func draw(operations []porcupine.Operation) string {
	_, info := porcupine.CheckOperationsVerbose(model, operations, harness.Patience)
	path := filepath.Join(harness.Root(), ".cache", "chaos-history.html")
	if err := porcupine.VisualizePath(model, info, path); err != nil {
		return err.Error()
	}
	return path
}

func TestTheCheckFindsEachKindOfBreach(t *testing.T) {
	for want, breach := range map[string]func(h *history, a, b *record) []byte{
		"is lost":    func(_ *history, a, _ *record) []byte { return a.bytes() },
		"torn":       func(_ *history, a, b *record) []byte { return append(a.bytes(), b.bytes()[:9]...) },
		"twice":      func(_ *history, a, b *record) []byte { return slices.Concat(a.bytes(), b.bytes(), a.bytes()) },
		"was told":   func(_ *history, _, b *record) []byte { b.err = &tier2.Error{Kind: tier2.ErrNotOwner}; return nil },
		"other data": func(h *history, _, _ *record) []byte { h.glimpses = []glimpse{{0, 1, 7}}; return nil },
		// A reader misses an acknowledged record; an old owner's is acknowledged after a takeover.
		"not linearizable": func(h *history, _, _ *record) []byte { h.note(0, h.now(), sawEnd{1}); return nil },
		"Illegal": func(h *history, _, b *record) []byte {
			h.note(0, h.now(), opened{2})
			b.call, b.ended = h.now()+1, h.now()+2e9
			return nil
		},
	} {
		h, one := &history{began: time.Now()}, func(*record) int64 { return 1 }
		h.note(0, 0, opened{1})
		a, b := h.newRecord(1, 10), h.newRecord(1, 10)
		h.answer(a, 0, nil)
		h.answer(b, 1, nil)
		content := append(a.bytes(), b.bytes()...)
		require.NoError(t, h.check(content, one))
		if changed := breach(h, a, b); changed != nil {
			content = changed
		}
		require.ErrorContains(t, h.check(content, one), want)
	}
}
