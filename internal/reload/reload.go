// Package reload keeps what was read from files current, without a goroutine.
package reload

import (
	"cmp"
	"log/slog"
	"sync"
	"time"
)

// freshFor bounds both how late a change counts and how often files are read.
const freshFor = time.Second

// Value is safe for concurrent use.
type Value[T any] struct {
	load func() (*T, error)

	mu        sync.Mutex
	value     *T
	loaded    time.Time
	complaint string
}

// New fails if the first load reports any error. After that errors are logged,
// and a load that returns nil leaves the last value in place.
func New[T any](load func() (*T, error)) (*Value[T], error) {
	value, err := load()
	if err != nil {
		return nil, err
	}
	return &Value[T]{load: load, value: value, loaded: time.Now()}, nil
}

// Get returns a value that the caller must not change.
func (v *Value[T]) Get() *T {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Since(v.loaded) < freshFor {
		return v.value
	}
	value, err := v.load()
	v.value, v.loaded = cmp.Or(value, v.value), time.Now()
	if err == nil {
		v.complaint = ""
	} else if err.Error() != v.complaint {
		v.complaint = err.Error()
		slog.Warn("cannot use a changed file", "error", err, "last_good_version_kept", value == nil)
	}
	return v.value
}
