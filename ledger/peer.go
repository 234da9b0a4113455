package ledger

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/local"
)

const (
	// suspicionTime is how long a bookie that failed or was slow comes last in reads and placements.
	suspicionTime = 10 * time.Second
	// relookupTimeout bounds the lookup of an unreachable bookie's address. It is short because the known
	// address is most likely still right, and is used if the lookup fails.
	relookupTimeout = 500 * time.Millisecond
	// localSlowReads is how many reads in a row a bookie in this process must be slow with to be suspected. Reading from
	// another costs twice as much, which would only add to the load that has most likely made it slow.
	localSlowReads = 8
)

// peer is what the client knows of one bookie: its address, its recent failures, and the add stream to it.
type peer struct {
	client *Client
	id     string
	// probes shares the probes of this bookie among concurrent callers. recentProbe also keeps an answer for a
	// moment, for the writers that keep looking for a replacement.
	probes      background.Rounds[probeResult]
	recentProbe sharedCall[probeResult]
	// relookups shares the lookups of its address, since thousands of calls can fail together.
	relookups      background.Rounds[string]
	fenceQuestions fenceQuestions
	// slowReads counts the reads that the bookie has been slow with since it last served one.
	slowReads atomic.Int64

	mu      sync.Mutex
	address string
	// unreachable makes the next call look the address up again.
	unreachable bool
	// suspectedAt is when the bookie last failed or was slow.
	suspectedAt time.Time
	// laggedAt is when writers last skipped the bookie for being slow.
	laggedAt time.Time
	stream   *addStream
}

// peer returns the peer for a bookie id, and creates it on first use.
func (c *Client) peer(id string) *peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers[id] == nil {
		c.peers[id] = &peer{client: c, id: id}
	}
	return c.peers[id]
}

func (p *peer) setAddress(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.address = address
	p.unreachable = false
}

// suspect notes that the bookie was slow or, with unreachable, that a call to it failed.
func (p *peer) suspect(unreachable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.suspectedAt = time.Now()
	p.unreachable = p.unreachable || unreachable
}

// noteSlowRead notes that the bookie has let the hedge delay pass.
func (p *peer) noteSlowRead() {
	if p.slowReads.Add(1) >= localSlowReads || !local.Reaches(p.client.clusterID, p.id) {
		p.suspect(false)
	}
}

func (p *peer) suspected() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.suspectedAt) < suspicionTime
}

// connect returns a client for the bookie, which makes local calls if the bookie is in this process. It looks
// the address up if none is known or the bookie was unreachable. A known address survives a failed lookup, so
// appends and reads go on while the metadata store is down.
func (p *peer) connect(ctx context.Context, pool *rpc.Pool) (bookiev1.BookieServiceClient, error) {
	p.mu.Lock()
	address, unreachable := p.address, p.unreachable
	p.mu.Unlock()
	if address != "" && unreachable {
		ctx, cancel := context.WithTimeout(ctx, relookupTimeout)
		defer cancel()
		found, _ := p.relookups.Do(ctx, p.lookUpAgain)
		address = cmp.Or(found, address)
		p.setAddress(address)
	} else if address == "" {
		var err error
		address, err = p.lookUp(ctx)
		if err != nil {
			// err is not wrapped, so that callers cannot mistake a missing bookie record for a missing ledger.
			return nil, status.Errorf(codes.Unavailable, "its address is unknown: %v", err)
		}
		p.setAddress(address)
	}
	conn, err := pool.Dedicated(address)
	return local.To(p.client.clusterID, p.id, bookiev1.NewBookieServiceClient(conn)), err
}

func (p *peer) lookUp(ctx context.Context) (address string, _ error) {
	record := &recordsv1.Bookie{}
	_, err := cluster.Get(ctx, p.client.store, cluster.BookiePath(p.id), record)
	return record.Address, err
}

// lookUpAgain returns the bookie's address, or "" if the metadata store does not give it soon.
func (p *peer) lookUpAgain() string {
	ctx, cancel := context.WithTimeout(p.client.ctx, relookupTimeout)
	defer cancel()
	if address, err := p.lookUp(ctx); err == nil {
		return address
	}
	return ""
}

// call makes one unary call to a bookie, within BookieTimeout. For a long poll, wait is how long the bookie
// may hold the request, and is added to the timeout; otherwise it is 0. A bookie that cannot be reached
// becomes suspected.
func call[Request, Response any](ctx context.Context, p *peer, wait time.Duration,
	method func(bookiev1.BookieServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error),
	request Request, options ...grpc.CallOption,
) (*Response, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+p.client.options.BookieTimeout)
	defer cancel()
	pool := p.client.pool
	if wait > 0 {
		pool = p.client.polls
	}
	service, err := p.connect(ctx, pool)
	if err != nil {
		return nil, rpc.Plain(err)
	}
	response, err := method(service, rpc.ForBookie(ctx, p.id), request, options...)
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		p.suspect(true)
	}
	return response, rpc.Plain(err)
}
