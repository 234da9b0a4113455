package ledger

import (
	"context"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// driver runs a protocol.Machine: it starts the I/O that the machine asks for, and feeds the results back as
// events. It has a goroutine only while there are events to act on. One Drain covers all the events since the
// previous one, so a busy writer batches its entries without a timer.
type driver struct {
	client       *Client
	ledger       ledgerref.Ref
	requirements requirements
	// ctx bounds the I/O.
	ctx context.Context
	// draining, if set, is called before each Drain, with mu held.
	draining func()
	// drained is called after each Drain, with mu held. The function that it returns is called without mu,
	// before the next Drain.
	drained func(protocol.Actions) func()

	mu      sync.Mutex
	machine protocol.Machine
	// dirty is set if the machine has had an event since the last Drain.
	dirty bool
	// running is set while a goroutine drains the machine, or is about to.
	running bool
	// ticking is set while timer is pending, for the next Tick.
	ticking bool
	timer   *time.Timer
}

// do calls event, which passes an event to the machine, with mu held. It then schedules a Drain.
func (d *driver) do(event func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	event()
	d.drainSoon()
}

// doAndDrain is like do, for a goroutine that holds no lock. To save a hand-over it drains the machine itself, unless
// another goroutine is doing so. It does that only once, since the caller may have other ledgers to serve.
func (d *driver) doAndDrain(event func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	event()
	d.drainNow()
}

// drainNow is the part of doAndDrain after the event, which AppendAsync also calls. The caller holds mu, which is released
// for a moment. An event that arrives meanwhile is left to another goroutine, since its Drain could run callbacks under the
// locks of AppendAsync's caller.
func (d *driver) drainNow() {
	d.dirty = true
	if d.running {
		return
	}
	d.running = true
	d.drain()
	d.running = false
	if d.dirty {
		d.drainSoon()
	}
}

// drainSoon schedules a Drain on the driver's goroutine. The caller holds mu.
func (d *driver) drainSoon() {
	d.dirty = true
	if !d.running {
		d.running = true
		go d.run()
	}
}

// run drains the machine and starts its actions, until no new event has arrived.
func (d *driver) run() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.dirty {
		d.drain()
	}
	d.running = false
}

// drain does one Drain. The caller holds mu, which is released while the actions are started.
func (d *driver) drain() {
	d.dirty = false
	if d.draining != nil {
		d.draining()
	}
	actions := d.machine.Drain()
	after := d.drained(actions)
	if !d.ticking && d.machine.NeedsTick() {
		d.ticking = true
		d.scheduleTick()
	}
	d.mu.Unlock()
	defer d.mu.Lock()
	d.start(actions)
	after()
}

// scheduleTick starts the timer. The caller holds mu.
func (d *driver) scheduleTick() {
	if d.timer == nil {
		d.timer = time.AfterFunc(protocol.TickInterval, d.tick)
	} else {
		d.timer.Reset(protocol.TickInterval)
	}
}

func (d *driver) tick() {
	d.doAndDrain(func() {
		d.ticking = false
		d.machine.Tick()
	})
}

// start begins all actions except a recovery's fences and reads, which startRecoveryCalls begins. It does not
// block.
func (d *driver) start(actions protocol.Actions) {
	for _, add := range actions.Adds {
		request := add.Request(d.ledger)
		request.Tier1 = d.client.options.Tier1
		d.client.peer(add.To.ID).send(outgoing{add: request, bytes: add.Bytes, asker: asker{d, add.AddRef}})
	}
	for _, update := range actions.LACs {
		d.client.peer(update.To.ID).send(outgoing{lac: update.Request(d.ledger)})
	}
	if pick := actions.Pick; pick != nil {
		go func() {
			offers := d.client.replacements(d.ctx, d.requirements, pick)
			d.doAndDrain(func() { d.machine.Picked(offers) })
		}()
	}
	if actions.Metadata != nil {
		go d.writeMetadata(actions.Metadata)
	}
}

// asker is the machine that waits for the answer to an add.
type asker struct {
	driver *driver
	add    protocol.AddRef
}

func (a asker) answered(err error) {
	a.driver.doAndDrain(func() { a.driver.machine.AddAnswered(a.add, err) })
}

// writeMetadata does a compare-and-swap of the ledger's record, and tells the machine what the record now is.
// After any error it reads the record back, because the write may have been applied, or another client's may
// have.
func (d *driver) writeMetadata(write *protocol.MetadataWrite) {
	record, version := write.Record, write.Version+1
	err := cluster.SetLedger(d.ctx, d.client.store, record, write.Version)
	if err != nil {
		record, version, err = d.client.readJournalled(d.ledger.Pin(d.ctx), d.ledger.ID)
	}
	d.doAndDrain(func() {
		if err != nil {
			d.machine.MetadataFailed(err)
		} else {
			d.machine.MetadataSeen(record, version)
		}
	})
}
