//go:build linux

package bench

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/test/harness"
)

// driver is a client process, which carries out one order at a time.
type driver struct {
	b       *testing.B
	process *harness.Process
	orders  *json.Encoder
	results *json.Decoder
	servers []*server
}

func (c *cluster) startDriver() *driver {
	b, cmd := c.B, c.newDriver()
	orders, err := cmd.StdinPipe()
	require.NoError(b, err)
	results, err := cmd.StdoutPipe()
	require.NoError(b, err)
	return &driver{b, harness.Start(b, cmd), json.NewEncoder(orders), json.NewDecoder(results), c.servers}
}

// begin gives an order, and returns a way to wait for its result.
func (d *driver) begin(o order.Order) (await func() result) {
	require.NoError(d.b, d.orders.Encode(o))
	overdue := time.AfterFunc(time.Duration(o.Seconds)*time.Second+3*harness.Patience, d.process.Kill)
	return func() result {
		defer overdue.Stop()
		r := result{Measurement: &adminv1.Measurement{}}
		require.NoError(d.b, d.results.Decode(r.Measurement), "%+v", o)
		return r
	}
}

// do carries out an order. For an Append it first has the ledgers created, and afterwards closed.
func (d *driver) do(o order.Order) result {
	if o.Kind == order.Append {
		d.do(order.Order{Kind: order.Create, Ledgers: o.Ledgers})
		defer d.do(order.Order{Kind: order.Close})
	}
	before := d.cpuTime()
	r := d.begin(o)()
	r.cpu = d.cpuTime() - before
	return r
}

// cpuTime is the processor time that the driver and the servers have used.
func (d *driver) cpuTime() time.Duration {
	total := d.process.CPUTime()
	for _, s := range d.servers {
		total += s.CPUTime()
	}
	return total
}

type result struct {
	*adminv1.Measurement
	cpu time.Duration
}

func (r result) seconds() float64      { return time.Duration(r.ElapsedNs).Seconds() }
func (r result) mibPerSecond() float64 { return float64(r.Bytes) / (1 << 20) / r.seconds() }
func (r result) cpuPerGiB() float64    { return r.cpu.Seconds() / (float64(r.Bytes) / (1 << 30)) }
func (r result) perSecond() float64    { return float64(r.Operations) / r.seconds() }

func milliseconds[Nanoseconds ~int64](ns Nanoseconds) float64 { return float64(ns) / 1e6 }
