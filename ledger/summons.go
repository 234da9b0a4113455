package ledger

import (
	"maps"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster/rollover"
)

// enrol looks for a summons that came while the ledger was being created.
func (c *Client) enrol(w *Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writers[w] = struct{}{}
	if s, found := c.summonses[w.ID()]; found {
		go w.summon(s)
	}
}

func (w *Writer) summon(s rollover.Summons) { w.do(func() { w.state.Summon(s.Number, s.Leave) }) }

func (c *Client) strikeOff(w *Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.writers, w)
}

// answerSummonses speaks for all of the client's writers, so that an idle one needs
// no watch. Repair recovers the ledger of a writer that does not answer.
func (c *Client) answerSummonses() {
	for c.ctx.Err() == nil {
		rollover.Follow(c.ctx, c.store, func(list map[uint64]rollover.Summons) {
			c.mu.Lock()
			c.summonses = list
			writers := maps.Clone(c.writers)
			c.mu.Unlock()
			for w := range writers {
				if s, found := list[w.ID()]; found {
					w.summon(s)
				}
			}
		})
		_ = background.Pause(c.ctx, followRetry)
	}
}
