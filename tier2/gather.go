package tier2

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/internal/rpc"
)

// ReadFrom gathers small reads, such as the 64 KiB that a pipe gives at a time, into large writes. A bookie
// stores a large write directly as a table, while a small one goes through its write-ahead log and is written twice.
const (
	gatherBytes = windowBytes / 2
	// gatherTime is how long a byte may wait for more.
	gatherTime = 50 * time.Millisecond
	// Gathering stops at as many bytes as were acknowledged in sizingTime, but not below 1 MiB. On a slow link, a
	// larger write would hold the gateway's memory for long, and outlast the client's patience.
	sizingTime = 250 * time.Millisecond
)

// writeSize chooses the size of writes from the rate of acknowledgements.
type writeSize struct {
	acknowledged func() int64
	// since is when the present measurement began, and before is the count of acknowledged bytes at that time.
	since  time.Time
	before int64
	// size is how many bytes were acknowledged in each sizingTime, on average, in the last measurement.
	size int64
}

func (s *writeSize) current() int {
	if elapsed := time.Since(s.since); elapsed >= sizingTime {
		now := s.acknowledged()
		s.size = (now - s.before) / int64(elapsed/sizingTime)
		s.since = time.Now()
		s.before = now
	}
	return int(min(max(s.size, rpc.FrameBytes), gatherBytes))
}

// gatherer holds bytes that are read and not yet written. While a read into the rest
// of its buffer blocks, a timer may write them out.
type gatherer struct {
	to     io.Writer
	buffer []byte
	timer  *time.Timer

	mu sync.Mutex
	// The bytes from start to end of buffer are waiting. Only the reading goroutine changes end.
	start, end int
	written    int64
	err        error
}

// gather is io.Copy with fewer and larger writes. The bytes of one read always
// go into one write, and nothing is written after gather has returned.
func gather(to io.Writer, from io.Reader, acknowledged func() int64) (int64, error) {
	size := writeSize{acknowledged: acknowledged, since: time.Now(), before: acknowledged()}
	g := &gatherer{to: to, buffer: make([]byte, gatherBytes)}
	g.timer = time.AfterFunc(gatherTime, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.write()
	})
	defer g.timer.Stop()

	for {
		n, readErr := from.Read(g.buffer[g.end:][:rpc.FrameBytes])
		written, err := g.add(n, size.current(), readErr != nil)
		if err != nil || errors.Is(readErr, io.EOF) {
			return written, err
		}
		if readErr != nil {
			return written, readErr
		}
	}
}

// add takes the n bytes that were just read to the end of the buffer. It writes all that is waiting if
// that is size bytes or more, or if last is set. It returns the total written so far.
func (g *gatherer) add(n, size int, last bool) (int64, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.start == g.end {
		// Nothing was waiting, so these bytes begin a new write. If the timer wrote
		// the earlier ones during the read, the new ones move to the front.
		if g.end > 0 {
			copy(g.buffer, g.buffer[g.end:][:n])
			g.start, g.end = 0, 0
		}
		g.timer.Reset(gatherTime)
	}
	g.end += n

	noRoomToRead := len(g.buffer)-g.end < rpc.FrameBytes
	if last || g.end >= size || noRoomToRead {
		g.write()
		g.start, g.end = 0, 0
	}
	return g.written, g.err
}

// write writes the bytes that are waiting. The caller holds mu.
func (g *gatherer) write() {
	if g.start < g.end && g.err == nil {
		var n int
		n, g.err = g.to.Write(g.buffer[g.start:g.end])
		g.written += int64(n)
	}
	g.start = g.end
}
