package chaos

import (
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

// tier is one client's connection to a segment or log. It hides the difference between the two.
type tier interface {
	open(ctx context.Context) (epoch int64, err error)
	// append sends records without waiting between them, and notes each one's outcome in the history.
	append(ctx context.Context, records []*record) error
	// read returns the data from a position on, and the position after it.
	read(ctx context.Context, from int64) (data []byte, end int64, err error)
	// width is how many positions a record takes: its size in a segment, and 1 in a log.
	width(*record) int64
	remove(ctx context.Context) error
}

// subject is a segment or log, and its history.
type subject struct {
	*history
	name    string
	quorum  fencing.Quorum
	connect func(t *testing.T, s *subject, addresses []string) tier
}

const rolloverBytes = 256 << 10

type segment struct {
	*subject
	client *tier2.Client
	handle tier2.Handle
	reads  int
}

func connectSegment(t *testing.T, s *subject, addresses []string) tier {
	client, err := tier2.Dial(t.Context(), addresses, tier2.Options{})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return &segment{subject: s, client: client}
}

func (s *segment) open(ctx context.Context) (int64, error) {
	handle, err := s.client.OpenWrite(ctx, s.name, tier2.NextEpoch)
	if errors.Is(err, tier2.ErrNotFound) && s.acknowledged.Load() == 0 {
		handle, err = s.client.Create(ctx, s.name, tier2.CreateOptions{Quorum: s.quorum, RolloverBytes: rolloverBytes})
	}
	s.handle = handle
	return handle.Epoch.Number, err
}

func (s *segment) append(ctx context.Context, records []*record) error {
	if len(records) == 1 {
		offset, err := s.client.Append(ctx, s.handle, records[0].bytes())
		s.answer(records[0], offset, err)
		return err
	}
	writer := s.client.NewWriter(ctx, s.handle)
	for _, r := range records {
		_, _ = writer.Write(r.bytes())
	}
	err, acknowledged := writer.Close(), writer.Acknowledged()
	for _, r := range records {
		if acknowledged -= int64(r.size); acknowledged >= 0 {
			s.answer(r, -1, nil)
		} else {
			s.answer(r, -1, err)
		}
	}
	return err
}

func (s *segment) read(ctx context.Context, from int64) ([]byte, int64, error) {
	// Info is exact by asking ZooKeeper, and a read to the end by a gateway's cache and a fence check. They take turns.
	s.reads++
	if s.reads%2 == 0 && s.handle.Incarnation != 0 {
		return s.readToEnd(ctx, from)
	}
	info, err := s.client.Info(ctx, s.name)
	if err != nil {
		return nil, 0, err
	}
	data := make([]byte, max(0, info.Length-from))
	_, err = s.client.Read(ctx, tier2.Handle{Name: s.name, Incarnation: info.Incarnation}, from, data)
	return data, info.Length, err
}

func (s *segment) readToEnd(ctx context.Context, from int64) (data []byte, end int64, _ error) {
	buffer := make([]byte, 512<<10)
	for {
		n, err := s.client.Read(ctx, s.handle, from+int64(len(data)), buffer)
		data = append(data, buffer[:n]...)
		if err != nil || n < len(buffer) {
			return data, from + int64(len(data)), err
		}
	}
}

func (s *segment) width(r *record) int64            { return int64(r.size) }
func (s *segment) remove(ctx context.Context) error { return s.client.Delete(ctx, s.handle) }

type log struct {
	*subject
	client *tier1.Client
	owned  *tier1.Log
}

func connectLog(t *testing.T, s *subject, addresses []string) tier {
	client, err := tier1.Dial(t.Context(), addresses, tier1.Options{})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return &log{subject: s, client: client}
}

func (l *log) open(ctx context.Context) (int64, error) {
	if l.owned != nil {
		_ = l.owned.Close(ctx)
	}
	var err error
	if l.owned, err = l.client.Open(ctx, l.name, tier1.OpenOptions{Quorum: l.quorum, RolloverBytes: rolloverBytes}); err != nil {
		return 0, err
	}
	return l.owned.Epoch(), nil
}

func (l *log) append(ctx context.Context, records []*record) error {
	for _, r := range records {
		if err := l.owned.AppendAsync(ctx, r.bytes(), func(address int64, err error) { l.answer(r, address-1, err) }); err != nil {
			l.answer(r, -1, err)
		}
	}
	return l.owned.Flush(ctx)
}

func (l *log) read(ctx context.Context, from int64) (data []byte, end int64, _ error) {
	end = from
	for record, err := range l.client.Read(ctx, l.name, from+1) {
		if err != nil {
			return nil, 0, err
		}
		data, end = append(data, record.Data...), end+1
	}
	return data, end, nil
}

func (l *log) width(*record) int64              { return 1 }
func (l *log) remove(ctx context.Context) error { return l.client.Delete(ctx, l.name) }

// worker is one of the clients that compete for a segment or log. It reads, and now and then takes over and
// writes until a write fails.
type worker struct {
	tier
	history *history
	id      int
	random  *rand.Rand
	// epoch is 0 while the worker is not an owner. seen is the position up to which it has read.
	epoch, seen int64
}

func (w *worker) takeOver(ctx context.Context) (err error) {
	call := w.history.now()
	if w.epoch, err = w.open(ctx); err == nil {
		w.history.note(w.id, call, opened{w.epoch})
	}
	return err
}

func (w *worker) write(ctx context.Context) error {
	records := make([]*record, []int{1, 1, 2, 6}[w.random.IntN(4)])
	for i := range records {
		size := 2 << 10
		if choice := w.random.IntN(150); choice < 2 {
			size = 4<<20 - headerBytes // a burst of frames
		} else if choice < 7 {
			size = 300 << 10 // several entries, which go straight into a table
		}
		records[i] = w.history.newRecord(w.epoch, headerBytes+1+w.random.IntN(size))
	}
	err := w.append(ctx, records)
	if err != nil {
		w.epoch = 0
	}
	return err
}

func (w *worker) look(ctx context.Context) error {
	h, call := w.history, w.history.now()
	data, end, err := w.read(ctx, w.seen)
	if err == nil {
		h.note(w.id, call, sawEnd{end})
		h.locked(func() { h.glimpses = append(h.glimpses, glimpse{w.seen, end, crc32.ChecksumIEEE(data)}) })
		w.seen = end
	}
	return err
}

// run takes a random step every 50 ms until stop is closed. The pace bounds the load and the history's size.
func (w *worker) run(ctx context.Context, stop <-chan struct{}) {
	pace := time.NewTicker(50 * time.Millisecond)
	defer pace.Stop()
	for {
		select {
		case <-stop:
			return
		case <-pace.C:
		}
		step := w.look
		if choice := w.random.IntN(100); choice < 2 {
			step = w.takeOver
		} else if w.epoch != 0 && choice < 85 {
			step = w.write
		}
		if err := step(ctx); err != nil && !slices.ContainsFunc(excused, func(kind error) bool { return errors.Is(err, kind) }) {
			w.history.locked(func() { w.history.alarms = append(w.history.alarms, err) })
		}
	}
}

// excused are the errors that the faults may rightly cause. Any other fails the test.
var excused = []error{tier2.ErrNotOwner, tier2.ErrUnavailable, tier2.ErrTooFewBookies, context.Canceled}
