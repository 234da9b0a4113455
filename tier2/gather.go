package tier2

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/internal/rpc"
)

// A bookie writes a large write once, as one file. The 64 KiB that a pipe gives at a time it writes twice.
const (
	gatherBytes = windowBytes / 2
	gatherTime  = 50 * time.Millisecond
	// A write is no larger than what was acknowledged in sizingTime. On a slow link, a large one would
	// hold the gateway's memory for long, and outlast the client's patience.
	sizingTime = 250 * time.Millisecond
)

// writeSize follows the rate of acknowledgements.
type writeSize struct {
	acknowledged func() int64
	since        time.Time
	before, size int64
}

func (s *writeSize) current() int {
	if elapsed := time.Since(s.since); elapsed >= sizingTime {
		now := s.acknowledged()
		s.since, s.before, s.size = time.Now(), now, (now-s.before)/int64(elapsed/sizingTime)
	}
	return int(min(max(s.size, rpc.FrameBytes), gatherBytes))
}

// gathered is what has been read, of which the timer may write a part while more is read behind it.
type gathered struct {
	to     io.Writer
	buffer []byte

	mu sync.Mutex
	// The bytes from start to end of buffer wait.
	start, end int
	written    int64
	err        error
}

// gather is io.Copy with fewer and larger writes. It splits no read, and writes nothing once it has returned.
func gather(to io.Writer, from io.Reader, acknowledged func() int64) (int64, error) {
	size := writeSize{acknowledged: acknowledged, since: time.Now(), before: acknowledged()}
	g := &gathered{to: to, buffer: make([]byte, gatherBytes)}
	timer := time.AfterFunc(gatherTime, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.write()
	})
	defer timer.Stop()
	for {
		n, readErr := from.Read(g.buffer[g.end:][:rpc.FrameBytes])
		g.mu.Lock()
		if g.start == g.end {
			if g.end > 0 {
				copy(g.buffer, g.buffer[g.end:][:n])
				g.start, g.end = 0, 0
			}
			timer.Reset(gatherTime)
		}
		if g.end += n; readErr != nil || g.end >= size.current() || len(g.buffer)-g.end < rpc.FrameBytes {
			g.write()
			g.start, g.end = 0, 0
		}
		written, err := g.written, g.err
		g.mu.Unlock()
		if err != nil || errors.Is(readErr, io.EOF) {
			return written, err
		} else if readErr != nil {
			return written, readErr
		}
	}
}

// write needs mu.
func (g *gathered) write() {
	if g.start < g.end && g.err == nil {
		var n int
		n, g.err = g.to.Write(g.buffer[g.start:g.end])
		g.written += int64(n)
	}
	g.start = g.end
}
