package ledger

import (
	"context"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// driver does a protocol machine's I/O. It has a goroutine only while events
// are waiting, and drains all that came meanwhile at once, which batches them.
type driver struct {
	client *Client
	ledger ledgerref.Ref
	terms  terms
	// ctx bounds the I/O.
	ctx context.Context
	// drained runs under mu after each Drain. What it returns runs next,
	// unlocked, and before the following Drain.
	drained func(protocol.Actions) func()

	mu                      sync.Mutex
	machine                 protocol.Machine
	dirty, running, ticking bool
}

// do gives the machine an event.
func (d *driver) do(event func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	event()
	d.drainSoon()
}

// drainSoon needs mu.
func (d *driver) drainSoon() {
	d.dirty = true
	if !d.running {
		d.running = true
		go d.run()
	}
}

func (d *driver) run() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.dirty {
		d.dirty = false
		actions := d.machine.Drain()
		after := d.drained(actions)
		if !d.ticking && d.machine.NeedsTick() {
			d.ticking = true
			time.AfterFunc(protocol.TickInterval, d.tick)
		}
		d.mu.Unlock()
		d.start(actions)
		after()
		d.mu.Lock()
	}
	d.running = false
}

func (d *driver) tick() {
	d.do(func() {
		d.ticking = false
		d.machine.Tick()
	})
}

// start begins the actions that both machines have. It does not block.
func (d *driver) start(actions protocol.Actions) {
	for _, add := range actions.Adds {
		ref, request := add.AddRef, add.Request(d.ledger)
		request.Tier1 = d.client.options.Tier1
		d.client.peer(add.To.ID).send(outgoing{
			add:      request,
			bytes:    add.Bytes,
			answered: func(err error) { d.do(func() { d.machine.AddAnswered(ref, err) }) },
		})
	}
	for _, update := range actions.LACs {
		d.client.peer(update.To.ID).send(outgoing{lac: update.Request(d.ledger)})
	}
	if pick := actions.Pick; pick != nil {
		go func() {
			offers := d.client.replacements(d.ctx, d.terms, pick)
			d.do(func() { d.machine.Picked(offers) })
		}()
	}
	if actions.Metadata != nil {
		go d.writeMetadata(actions.Metadata)
	}
}

func (d *driver) writeMetadata(write *protocol.MetadataWrite) {
	record, version := write.Record, write.Version+1
	err := cluster.SetLedger(d.ctx, d.client.store, record, write.Version)
	if err != nil {
		record, version, err = d.client.readJournalled(d.ledger.Pin(d.ctx), d.ledger.ID)
	}
	d.do(func() {
		if err != nil {
			d.machine.MetadataFailed(err)
		} else {
			d.machine.MetadataSeen(record, version)
		}
	})
}
