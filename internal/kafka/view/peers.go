package view

import (
	"context"
	"slices"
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
	// isolationTime is how long a broker without a membership keeps its partitions while no other answers.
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

// ask returns the number of a broker's view. It tries twice, since a connection may break while its server lives.
func (p *Peers) ask(ctx context.Context, b *recordsv1.Broker) (int64, error) {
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
// While this broker has no membership, the answers show whether the others have gone on without it. It then gives
// up its partitions, so that clients look for their new leaders.
func (k *Keeper) WatchPeers(ctx context.Context) error {
	// answered has the tokens of the watched brokers that have answered.
	answered := map[string]bool{}
	heardAt := time.Now()
	for background.Pause(ctx, askInterval) == nil {
		token := k.token.Load()
		watched, alone := k.watched()
		hasAnswered := answered
		answered = map[string]bool{}
		replaced := false
		for _, b := range watched {
			number, err := k.Peers.ask(ctx, b)
			answered[b.Token] = hasAnswered[b.Token] || err == nil
			if err == nil {
				heardAt = time.Now()
				replaced = replaced || number > k.latest.Load().Number
			} else if answered[b.Token] && status.Code(err) == codes.Unavailable && k.isMember.Load() {
				_ = k.members().Evict(ctx, b.Name) // the next round tries again
			}
		}
		if alone {
			heardAt = time.Now()
		}
		if (replaced || time.Since(heardAt) > isolationTime) && !k.isMember.Load() && k.token.CompareAndSwap(token, nil) {
			k.Changed()
		}
	}
	return ctx.Err()
}

// watched returns the brokers that this one asks, and reports whether there is no other broker at all. A broker of an
// older release has no address to ask.
func (k *Keeper) watched() (watched []*recordsv1.Broker, alone bool) {
	registrations := k.registrations.Load()
	if registrations == nil {
		return nil, true
	}
	all := *registrations
	self := slices.IndexFunc(all, func(b *recordsv1.Broker) bool { return b.Name == k.Self.Name })
	for _, b := range slices.Concat(all[self+1:], all[:self]) {
		if b.PeerAddress != "" && len(watched) < watchedPeers {
			watched = append(watched, b)
		}
	}
	return watched, len(all) == 1
}
