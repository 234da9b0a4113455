package ledger

import (
	"github.com/daybook-storage/daybook/internal/summons"
)

func (c *Client) enrol(id uint64, w *Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writers[id] = w
}

func (c *Client) strikeOff(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.writers, id)
}

// answerSummonses speaks for all of the client's writers, so that an idle one needs
// no watch. Repair recovers the ledger of a writer that does not answer.
func (c *Client) answerSummonses() {
	for c.ctx.Err() == nil {
		summons.Follow(c.ctx, c.store, func(s summons.Summons) {
			c.mu.Lock()
			w := c.writers[s.Ledger]
			c.mu.Unlock()
			if w != nil {
				w.do(func() { w.state.Summon(s.Number, s.Leave) })
			}
		})
		pause(c.ctx, followRetry)
	}
}
