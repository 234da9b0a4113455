package logs

import (
	"cmp"
	"sync"
	"time"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/gateway"
	"github.com/daybook-storage/daybook/internal/priority"
)

// An append is timed only if it and the records in flight before it are few and small. Otherwise its latency would show
// the log's own load.
const (
	timedRecords = 64
	timedBytes   = priority.SmallAppendBytes
)

// An append is slow if it takes slowFactor times as long as its stream's fastest of the last span or two, and slowMargin more.
const (
	slowFactor  = 4
	slowMargin  = time.Millisecond
	fastestSpan = time.Minute
)

// An append is late, and stops the gateway's bulk work, once it has taken lateFactor times as long as that fastest.
const lateFactor = 2

// appendTimer times one append of a stream at a time, for the gateway's Pacer. It is safe for concurrent use.
type appendTimer struct {
	pacer *gateway.Pacer

	mu sync.Mutex
	// durable is the address below which the stream's records are durable.
	durable int64
	// began is when the timed append arrived, or zero if none is timed. end is the address after its records.
	began time.Time
	end   int64
	// watched is the timed append if bulk work stops while that is late, and otherwise nil.
	watched *priority.Append
	// fastest has the least latency of the span that began at spanStart, and of the span before.
	fastest   [2]time.Duration
	spanStart time.Time
}

func (t *appendTimer) noteRequest(request *logv1.AppendRequest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	end := request.FirstAddress + int64(len(request.Records))
	if !t.began.IsZero() || len(request.Records) == 0 || end-t.durable > timedRecords {
		return
	}
	bytes := 0
	for _, record := range request.Records {
		bytes += len(record)
	}
	if bytes > timedBytes {
		return
	}
	t.began, t.end = time.Now(), end
	if fastest := t.fastestLately(); fastest > 0 && t.pacer.MayStopBulkWork() {
		t.watched = priority.BeginAppend(lateFactor * fastest)
	}
}

func (t *appendTimer) noteDurable(durable int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.durable = durable
	if !t.began.IsZero() && durable >= t.end {
		t.watched.End()
		latency := time.Since(t.began)
		t.pacer.NoteAppend(latency, t.isSlow(latency, t.began))
		t.began, t.watched = time.Time{}, nil
	}
}

// isSlow records the latency of an append that began at a time, and judges it. The caller holds mu.
func (t *appendTimer) isSlow(latency time.Duration, at time.Time) bool {
	if at.Sub(t.spanStart) > fastestSpan {
		t.fastest = [2]time.Duration{latency, cmp.Or(t.fastest[0], latency)}
		t.spanStart = at
	}
	t.fastest[0] = min(t.fastest[0], latency)
	return latency > slowFactor*t.fastestLately()+slowMargin
}

// fastestLately is 0 until an append has been timed. The caller holds mu.
func (t *appendTimer) fastestLately() time.Duration { return min(t.fastest[0], t.fastest[1]) }
