// Package reload keeps what was read from files current, without a goroutine.
package reload

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// freshFor bounds both how late a change counts and how often files are read.
const freshFor = time.Second

// Value is safe for concurrent use.
type Value[T any] struct {
	load  func() (*T, error)
	value atomic.Pointer[T]

	// mu is never waited for, so a file that hangs holds up one caller.
	mu        sync.Mutex
	loaded    time.Time
	complaint string
}

// New fails if the first load reports any error. After that errors are logged,
// and a load that returns nil leaves the last value in place. Loads do not overlap.
func New[T any](load func() (*T, error)) (*Value[T], error) {
	value, err := load()
	if err != nil {
		return nil, err
	}
	v := &Value[T]{load: load, loaded: time.Now()}
	v.value.Store(value)
	return v, nil
}

// Get returns a value that the caller must not change.
func (v *Value[T]) Get() *T {
	if v.mu.TryLock() {
		defer v.mu.Unlock()
		if time.Since(v.loaded) >= freshFor {
			v.refresh()
		}
	}
	return v.value.Load()
}

func (v *Value[T]) refresh() {
	value, err := v.load()
	if v.loaded = time.Now(); value != nil {
		v.value.Store(value)
	}
	if err == nil {
		v.complaint = ""
	} else if err.Error() != v.complaint {
		v.complaint = err.Error()
		slog.Warn("cannot use a changed file", "error", err)
	}
}
