package ledger

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/daybook-storage/daybook/internal/background"
)

const (
	// sendingWriters is how many of a client's writers may wait for a confirmation before the others must wait to send.
	sendingWriters = 1024
	// A line is stuck if fewer than stuckTurns writers leave it within stuckTime. The senders may then be waiting for
	// bookies that have failed, which must not hold up ledgers on other bookies.
	stuckTime  = 100 * time.Millisecond
	stuckTurns = sendingWriters / 4
)

// sendLine makes thousands of busy writers send in turn. An add costs the client and each bookie several times as much
// as a small entry does. So it is much faster to let each writer's entries gather here than to queue them one by one
// for the bookies. It is safe for concurrent use.
type sendLine struct {
	// isCrowded is set while a writer that has something to send must join the line.
	isCrowded atomic.Bool
	// moved is signalled when a waiting writer may be able to go.
	moved chan struct{}

	mu      sync.Mutex
	waiting []*Writer
	// senders counts the writers with unconfirmed batches that were sent in the current period. A period ends when the
	// line is stuck.
	senders, period int
}

// sendTurn is a writer's part in the sendLine. The writer's mu guards it.
type sendTurn struct {
	// isWaiting is set while the writer is in the line, and isGranted from then until its next Drain.
	isWaiting, isGranted bool
	// isSending is set while the writer is counted as a sender, in period.
	isSending bool
	period    int
}

// mustHold reports whether a writer has to keep back what it would send now.
func (l *sendLine) mustHold(turn *sendTurn) bool {
	return !turn.isGranted && (turn.isWaiting || l.isCrowded.Load())
}

// join puts a writer in the line, unless it is there already.
func (l *sendLine) join(w *Writer) {
	if w.turn.isWaiting {
		return
	}
	w.turn.isWaiting = true
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, w)
	if len(l.waiting) == 1 {
		background.Signal(l.moved)
	}
	l.update()
}

// setSending records whether a writer has unconfirmed batches.
func (l *sendLine) setSending(turn *sendTurn, isSending bool) {
	if turn.isSending == isSending {
		return
	}
	turn.isSending = isSending
	l.mu.Lock()
	defer l.mu.Unlock()
	if isSending {
		turn.period = l.period
		l.senders++
	} else if turn.period == l.period {
		l.senders--
	}
	l.update()
}

// update follows a change of the line. The caller holds mu.
func (l *sendLine) update() {
	l.updateIsCrowded()
	if l.senders < sendingWriters && len(l.waiting) > 0 {
		background.Signal(l.moved)
	}
}

func (l *sendLine) updateIsCrowded() {
	l.isCrowded.Store(l.senders >= sendingWriters || len(l.waiting) > 0)
}

// next takes the writer whose turn it is out of the line, or returns nil. isEmpty says whether none waits.
func (l *sendLine) next(isStuck bool) (w *Writer, isEmpty bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if isStuck {
		l.senders = 0
		l.period++
	}
	if len(l.waiting) > 0 && l.senders < sendingWriters {
		w, l.waiting[0] = l.waiting[0], nil
		l.waiting = l.waiting[1:]
	}
	l.updateIsCrowded()
	return w, len(l.waiting) == 0
}

// serve lets the waiting writers send, until ctx ends.
func (l *sendLine) serve(ctx context.Context) {
	// check ticks only while writers wait, and turns counts those that have gone since its last tick.
	var check <-chan time.Time
	turns := 0
	for isStuck := false; ; {
		w, isEmpty := l.next(isStuck)
		isStuck = false
		if w != nil {
			turns++
			w.doAndDrain(func() { w.turn.isWaiting, w.turn.isGranted = false, true })
			continue
		}
		if isEmpty {
			check = nil
		} else if check == nil {
			check, turns = time.After(stuckTime), 0
		}
		select {
		case <-l.moved:
		case <-check:
			check, isStuck = nil, turns < stuckTurns
		case <-ctx.Done():
			return
		}
	}
}
