//go:build linux

package main

import (
	"context"
	"fmt"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/floor"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/internal/node/bench"
)

// floorClient does lone appends, segment writes and warm reads on the servers of package floor.
type floorClient struct{ *floor.Client }

func (f floorClient) do(ctx context.Context, o order.Order) (_ *adminv1.Measurement, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var payloads bench.Payloads
	if o.Kind != order.Read {
		payloads = bench.NewPayloads(o.Size)
	}
	run := start(o)
	switch {
	case o.Kind == order.Create, o.Kind == order.Close:
	case o.Kind == order.Append && o.InFlight == 1:
		err = f.AppendLone(ctx, run, payloads)
	case o.Kind == order.Segment && o.Size == floor.WriteBytes:
		err = f.Write(ctx, run, payloads)
	case o.Kind == order.Read:
		err = f.Read(ctx, run, o.InFlight)
	default:
		err = fmt.Errorf("the floor cannot do %+v", o)
	}
	return run.Result(), err
}
