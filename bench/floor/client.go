//go:build linux

package floor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	"github.com/daybook-storage/daybook/internal/node/bench"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// Client calls some servers. The first is its gateway.
type Client struct {
	addresses []string
	gateway   *grpc.ClientConn
}

// Dial returns a client of the servers at addresses.
func Dial(addresses []string) (*Client, error) {
	c := &Client{addresses: addresses}
	if len(addresses) == 0 {
		return c, nil
	}
	var err error
	c.gateway, err = grpc.NewClient("passthrough:///"+addresses[0],
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawCodec{})), experimental.WithBufferPool(buffers.Shared),
		grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithWriteBufferSize(socketBuffer), grpc.WithReadBufferSize(socketBuffer))
	return c, err
}

// open calls a bookie's method on each server. The calls last until ctx ends.
func (c *Client) open(ctx context.Context, method string) (streams []stream, _ error) {
	for _, address := range c.addresses {
		call, err := openPlain(ctx, address, method)
		if err != nil {
			return nil, err
		}
		streams = append(streams, call)
	}
	return streams, nil
}

// openFirst is like open, for any method and the first server alone.
func (c *Client) openFirst(ctx context.Context, method string) (stream, error) {
	if strings.HasPrefix(method, gatewayPrefix) {
		return c.gateway.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	}
	return openPlain(ctx, c.addresses[0], method)
}

func receiveAll(streams []stream) (err error) {
	for _, call := range streams {
		var reply mem.BufferSlice
		err = cmp.Or(err, call.RecvMsg(&reply))
		if reply.Len() == 0 {
			err = cmp.Or(err, errors.New("a server of the floor has failed"))
		}
		reply.Free()
	}
	return err
}

// answersAhead is how far a replica may fall behind the others.
const answersAhead = 1024

// quorum sends requests to the logs of all of a client's servers.
type quorum struct {
	streams []stream
	// sent counts the requests. answers gets the number of each that a server has answered, and 0 after an error.
	sent    int64
	answers chan int64
}

func (c *Client) openQuorum(ctx context.Context) (*quorum, error) {
	streams, err := c.open(ctx, logMethod)
	q := &quorum{streams: streams, answers: make(chan int64, answersAhead)}
	for i := range streams {
		go q.count(func() error { return receiveAll(streams[i : i+1]) })
	}
	return q, err
}

// count passes on one replica's answers, for each of which it calls next.
func (q *quorum) count(next func() error) {
	for n := int64(1); next() == nil; n++ {
		q.answers <- n
	}
	q.answers <- 0
}

func (q *quorum) send(request mem.BufferSlice) (err error) {
	q.sent++
	for _, call := range q.streams {
		err = cmp.Or(err, call.SendMsg(request))
	}
	return err
}

// await waits until that many servers have answered the latest request.
func (q *quorum) await(servers int) error {
	for servers > 0 {
		switch <-q.answers {
		case 0:
			return context.Canceled
		case q.sent:
			servers--
		}
	}
	return nil
}

// AppendLone sends one payload at a time to all servers, and waits for two of them.
func (c *Client) AppendLone(ctx context.Context, run *bench.Run, payloads bench.Payloads) error {
	q, err := c.openQuorum(ctx)
	if err != nil {
		return err
	}
	return run.Repeat(len(payloads.Get(0)), func() error {
		return cmp.Or(q.send(mem.BufferSlice{mem.SliceBuffer(payloads.Get(q.sent))}), q.await(2))
	})
}

// OpenLog returns a function that appends a record through the first server, and calls done with its outcome later. At most
// inFlight records may be without one.
func (c *Client) OpenLog(ctx context.Context, inFlight int) (func(record []byte, done func(int64, error)) error, error) {
	call, err := c.openFirst(ctx, logGatewayMethod)
	if err != nil {
		return nil, err
	}
	waiting := make(chan func(int64, error), inFlight)
	go func() {
		var count uint64
		var err error
		for {
			select {
			case done := <-waiting:
				if count == 0 && err == nil {
					var reply mem.BufferSlice
					err = call.RecvMsg(&reply)
					count, _ = binary.Uvarint(reply.Materialize())
				}
				count--
				done(0, err)
			case <-ctx.Done():
				return
			}
		}
	}()
	return func(record []byte, done func(int64, error)) error {
		waiting <- done
		return call.SendMsg(mem.BufferSlice{mem.SliceBuffer(record)})
	}, nil
}

// Pace keeps bulk work to a rate. It waits until that many bytes may go. It is nil for work that is not paced.
type Pace func(bytes int)

func (p Pace) frameBytes() int {
	if p == nil {
		return frameBytes
	}
	return pacedFrameBytes
}

func (p Pace) awaitFrame() {
	if p != nil {
		p(pacedFrameBytes)
	}
}

// Write sends payloads of WriteBytes through the first server, with four in flight.
func (c *Client) Write(ctx context.Context, run *bench.Run, payloads bench.Payloads, pace Pace) error {
	call, err := c.openFirst(ctx, relayMethod)
	if err != nil {
		return err
	}
	return keepInFlight(run, 4, []stream{call}, func(n int64) error { return sendFrames(call, payloads.Get(n), pace) })
}

// keepInFlight has send begin writes of WriteBytes for as long as the run lasts, with window of them unanswered. A write is
// answered once each of calls has replied.
func keepInFlight(run *bench.Run, window int, calls []stream, send func(n int64) error) (err error) {
	var inFlight []time.Time
	for n := int64(0); err == nil; n++ {
		more := run.Admit(WriteBytes)
		if more {
			inFlight = append(inFlight, time.Now())
			err = send(n)
		}
		if len(inFlight) == 0 {
			break
		}
		if len(inFlight) == window || !more {
			err = cmp.Or(err, receiveAll(calls))
			run.Record(inFlight[0], WriteBytes)
			inFlight = inFlight[1:]
		}
	}
	return err
}

func sendFrames(call stream, write []byte, pace Pace) error {
	for frame := range slices.Chunk(write, pace.frameBytes()) {
		pace.awaitFrame()
		if err := call.SendMsg(mem.BufferSlice{mem.SliceBuffer(frame)}); err != nil {
			return err
		}
	}
	return nil
}

// expected stands for the payloads with which Daybook's driver compares what it reads, and is as large.
var expected = sync.OnceValue(func() []byte { return bytes.Repeat([]byte{filler}, 4<<20) })

// Read reads frames from the first server's bookie with that many readers. It verifies each entry, as that driver does for one of 100 ledgers.
func (c *Client) Read(ctx context.Context, run *bench.Run, readers int) error {
	return c.read(ctx, run, readMethod, readers, nil)
}

// CatchUp is like Read, through the gateway.
func (c *Client) CatchUp(ctx context.Context, run *bench.Run, pace Pace) error {
	return c.read(ctx, run, readGatewayMethod, 2, pace)
}

func (c *Client) read(ctx context.Context, run *bench.Run, method string, readers int, pace Pace) error {
	request := mem.BufferSlice{mem.SliceBuffer(binary.AppendUvarint(nil, uint64(pace.frameBytes())))}
	return bench.InParallel(readers, func() error {
		call, err := c.openFirst(ctx, method)
		if err != nil {
			return err
		}
		want, at := expected(), 0
		return run.Repeat(pace.frameBytes(), func() error {
			pace.awaitFrame()
			var reply mem.BufferSlice
			err := cmp.Or(call.SendMsg(request), call.RecvMsg(&reply))
			defer reply.Free()
			frame := reply.MaterializeToBuffer(buffers.Shared)
			defer frame.Free()
			checksumEntries(frame.ReadOnlyData())
			for entry := range slices.Chunk(frame.ReadOnlyData(), entryBytes) {
				at = (at + 101*entryBytes) % len(want)
				if !bytes.Equal(entry, want[at:at+entryBytes]) {
					return bench.ErrWrongBytes
				}
			}
			return err
		})
	})
}
