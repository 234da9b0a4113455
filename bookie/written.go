package bookie

import "sync"

// maxWritten bounds a writtenLedgers. The ledgers that do not fit are merely swept.
const maxWritten = 1 << 16

// writtenLedgers has the ids of the ledgers that were added to since the last sweep began. It is safe for concurrent use.
type writtenLedgers struct {
	mu  sync.Mutex
	ids map[uint64]bool
}

func (w *writtenLedgers) add(id uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ids == nil {
		w.ids = map[uint64]bool{}
	}
	if len(w.ids) < maxWritten {
		w.ids[id] = true
	}
}

// take returns the ids, and forgets them.
func (w *writtenLedgers) take() map[uint64]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	ids := w.ids
	w.ids = nil
	return ids
}
