package view

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/rpc"
)

const (
	// A broker asks so many of the others how they are, once in each askInterval.
	watchedPeers = 2
	askInterval  = 250 * time.Millisecond
	askTimeout   = time.Second
	// isolationTime is how long a broker without a membership keeps its partitions while most brokers do not answer.
	isolationTime = 5 * time.Second
)

// Peers is one broker's end of the calls between brokers.
type Peers struct {
	// Address is where the others reach the server on which Register was called.
	Address string
	Pool    *rpc.Pool

	viewNumber atomic.Int64
}

// Register adds the service through which the other brokers ask about this one.
func (p *Peers) Register(server grpc.ServiceRegistrar) {
	gatewayv1.RegisterBrokerServiceServer(server, service{peers: p})
}

type service struct {
	gatewayv1.UnimplementedBrokerServiceServer
	peers *Peers
}

func (s service) DescribeBroker(context.Context, *gatewayv1.DescribeBrokerRequest) (*gatewayv1.DescribeBrokerResponse, error) {
	return &gatewayv1.DescribeBrokerResponse{ViewNumber: s.peers.viewNumber.Load()}, nil
}

// answer is a broker's answer to DescribeBroker.
type answer struct {
	viewNumber int64
	err        error
}

// askEach asks brokers concurrently, and returns their answers in the same order.
func (p *Peers) askEach(ctx context.Context, brokers []*recordsv1.Broker) []answer {
	answers := make([]answer, len(brokers))
	var calls sync.WaitGroup
	for i, b := range brokers {
		calls.Go(func() { answers[i].viewNumber, answers[i].err = p.ask(ctx, b) })
	}
	calls.Wait()
	return answers
}

// ask returns the number of a broker's view. It tries twice, since a connection may break while its server lives.
func (p *Peers) ask(ctx context.Context, b *recordsv1.Broker) (int64, error) {
	if b.PeerAddress == "" {
		return 0, errors.New("its release takes no such calls")
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	try := func() (*gatewayv1.DescribeBrokerResponse, error) {
		conn, err := p.Pool.Get(b.PeerAddress)
		if err != nil {
			return nil, err
		}
		return gatewayv1.NewBrokerServiceClient(conn).DescribeBroker(ctx, &gatewayv1.DescribeBrokerRequest{})
	}
	response, err := try()
	if status.Code(err) == codes.Unavailable {
		response, err = try()
	}
	return response.GetViewNumber(), err
}

// WatchPeers keeps asking the next brokers by name, until ctx ends.
//
// One that has answered before and now refuses calls has died. It is removed from the group at once, and not when its
// session expires. A mistake is safe, because a new leader fences the old. One that is merely silent is left to its
// session: two brokers that cannot reach each other would otherwise remove each other without end.
//
// While this broker has no membership, it asks all the others. If one has a later view, or most do not answer, they may
// have gone on without it. It then gives up its partitions, so that clients look for their new leaders.
func (k *Keeper) WatchPeers(ctx context.Context) error {
	// answered has the tokens of the watched brokers that have answered.
	var answered map[string]bool
	inMajorityAt := time.Now()
	for background.Pause(ctx, askInterval) == nil {
		token, others := k.token.Load(), k.others()
		if k.isMember.Load() {
			answered = k.evictDead(ctx, others[:min(len(others), watchedPeers)], answered)
			inMajorityAt = time.Now()
			continue
		}

		present, replaced := 1, false
		for _, a := range k.Peers.askEach(ctx, others) {
			if a.err == nil {
				present++
				replaced = replaced || a.viewNumber > k.latest.Load().Number
			}
		}
		if 2*present > 1+len(others) {
			inMajorityAt = time.Now()
		}
		givesUp := replaced || time.Since(inMajorityAt) > isolationTime
		if givesUp && !k.isMember.Load() && k.token.CompareAndSwap(token, nil) {
			k.Changed()
		}
	}
	return ctx.Err()
}

// evictDead asks brokers, and removes those that refuse although they have answered before. It returns which have
// answered by now.
func (k *Keeper) evictDead(ctx context.Context, brokers []*recordsv1.Broker, before map[string]bool) (answered map[string]bool) {
	answered = map[string]bool{}
	for i, a := range k.Peers.askEach(ctx, brokers) {
		b := brokers[i]
		answered[b.Token] = before[b.Token] || a.err == nil
		if answered[b.Token] && status.Code(a.err) == codes.Unavailable {
			ctx, cancel := context.WithTimeout(ctx, askTimeout)
			_ = k.members().Evict(ctx, b.Name) // the next round tries again
			cancel()
		}
	}
	return answered
}

// others returns the other brokers as they were last read, starting with the next by name.
func (k *Keeper) others() []*recordsv1.Broker {
	registrations := k.registrations.Load()
	if registrations == nil {
		return nil
	}
	all := *registrations
	self := slices.IndexFunc(all, func(b *recordsv1.Broker) bool { return b.Name == k.Self.Name })
	return slices.Concat(all[self+1:], all[:self])
}
