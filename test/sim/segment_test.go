package sim

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

// segmentClient is the user of a segment.
type segmentClient struct {
	*client
	handle   tier2.Handle
	writerID []byte
	sources  int
}

func newSegmentClient(c *client) (user, int) { return &segmentClient{client: c}, 3 }

func (c *segmentClient) open(g *gateway) (err error) {
	options := storageledger.OpenOptions{Mode: tier2.ModeWrite}
	c.note(func(s *stream) {
		if !s.calm() && s.chance(0.3) {
			options.Epoch = s.owner.Number + s.random.Int64N(2)
		}
	})
	handle, err := g.segments.Open(c.ctx, name, options)
	if errors.Is(err, tier2.ErrNotFound) && !c.tier.deletes {
		handle, err = g.segments.Create(c.ctx, name, tier2.CreateOptions{RolloverBytes: oneOf[int64](c.random, 1, 30, 1000)})
	}
	if err == nil {
		c.handle, c.writerID = handle, binary.BigEndian.AppendUint64(nil, c.random.Uint64())
		c.opened(handle.Epoch, handle.Epoch.Automatic)
		err = c.whenCalmUnseal(g)
	}
	return err
}

func (c *segmentClient) whenCalmUnseal(g *gateway) error {
	var calm bool
	if c.note(func(s *stream) { calm = s.calm() }); calm {
		return g.segments.Unseal(c.ctx, c.handle, nil)
	}
	return nil
}

func (c *segmentClient) submit(appender *storageledger.Appender, w *write, done func(int64, error)) {
	request := storageledger.Write{WriterID: c.writerID, Sequence: uint64(w.id), KnownLength: new(int64)}
	for i := range w.units {
		request.Data = append(request.Data, w.unit(i))
	}
	if err := appender.Submit(request, done); err != nil {
		done(0, err)
	}
}

// flush submits pending writes. If it is not patient it leaves them in flight, so that they race with the
// next attempt.
func (c *segmentClient) flush(g *gateway, patient bool) (err error) {
	appender, sent := g.segments.NewAppender(c.ctx, c.handle), c.pending[:min(len(c.pending), 8)]
	outcomes := make(chan error, len(sent))
	for _, w := range sent {
		c.pause(time.Millisecond, func(*stream) { w.sent++ })
		c.submit(appender, w, func(offset int64, err error) {
			c.tier.post(fmt.Sprint(" answer ", w.id), func() {
				if err == nil {
					c.tier.stream.acknowledged(w, offset/unitBytes)
				} else if w.sent == 1 && errors.Is(err, tier2.ErrNotOwner) && !errors.Is(err, tier2.ErrOutcomeUnknown) {
					c.tier.stream.refused(w)
				}
			})
			outcomes <- err
		})
	}
	for i := 0; patient && err == nil && i < len(sent); i++ {
		if err = <-outcomes; err == nil {
			c.pending = c.pending[1:]
		}
	}
	return err
}

func (c *segmentClient) start(g *gateway) (int64, error) {
	info, err := g.segments.Info(c.ctx, name, 0)
	return info.StartOffset / unitBytes, err
}

func (c *segmentClient) read(g *gateway, from int64) (data []byte, err error) {
	cursor, err := g.segments.NewCursor(c.ctx, c.handle, from*unitBytes, storageledger.ToEnd)
	for err == nil {
		var piece []byte
		piece, err = cursor.Next(c.ctx)
		data = append(data, piece...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data, err
}

func (c *segmentClient) truncate(g *gateway, position int64) error {
	return g.segments.Truncate(c.ctx, c.handle, position*unitBytes, nil)
}

// remove deletes the segment under the present owner's epoch, so that the owner's writes race with the
// deletion.
func (c *segmentClient) remove(g *gateway) error {
	listed, _, err := g.segments.List(c.ctx, name, "", 1)
	if err != nil || len(listed) == 0 {
		return cmp.Or(err, tier2.ErrNotFound)
	}
	if listed[0].Length < 0 {
		c.note(func(s *stream) { s.reach("a lost tail") })
	}
	return g.segments.Delete(c.ctx, tier2.Handle{Name: name, Incarnation: listed[0].Incarnation, Epoch: listed[0].Epoch, Mode: tier2.ModeWrite})
}

func (c *segmentClient) extra(g *gateway) error {
	if c.random.IntN(2) == 0 {
		return errors.Join(g.segments.Seal(c.ctx, c.handle, nil), g.segments.Unseal(c.ctx, c.handle, nil))
	}
	c.sources++
	source, err := g.segments.Create(c.ctx, fmt.Sprint(c.name, c.sources), tier2.CreateOptions{})
	if err != nil {
		return err
	}
	var w *write
	c.note(func(s *stream) { w = s.newWrite(c.epoch, 2, nil) })
	written := make(chan error, 1)
	c.submit(g.segments.NewAppender(c.ctx, source), w, func(_ int64, err error) { written <- err })
	err = <-written
	if c.note(func(*stream) {}); err != nil {
		return err
	}
	if err := g.segments.Seal(c.ctx, source, nil); err != nil {
		return err
	}
	info, err := g.segments.Info(c.ctx, name, 0)
	if err == nil {
		err = g.segments.Concat(c.ctx, c.handle, source, &info.Length, nil)
	}
	if err == nil {
		c.note(func(s *stream) { s.reach("a concat"); s.acknowledged(w, info.Length/unitBytes) })
	}
	return err
}
