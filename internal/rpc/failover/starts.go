package failover

import (
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
)

// knownStarts is how many segments or logs a client remembers its truncations and deletions of. A gateway that
// is connected to the metadata store has long heard of the older ones.
const knownStarts = 65536

// Starts remembers how far a client has truncated each segment or log. Its reads say so, which keeps a gateway
// that has not heard of a truncation yet from serving what was dropped. It is safe for concurrent use.
type Starts[Key comparable] struct {
	// mu makes Raise atomic.
	mu     sync.Mutex
	starts *lru.Cache[Key, int64]
}

// NewStarts returns an empty Starts.
func NewStarts[Key comparable]() *Starts[Key] {
	starts, _ := lru.New[Key, int64](knownStarts) // fails only for a size below 1
	return &Starts[Key]{starts: starts}
}

// Raise notes a truncation to start.
func (s *Starts[Key]) Raise(key Key, start int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.starts.Add(key, max(start, s.Of(key)))
}

// Of returns the highest start that was noted, or 0.
func (s *Starts[Key]) Of(key Key) int64 {
	start, _ := s.starts.Get(key)
	return start
}

// Forget drops what was noted under a key.
func (s *Starts[Key]) Forget(key Key) { s.starts.Remove(key) }
