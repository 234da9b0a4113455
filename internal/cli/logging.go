package cli

import (
	"context"
	"log/slog"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

const (
	// A message is logged repeatBurst times freely, and then repeatRate times a second.
	repeatBurst = 20
	repeatRate  = 0.1
	// trackedMessages is above the number of messages that Daybook has. Those of libraries can vary without end.
	trackedMessages = 1024
)

// LimitRepeats keeps a lasting failure from filling the log. It holds back warnings and errors whose message
// comes too often, and the next one that it passes on says how many those were.
func LimitRepeats(next slog.Handler) slog.Handler {
	messages, _ := simplelru.NewLRU[string, *repeated](trackedMessages, nil) // the size is valid
	return repeatLimiter{next, &repeats{messages: messages}}
}

type repeatLimiter struct {
	slog.Handler
	*repeats
}

type repeats struct {
	mu       sync.Mutex
	messages *simplelru.LRU[string, *repeated]
}

type repeated struct {
	limiter  *rate.Limiter
	heldBack int
}

func (l repeatLimiter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return repeatLimiter{l.Handler.WithAttrs(attrs), l.repeats}
}

func (l repeatLimiter) WithGroup(name string) slog.Handler {
	return repeatLimiter{l.Handler.WithGroup(name), l.repeats}
}

func (l repeatLimiter) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn {
		heldBack, admitted := l.admit(record)
		if !admitted {
			return nil
		} else if heldBack > 0 {
			record = record.Clone()
			record.AddAttrs(slog.Int("repeats_not_logged", heldBack))
		}
	}
	return l.Handler.Handle(ctx, record)
}

func (r *repeats) admit(record slog.Record) (heldBack int, admitted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	message, known := r.messages.Get(record.Message)
	if !known {
		message = &repeated{limiter: rate.NewLimiter(repeatRate, repeatBurst)}
		r.messages.Add(record.Message, message)
	}
	if !message.limiter.AllowN(record.Time, 1) {
		message.heldBack++
		return 0, false
	}
	heldBack, message.heldBack = message.heldBack, 0
	return heldBack, true
}
