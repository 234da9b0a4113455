package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/peer"
)

// stuckTime is how long a frame may stay unsent before it counts against its caller, and how long a read
// waits for room before it makes some.
const stuckTime = 2 * time.Second

// caller is one client connection. Reads are shared out fairly among callers.
type caller struct {
	// Addr is the connection's local address. gRPC shows a handler only the addresses of its connection, so a
	// caller travels as one.
	net.Addr
	conn net.Conn
	// batches enforces callerBatches.
	batches *semaphore.Weighted
	// turn is held by the one read that may ask for room. Taking turns keeps a large record from being
	// overtaken for ever by the caller's small frames.
	turn *semaphore.Weighted
	// written counts the bytes sent on conn, and movedAt is when that last passed a multiple of replyBytes.
	written atomic.Int64
	movedAt atomic.Pointer[time.Time]
	// held is the total of the caller's reservations. It is guarded by replyBudget.mu.
	held int64
}

func callerOf(ctx context.Context) *caller {
	remote, _ := peer.FromContext(ctx)
	return remote.LocalAddr.(*caller)
}

// Listen wraps the listener of a gRPC server that serves reads, so that they can tell their callers apart.
func Listen(listener net.Listener) net.Listener { return callerListener{listener} }

type callerListener struct{ net.Listener }

func (l callerListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return callerConn{conn, newCaller(conn)}, nil
}

func newCaller(conn net.Conn) *caller {
	return &caller{Addr: conn.LocalAddr(), conn: conn, batches: semaphore.NewWeighted(callerBatches), turn: semaphore.NewWeighted(1)}
}

// isMoving reports whether the connection has carried about replyBytes within stuckTime. On a slow link gRPC
// interleaves the frames, so none may finish for long although the client takes all that arrives.
func (c *caller) isMoving() bool {
	at := c.movedAt.Load()
	return at != nil && time.Since(*at) < stuckTime
}

type callerConn struct {
	net.Conn
	caller *caller
}

func (c callerConn) LocalAddr() net.Addr { return c.caller }

// SyscallConn implements syscall.Conn, through which a dedicated connection sets its socket's options.
func (c callerConn) SyscallConn() (syscall.RawConn, error) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

func (c callerConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	after := c.caller.written.Add(int64(n))
	if before := after - int64(n); after/replyBytes > before/replyBytes {
		c.caller.movedAt.Store(new(time.Now()))
	}
	return n, err
}

// replyBudget bounds the bytes of the frames that gRPC holds until their clients take them.
//
// A caller gets room only while it holds less than is free. So one alone can take half of the budget, and a
// second one half of what is left. A log's record can be much larger than other frames, and a busy gateway may
// never have room for it. So one such record at a time may be sent outside the budget.
//
// Callers that have stopped reading never give their room back, and gRPC offers no way to drop a single frame.
// So when a read finds no room for stuckTime, the connection with the most stuck bytes is closed. Its client
// reconnects, and repeats the calls that it still wants.
type replyBudget struct {
	log *slog.Logger

	mu           sync.Mutex
	free         int64
	reservations map[*reservation]struct{}
	// outside is the reservation of the large record that is sent outside the budget, if there is one. Its bytes stay 0.
	outside *reservation
	// A read creates freed in order to wait on it. wake closes it and sets it to nil.
	freed chan struct{}
	// closedAt is when a connection was last closed. Its room comes free a moment later.
	closedAt time.Time
}

// reservation is the room that one read holds for its frame. Its fields are guarded by replyBudget.mu.
type reservation struct {
	caller *caller
	bytes  int64
	// frameBytes is the size of the latest frame, and queued is when gRPC got it. Both are zero while the data
	// is still being read.
	frameBytes int64
	queued     time.Time
}

// isStuck reports whether r's frame has waited for stuckTime, on a connection that is not moving.
func (r *reservation) isStuck() bool {
	return !r.queued.IsZero() && time.Since(r.queued) >= stuckTime && !r.caller.isMoving()
}

func newReplyBudget(size int64, log *slog.Logger) *replyBudget {
	return &replyBudget{log: log, free: size, reservations: map[*reservation]struct{}{}}
}

// reserve waits for room for one frame of that size. Call release afterwards.
func (b *replyBudget) reserve(ctx context.Context, c *caller, size int64) (*reservation, error) {
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.turn.Release(1)

	var stuck <-chan time.Time
	for {
		r, freed := b.tryReserve(c, size)
		if r != nil {
			return r, nil
		}
		if stuck == nil {
			stuck = time.Tick(stuckTime)
		}
		select {
		case <-freed:
		case <-stuck:
			b.closeMostStuck(c, size)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryReserve returns a reservation, or else a channel that is closed when there may be room.
func (b *replyBudget) tryReserve(c *caller, size int64) (*reservation, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := &reservation{caller: c}
	switch {
	case b.hasRoom(c, size):
		b.resize(r, size)
	case size > replyBytes && b.outside == nil:
		b.outside = r
	default:
		if b.freed == nil {
			b.freed = make(chan struct{})
		}
		return nil, b.freed
	}
	b.reservations[r] = struct{}{}
	return r, nil
}

// hasRoom reports whether c may take more bytes. The caller holds mu.
func (b *replyBudget) hasRoom(c *caller, more int64) bool { return c.held+more <= b.free }

// queue notes that a frame of that size goes into gRPC's queue. A log's record can be larger than r. queue
// then grows r, or reports false if there is no room for that.
func (b *replyBudget) queue(r *reservation, size int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if size > r.bytes && r != b.outside {
		if !b.hasRoom(r.caller, size-r.bytes) {
			return false
		}
		b.resize(r, size)
	}
	r.frameBytes = size
	r.queued = time.Now()
	return true
}

// trim gives back what r holds beyond its latest frame, once no other frame will follow.
func (b *replyBudget) trim(r *reservation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resize(r, min(r.bytes, r.frameBytes))
}

func (b *replyBudget) release(r *reservation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.reservations, r)
	b.resize(r, 0)
	if r == b.outside {
		b.outside = nil
		b.wake()
	}
}

// resize changes what r holds. The caller holds mu.
func (b *replyBudget) resize(r *reservation, size int64) {
	more := size - r.bytes
	r.bytes = size
	r.caller.held += more
	b.free -= more
	if more < 0 {
		b.wake()
	}
}

// wake has the waiting reads try again. The caller holds mu.
func (b *replyBudget) wake() {
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

func (b *replyBudget) closeMostStuck(waiter *caller, need int64) {
	if c, bytes := b.pickMostStuck(waiter, need); c != nil {
		b.log.Warn("closed a connection whose client takes no replies, because other reads need their memory",
			"client", c.conn.RemoteAddr(), "bytes", bytes)
		_ = c.conn.Close()
	}
}

// pickMostStuck returns the caller with the most stuck bytes. For a large record it returns the caller that is stuck
// outside the budget, if there is one. It returns nil if it has picked one within stuckTime, or if closing would not
// help the waiter: because all the stuck bytes would not make room, or because the waiter lacks room mostly through
// frames of its own.
func (b *replyBudget) pickMostStuck(waiter *caller, need int64) (most *caller, bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.closedAt) < stuckTime {
		return nil, 0
	}
	if need > replyBytes && b.outside != nil && b.outside.isStuck() {
		b.closedAt = time.Now()
		return b.outside.caller, b.outside.frameBytes
	}

	stuck := map[*caller]int64{}
	var total int64
	for r := range b.reservations {
		if !r.isStuck() {
			continue
		}
		stuck[r.caller] += r.bytes
		total += r.bytes
		if stuck[r.caller] > stuck[most] {
			most = r.caller
		}
	}
	wouldMakeRoom := waiter.held-stuck[waiter]+need <= b.free+total
	if most == nil || !wouldMakeRoom || stuck[most] < waiter.held/2 {
		return nil, 0
	}
	b.closedAt = time.Now()
	return most, stuck[most]
}
