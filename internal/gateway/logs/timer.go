package logs

import (
	"sync"
	"time"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/gateway"
)

// An append is timed only if it and the records in flight before it are few and small. Otherwise its latency would show
// the log's own load.
const (
	timedRecords = 64
	timedBytes   = 64 << 10
)

// appendTimer times one append of a stream at a time, for the gateway's Pacer. It is safe for concurrent use.
type appendTimer struct {
	pacer *gateway.Pacer

	mu sync.Mutex
	// durable is the address below which the stream's records are durable.
	durable int64
	// began is when the timed append arrived, or zero if none is timed. end is the address after its records.
	began time.Time
	end   int64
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
	if bytes <= timedBytes {
		t.began, t.end = time.Now(), end
	}
}

func (t *appendTimer) noteDurable(durable int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.durable = durable
	if !t.began.IsZero() && durable >= t.end {
		t.pacer.NoteAppend(time.Since(t.began))
		t.began = time.Time{}
	}
}
