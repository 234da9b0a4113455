package cli

import (
	"context"
	"log/slog"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

const (
	// A message may be logged repeatBurst times in a burst, and after that repeatRate times a second.
	repeatBurst = 20
	repeatRate  = 0.1
	// trackedMessages is how many different messages are remembered. It is more than Daybook has; the bound is
	// needed because libraries may put varying text into their messages.
	trackedMessages = 1024
)

// LimitRepeats wraps a log handler so that a lasting failure cannot fill the log. It drops a warning or error
// whose message comes too often, whatever its attributes. The next record with that message that is logged
// gets the attribute repeats_not_logged, with the number that were dropped.
func LimitRepeats(next slog.Handler) slog.Handler {
	messages, _ := simplelru.NewLRU[string, *messageLimit](trackedMessages, nil) // fails only for a size below 1
	return repeatLimiter{next, &messageLimits{messages: messages}}
}

type repeatLimiter struct {
	slog.Handler
	*messageLimits
}

// messageLimits holds the rate limit of each recent message. A handler shares it with the handlers that
// WithAttrs and WithGroup derive from it.
type messageLimits struct {
	mu       sync.Mutex
	messages *simplelru.LRU[string, *messageLimit]
}

type messageLimit struct {
	limiter *rate.Limiter
	// heldBack counts the records dropped since the message was last logged.
	heldBack int
}

func (l repeatLimiter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return repeatLimiter{l.Handler.WithAttrs(attrs), l.messageLimits}
}

func (l repeatLimiter) WithGroup(name string) slog.Handler {
	return repeatLimiter{l.Handler.WithGroup(name), l.messageLimits}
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

// admit reports whether record may be logged and, if so, how many records with its message were dropped since
// the last one that was.
func (l *messageLimits) admit(record slog.Record) (heldBack int, admitted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	message, known := l.messages.Get(record.Message)
	if !known {
		message = &messageLimit{limiter: rate.NewLimiter(repeatRate, repeatBurst)}
		l.messages.Add(record.Message, message)
	}
	if !message.limiter.AllowN(record.Time, 1) {
		message.heldBack++
		return 0, false
	}
	heldBack = message.heldBack
	message.heldBack = 0
	return heldBack, true
}
