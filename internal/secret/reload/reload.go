// Package reload caches a value that is loaded from files, and loads it again when it is used and has grown
// old. Packages auth and access use it to pick up new certificates, tokens and identities without a restart.
// It starts no goroutine, so there is nothing to close.
package reload

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// reloadInterval is how long a loaded value is used before Get loads it again. It bounds both how late a
// change takes effect and how often the files are read.
const reloadInterval = time.Second

// Value holds the latest result of a load function. It is safe for concurrent use.
type Value[T any] struct {
	load  func() (*T, error)
	value atomic.Pointer[T]

	// mu guards the fields below, and is held during a load. Get only tries to lock it, so a file whose read
	// hangs blocks one caller, and the others get the previous value.
	mu sync.Mutex
	// loaded is when the last load ended.
	loaded time.Time
	// lastError is the text of the last load's error, kept so that a lasting error is logged only once.
	lastError string
}

// New calls load, and fails if it returns an error. An error from a later call is only logged. If a later call
// returns a value, even along with an error, that value is used; if it returns nil, the previous value stays.
// Calls of load never overlap.
func New[T any](load func() (*T, error)) (*Value[T], error) {
	value, err := load()
	if err != nil {
		return nil, err
	}
	v := &Value[T]{load: load, loaded: time.Now()}
	v.value.Store(value)
	return v, nil
}

// Get returns the value, after loading it again if it is older than reloadInterval. The caller must not change
// the value.
func (v *Value[T]) Get() *T {
	if v.mu.TryLock() {
		defer v.mu.Unlock()
		if time.Since(v.loaded) >= reloadInterval {
			v.refresh()
		}
	}
	return v.value.Load()
}

// refresh calls load and stores the result. The caller holds mu.
func (v *Value[T]) refresh() {
	value, err := v.load()
	v.loaded = time.Now()
	if value != nil {
		v.value.Store(value)
	}
	if err == nil {
		v.lastError = ""
	} else if err.Error() != v.lastError {
		v.lastError = err.Error()
		slog.Warn("cannot use a changed file", "error", err)
	}
}
