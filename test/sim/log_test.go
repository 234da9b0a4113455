package sim

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/tier1"
)

// logClient is the user of a log.
type logClient struct {
	*client
	handle logs.Handle
	// next is the address of the first pending record.
	next     int64
	appender *logs.Appender
	through  *gateway
	streams  int
}

func newLogClient(c *client) (user, int) { return &logClient{client: c}, 1 }

func (c *logClient) open(g *gateway) error {
	handle, next, err := g.logs.Open(c.ctx, name, tier1.OpenOptions{MustExist: c.tier.deletes, RolloverBytes: oneOf[int64](c.random, 1, 20, 1000)})
	if err == nil {
		c.handle, c.next, c.appender = handle, next, nil
		c.opened(fencing.Epoch{Number: handle.Epoch}, true)
	}
	return err
}

// resume learns from a new appender which pending records are stored.
func (c *logClient) resume(g *gateway) (err error) {
	if c.appender, err = g.logs.NewAppender(c.ctx, c.handle); err != nil {
		return err
	}
	stored := c.appender.Next() - c.next
	c.note(func(s *stream) {
		s.require(stored >= 0 && stored <= int64(len(c.pending)), "%d of %d pending records are stored", stored, len(c.pending))
		for i := 0; s.violation == "" && i < int(stored); i++ {
			s.acknowledged(c.pending[i], c.next+int64(i)-1)
		}
	})
	c.pending, c.next, c.through = c.pending[stored:], c.next+stored, g
	return nil
}

// flush sends the pending records. If it is not patient, it leaves the sending to another goroutine and drops
// the appender, so that the records race with the client's next appender.
func (c *logClient) flush(g *gateway, patient bool) error {
	if c.appender == nil || c.through != g {
		if err := c.resume(g); err != nil {
			return err
		}
	}
	appender, sent := c.appender, slices.Clone(c.pending)
	if c.appender = nil; !patient {
		c.streams++
		c.note(func(*stream) {
			c.tier.start(fmt.Sprint(c.name, "-stream", c.streams), func(late *client) { _ = send(late, appender, sent) })
		})
		return nil
	}
	err := send(c.client, appender, sent)
	if err == nil {
		c.appender, c.pending, c.next = appender, nil, c.next+int64(len(sent))
	}
	return err
}

func send(c *client, appender *logs.Appender, writes []*write) (err error) {
	first := appender.Next()
	for i := 0; err == nil && i < len(writes); i++ {
		c.pause(5*time.Millisecond, func(*stream) { writes[i].sent++ })
		_, err = appender.Append(c.ctx, writes[i].unit(0))
	}
	durable, err := appender.Await(c.ctx, first+int64(len(writes))-1)
	c.note(func(s *stream) {
		for i := range durable - first {
			s.acknowledged(writes[i], first+i-1)
		}
		if errors.Is(err, tier1.ErrNotOwner) && !errors.Is(err, tier1.ErrOutcomeUnknown) && writes[durable-first].sent == 1 {
			s.refused(writes[durable-first])
		}
	})
	return err
}

func (c *logClient) start(g *gateway) (int64, error) {
	info, err := g.logs.Info(c.ctx, name)
	return info.FirstAddress - 1, err
}

func (c *logClient) read(g *gateway, from int64) (data []byte, err error) {
	cursor, err := g.logs.NewCursor(c.ctx, name, 0, from+1, 0)
	for err == nil {
		var records [][]byte
		records, err = cursor.Peek(c.ctx, math.MaxInt64)
		cursor.Discard(int64(len(records)))
		data = append(data, slices.Concat(records...)...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data, err
}

func (c *logClient) truncate(g *gateway, position int64) error {
	return g.logs.Truncate(c.ctx, c.handle, position)
}

func (c *logClient) remove(g *gateway) error { return g.logs.Delete(c.ctx, name, 0) }

func (c *logClient) extra(g *gateway) error { return c.check(g) }
