//go:build linux

package floor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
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
	streams []grpc.ClientStream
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
	for _, stream := range q.streams {
		err = cmp.Or(err, stream.SendMsg(request))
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
	streams, err := (&Client{c.conns[:1]}).open(ctx, logGatewayMethod)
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
					err = streams[0].RecvMsg(&reply)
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
		return streams[0].SendMsg(mem.BufferSlice{mem.SliceBuffer(record)})
	}, nil
}

// Write sends payloads of WriteBytes through the first server, with four in flight. It calls pace before each frame of a MiB.
func (c *Client) Write(ctx context.Context, run *bench.Run, payloads bench.Payloads, pace func()) error {
	streams, err := (&Client{c.conns[:1]}).open(ctx, gatewayMethod)
	var inFlight []time.Time
	for n := int64(0); err == nil; n++ {
		more := run.Admit(WriteBytes)
		if more {
			inFlight = append(inFlight, time.Now())
			for frame := range slices.Chunk(payloads.Get(n), frameBytes) {
				pace()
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
// 100 ledgers. It calls pace before each frame.
func (c *Client) Read(ctx context.Context, run *bench.Run, readers int, pace func()) error {
	return bench.InParallel(readers, func() error {
		streams, err := (&Client{c.conns[:1]}).open(ctx, readMethod)
		if err != nil {
			return err
		}
		want, at := expected(), 0
		return run.Repeat(frameBytes, func() error {
			pace()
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
