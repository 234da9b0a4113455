//go:build linux

package main

import (
	"context"
	"fmt"

	"golang.org/x/time/rate"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/floor"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/internal/node/bench"
)

// floorClient carries out orders on the servers of package floor. For writes and reads, an order's Rate is in MiB/s.
type floorClient struct{ *floor.Client }

func (f floorClient) do(ctx context.Context, o order.Order) (_ *adminv1.Measurement, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var payloads bench.Payloads
	if o.Size > 0 && o.Kind != order.Read {
		payloads = bench.NewPayloads(o.Size)
	}
	var pace floor.Pace
	if o.Rate > 0 {
		// The burst lets the work catch up after a stall.
		limiter := rate.NewLimiter(rate.Limit(o.Rate*(1<<20)), 1<<20)
		pace = func(bytes int) { _ = limiter.WaitN(ctx, bytes) } // the next call notices that ctx has ended
	}
	run := start(o)
	switch {
	case o.Kind == order.Create, o.Kind == order.Close:
	case o.Kind == order.Append && o.InFlight == 1:
		err = f.AppendLone(ctx, run, payloads)
	case o.Kind == order.Append && o.Size == 1<<10 && o.Ledgers == 1 && o.Rate == 0:
		err = f.AppendPipelined(ctx, run, payloads)
	case o.Kind == order.Segment && o.Size == floor.WriteBytes:
		err = f.Write(ctx, run, payloads, pace)
	case o.Kind == order.Read:
		err = f.Read(ctx, run, o.InFlight)
	case o.Kind == order.CatchUp:
		err = f.CatchUp(ctx, run, pace)
	case o.Kind == order.Log:
		send, err := f.OpenLog(ctx, o.InFlight)
		if err != nil {
			return nil, err
		}
		return appendAll(ctx, o, payloads, func(_ int64, record []byte, done func(int64, error)) error { return send(record, done) })
	default:
		err = fmt.Errorf("the floor cannot do %+v", o)
	}
	return run.Result(), err
}
