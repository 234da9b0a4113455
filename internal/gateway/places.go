package gateway

import (
	"context"
	"sync"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// These bound a gateway's streams that can stay open for long. Together they are below what package rpc allows,
// so a client that has all of its share can still make other calls.
const (
	maxFollowers    = 16384
	maxReads        = 4096
	maxLogStreams   = 32768
	maxWriteStreams = 16384
)

// Places bounds how many streams of one kind a gateway serves at a time. One caller gets three quarters of
// them at most, so that a client which never ends its streams cannot shut out the others.
type Places struct {
	count int
	noun  string

	mu      sync.Mutex
	taken   int
	takenBy map[*caller]int
}

func newPlaces(count int, noun string) *Places {
	return &Places{count: count, noun: noun, takenBy: map[*caller]int{}}
}

// NewLogPlaces returns the Places of the streams that append to logs.
func NewLogPlaces() *Places { return newPlaces(maxLogStreams, "logs open for appending") }

// NewWritePlaces returns the Places of the streams that write to segments.
func NewWritePlaces() *Places { return newPlaces(maxWriteStreams, "streams of writes to segments") }

// Enter takes a place for the stream that has ctx, and returns the function that gives it back. If there is
// no place it fails at once, with ErrUnavailable, so that the client tries another gateway.
func (p *Places) Enter(ctx context.Context, subject failure.Subject) (leave func(), _ error) {
	c := callerOf(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.taken == p.count {
		return nil, subject.Errorf(failure.ErrUnavailable, "this gateway has %d %s already; close some, or add servers", p.count, p.noun)
	}
	if share := p.count * 3 / 4; p.takenBy[c] == share {
		return nil, subject.Errorf(failure.ErrUnavailable,
			"this connection has %d %s already; close some, or use more clients", share, p.noun)
	}
	p.taken++
	p.takenBy[c]++
	return func() { p.leave(c) }, nil
}

func (p *Places) leave(c *caller) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken--
	p.takenBy[c]--
	if p.takenBy[c] == 0 {
		delete(p.takenBy, c)
	}
}
