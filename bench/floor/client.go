//go:build linux

package floor

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	"github.com/daybook-storage/daybook/internal/node/bench"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// Client has a connection to each of some servers.
type Client struct{ conns []*grpc.ClientConn }

// Dial returns a client of the servers at addresses.
func Dial(addresses []string) (*Client, error) {
	c := &Client{}
	for _, address := range addresses {
		conn, err := grpc.NewClient("passthrough:///"+address,
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
			grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawCodec{})), experimental.WithBufferPool(buffers.Shared),
			grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(connectionWindow),
			grpc.WithWriteBufferSize(socketBuffer), grpc.WithReadBufferSize(socketBuffer))
		if err != nil {
			return nil, err
		}
		c.conns = append(c.conns, conn)
	}
	return c, nil
}

// open starts a stream to each server, which lasts until ctx ends.
func (c *Client) open(ctx context.Context, method string) (streams []grpc.ClientStream, _ error) {
	for _, conn := range c.conns {
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		if err != nil {
			return nil, err
		}
		streams = append(streams, stream)
	}
	return streams, nil
}

func receiveAll(streams []grpc.ClientStream) (err error) {
	for _, stream := range streams {
		var reply mem.BufferSlice
		err = cmp.Or(err, stream.RecvMsg(&reply))
		reply.Free()
	}
	return err
}

// AppendLone sends one payload at a time to all servers, and waits for two of them.
func (c *Client) AppendLone(ctx context.Context, run *bench.Run, payloads bench.Payloads) error {
	streams, err := c.open(ctx, logMethod)
	if err != nil {
		return err
	}
	// answers gets the number of each append that a server has answered, or -1 after an error.
	answers := make(chan int64, 1024)
	for i := range streams {
		go func() {
			for n := int64(0); receiveAll(streams[i:i+1]) == nil; n++ {
				answers <- n
			}
			answers <- -1
		}()
	}
	n := int64(-1)
	return run.Repeat(len(payloads.Get(0)), func() (err error) {
		n++
		for _, stream := range streams {
			err = cmp.Or(err, stream.SendMsg(mem.BufferSlice{mem.SliceBuffer(payloads.Get(n))}))
		}
		for missing := 2; missing > 0 && err == nil; {
			if answered := <-answers; answered == n {
				missing--
			} else if answered < 0 {
				err = context.Canceled
			}
		}
		return err
	})
}

// Write sends payloads of WriteBytes through the first server, with four in flight.
func (c *Client) Write(ctx context.Context, run *bench.Run, payloads bench.Payloads) error {
	streams, err := (&Client{c.conns[:1]}).open(ctx, gatewayMethod)
	var inFlight []time.Time
	for n := int64(0); err == nil; n++ {
		more := run.Admit(WriteBytes)
		if more {
			inFlight = append(inFlight, time.Now())
			for frame := range slices.Chunk(payloads.Get(n), frameBytes) {
				err = cmp.Or(err, streams[0].SendMsg(mem.BufferSlice{mem.SliceBuffer(frame)}))
			}
		}
		if len(inFlight) == 0 {
			break
		}
		if len(inFlight) == 4 || !more {
			err = cmp.Or(err, receiveAll(streams))
			run.Record(inFlight[0], WriteBytes)
			inFlight = inFlight[1:]
		}
	}
	return err
}

// expected stands for the payloads with which Daybook's driver compares what it reads, and is as large.
var expected = sync.OnceValue(func() []byte { return bytes.Repeat([]byte{filler}, 4<<20) })

// Read reads frames from the first server with that many readers, and verifies each entry as that driver does for one of
// 100 ledgers.
func (c *Client) Read(ctx context.Context, run *bench.Run, readers int) error {
	return bench.InParallel(readers, func() error {
		streams, err := (&Client{c.conns[:1]}).open(ctx, readMethod)
		if err != nil {
			return err
		}
		want, at := expected(), 0
		return run.Repeat(frameBytes, func() error {
			var reply mem.BufferSlice
			err := cmp.Or(streams[0].SendMsg(answer), streams[0].RecvMsg(&reply))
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
