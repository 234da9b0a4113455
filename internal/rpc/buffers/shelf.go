package buffers

import (
	"math/bits"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// A shelf takes buffers of at least minShelvedBytes, and up to shelfCapacity of them.
	minShelvedBytes = 64 << 10
	shelfCapacity   = 32 << 20
	// shelfTime is how long a buffer stays there unused, at the least.
	shelfTime = 10 * time.Second
)

// shelf keeps large buffers for all processors together. A sync.Pool hides one of each class on each processor, and drops
// what two collections have found unused. Under bulk work, making up for both causes most of a server's collections.
type shelf struct {
	mu sync.Mutex
	// classes has a stack for each size, so the buffer that is taken is the likeliest to be in the processor's cache.
	classes [4 * bits.UintSize]struct {
		buffers []*[]byte
		// unused counts the buffers at the bottom that have not been taken since the last trim.
		unused int
	}
	bytes int
}

// take returns nil if there is no buffer of the class.
func (s *shelf) take(class int) *[]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.classes[class]
	top := len(c.buffers) - 1
	if top < 0 {
		return nil
	}
	buffer := c.buffers[top]
	c.buffers = slices.Delete(c.buffers, top, top+1)
	c.unused = min(c.unused, top)
	s.bytes -= cap(*buffer)
	return buffer
}

// put reports whether there was room.
func (s *shelf) put(class int, buffer *[]byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes+cap(*buffer) > shelfCapacity {
		return false
	}
	s.bytes += cap(*buffer)
	s.classes[class].buffers = append(s.classes[class].buffers, buffer)
	return true
}

// trim drops the buffers that have not been taken since the last trim.
func (s *shelf) trim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for class := range s.classes {
		c := &s.classes[class]
		for _, buffer := range c.buffers[:c.unused] {
			s.bytes -= cap(*buffer)
		}
		c.buffers = slices.Delete(c.buffers, 0, c.unused)
		c.unused = len(c.buffers)
	}
}

// keepTrimmed trims the shelf after each garbage collection that comes shelfTime or more after the last trim. That needs
// no goroutine, and memory is freed only by a collection anyway.
func (s *shelf) keepTrimmed(last time.Time) {
	if time.Since(last) >= shelfTime {
		s.trim()
		last = time.Now()
	}
	// The next collection frees this object. It has a pointer so that the runtime does not pack it with others.
	runtime.AddCleanup(new(*byte), s.keepTrimmed, last)
}
