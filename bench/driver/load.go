//go:build linux

package main

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/internal/node/bench"
)

func limitsOf(o order.Order) bench.Limits {
	return bench.Limits{Bytes: o.MaxBytes, Duration: time.Duration(o.Seconds * float64(time.Second))}
}

func start(o order.Order) *bench.Run { return bench.Start(o.Kind, limitsOf(o)) }

// appendAll sends from one goroutine, and waits for every answer.
func appendAll(ctx context.Context, o order.Order, payloads bench.Payloads, send func(n int64, payload []byte, done func(int64, error)) error) (*adminv1.Measurement, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	window := make(chan struct{}, o.InFlight)
	run, began := start(o), time.Now()
	for n := int64(0); run.Admit(o.Size) && ctx.Err() == nil; n++ {
		window <- struct{}{}
		due := time.Now()
		if o.Rate > 0 {
			due = began.Add(time.Duration(float64(n) / o.Rate * float64(time.Second)))
			sleepUntil(due)
		}
		err := send(n, payloads.Get(n), func(_ int64, err error) {
			if run.Record(due, o.Size); err != nil {
				fail(err)
			}
			<-window
		})
		if err != nil {
			return nil, err
		}
	}
	for range o.InFlight {
		window <- struct{}{}
	}
	return run.Result(), context.Cause(ctx)
}

// sleepUntil is as precise as the Java driver's; Go's timers can be a millisecond late.
func sleepUntil(due time.Time) {
	for wait := time.Until(due); wait > 0; wait = time.Until(due) {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil) // a signal only cuts it short
	}
}
