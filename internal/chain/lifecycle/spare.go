package lifecycle

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
)

const (
	// spareLead is how long before a rollover the next ledger is created.
	spareLead = 5 * time.Second
	// spareTime is how long such a ledger is kept for its rollover. It is far less than the collector allows.
	spareTime = 30 * time.Second
)

// spares are the ledgers that were created ahead of a rollover, so that writes need not wait for that. Like any new
// ledger, a spare has a creation intent until it is linked, and so is not leaked by a crash.
type spares struct {
	mu sync.Mutex
	// byHead is keyed by head id.
	byHead map[uint64]*spare
}

type spare struct {
	// created is closed once the creation has ended. writer is nil if it has failed.
	created chan struct{}
	writer  ledgerapi.Writer
	expiry  *time.Timer
}

// isDueSoon reports whether a tail is past half of its size or age, and at its rate so far reaches the limit within spareLead.
func isDueSoon(size, maxBytes int64, age, maxAge time.Duration) bool {
	fullSoon := size > 0 && size >= maxBytes/2 && age.Seconds()*float64(maxBytes-size)/float64(size) < spareLead.Seconds()
	oldSoon := age >= maxAge/2 && maxAge-age < spareLead
	return fullSoon || oldSoon
}

// createSpare begins to create the next ledger of a head, unless it has one.
func (c *Chains[R]) createSpare(h catalog.Head[R]) {
	c.spares.mu.Lock()
	defer c.spares.mu.Unlock()
	if c.spares.byHead[h.ID] != nil {
		return
	}
	s := &spare{created: make(chan struct{}), expiry: time.AfterFunc(spareTime, func() { c.giveUpSpare(h.ID) })}
	c.spares.byHead[h.ID] = s
	go func() {
		defer close(s.created)
		// After a failure, the rollover creates a ledger itself.
		if writer, err := c.createLedger(c.Lifetime, h.Record); err == nil {
			s.writer = writer
		}
	}()
}

// takeSpare returns the spare ledger of a head, or nil. It waits for one that is being created.
func (c *Chains[R]) takeSpare(id uint64) ledgerapi.Writer {
	c.spares.mu.Lock()
	s := c.spares.byHead[id]
	delete(c.spares.byHead, id)
	c.spares.mu.Unlock()
	if s == nil {
		return nil
	}
	s.expiry.Stop()
	<-s.created
	return s.writer
}

func (c *Chains[R]) giveUpSpare(id uint64) {
	if writer := c.takeSpare(id); writer != nil {
		intents.GiveUp(c.Lifetime, c.Metadata, writer)
	}
}

func (c *Chains[R]) giveUpSpares() {
	c.spares.mu.Lock()
	ids := slices.Sorted(maps.Keys(c.spares.byHead))
	c.spares.mu.Unlock()
	for _, id := range ids {
		c.giveUpSpare(id)
	}
}
