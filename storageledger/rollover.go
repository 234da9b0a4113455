package storageledger

import (
	"context"
	"strconv"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// rolloverPostponement is how long a tail goes on when it cannot be closed.
const rolloverPostponement = 10 * time.Second

// startTail creates a ledger and links it, provided that the head is still as
// judged. A ledger that is not linked keeps its intent, and is never deleted
// here: a link that seems to have failed may have landed.
func (h *holder) startTail(judged head) error {
	s := h.store
	writer, err := s.config.Ledgers.Create(s.ctx, ledger.CreateOptions{
		Quorum: cluster.QuorumOf(judged.Policy.GetQuorum()),
		Custom: map[string][]byte{"segment": []byte(judged.Name), "segment_id": strconv.AppendUint(nil, h.id, 10)},
		Alongside: func(id uint64) map[string][]byte {
			intent := newIntent(h.id)
			intent.Kind = &recordsv1.Intent_UnlinkedLedgerId{UnlinkedLedgerId: id}
			return map[string][]byte{cluster.Intents.Path(id): cluster.Encode(intent)}
		},
	})
	if err != nil {
		return err
	}
	judged.Tail = &recordsv1.Tail{LedgerId: writer.ID(), Holder: s.config.Address, Epoch: judged.Epoch}
	// Held before it is linked, so that no one who finds the link finds no holder.
	h.setTail(newTail(h, judged, writer))
	_, err = s.updateHead(s.ctx, judged.Name, h.id, func(latest head) ([]metadata.Op, error) {
		switch {
		case latest.Tail.GetLedgerId() == writer.ID():
			return nil, errUnchanged
		case latest.version != judged.version:
			return nil, errAgain
		}
		latest.Tail = judged.Tail
		return []metadata.Op{metadata.Delete(cluster.Intents.Path(writer.ID()), metadata.AnyVersion)}, nil
	})
	if err != nil {
		h.setTail(nil)
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		defer cancel()
		_ = writer.Close(ctx) // whoever finds it open recovers it
	}
	return err
}

func (h *holder) setTail(t *tail) {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	if h.tail != nil {
		h.tail.idleTimer.Stop()
	}
	h.tail = t
}

// rollOver ends a tail that is full, old or idle; the next write starts another.
// While the metadata store is away, appends go on in the old one instead.
func (h *holder) rollOver() {
	if h.store.config.Metadata.Sync(h.store.ctx) != nil {
		h.tail.keepUntil = time.Now().Add(rolloverPostponement)
		h.tail.idleTimer.Reset(idleTime)
		return
	}
	h.retire()
}

// retire settles the tail's end before any write is retried, so none appears twice.
func (h *holder) retire() {
	s, t := h.store, h.tail
	end, err := t.close()
	var requeued []*request
	for _, r := range t.unanswered() {
		switch {
		case err != nil:
			failure := *classify(r.name(), err)
			failure.MaybeApplied = true
			r.fail(&failure)
		case r.offset+r.length <= t.base+end.Length:
			t.acknowledge(end.TailState)
			r.succeed(r.offset)
		default:
			r.tries++
			requeued = append(requeued, r)
		}
	}
	if err == nil {
		// If this fails, the next call to find the tail without a holder records it.
		_, _ = s.recordTail(s.ctx, t.head, end)
	}
	h.setTail(nil)
	h.requeue(requeued...)
}
