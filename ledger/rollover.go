package ledger

import (
	"maps"
	"slices"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster/rollover"
)

// register makes a new writer receive rollover requests, including a request that was published while its ledger
// was being created.
func (c *Client) register(w *Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writers[w] = struct{}{}
	if request, found := c.rolloverRequests[w.ID()]; found {
		go w.requestRollover(request) // in a goroutine, because the caller holds w.mu
	}
}

func (w *Writer) requestRollover(request rollover.Request) {
	w.do(func() { w.state.RequestRollover(request.Number, request.Leave) })
}

func (c *Client) unregister(w *Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.writers, w)
}

func (c *Client) openWriters() []*Writer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.writers))
}

// watchRolloverRequests passes the auditor's rollover requests to the client's writers, until the client is
// closed. One watch serves all of them, so an idle writer costs the metadata store nothing. If a writer does
// not answer a request, repair takes the writer for dead and recovers its ledger.
func (c *Client) watchRolloverRequests() {
	for c.ctx.Err() == nil {
		rollover.Follow(c.ctx, c.store, func(list map[uint64]rollover.Request) {
			c.mu.Lock()
			c.rolloverRequests = list
			c.mu.Unlock()
			for _, w := range c.openWriters() {
				if request, found := list[w.ID()]; found {
					w.requestRollover(request)
				}
			}
		})
		_ = background.Pause(c.ctx, followRetry)
	}
}
