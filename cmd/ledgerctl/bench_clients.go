package main

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/node/bench"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

const (
	// The first wait is for people to start the other clients.
	firstRendezvous = 10 * time.Minute
	laterRendezvous = time.Minute
)

// together returns a way to run each workload at the same time as the other clients do.
func together(set *failover.Set, clients int64, longest time.Duration) bench.Around {
	wait := firstRendezvous
	return func(ctx context.Context, workload func() error) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		giveUp := time.AfterFunc(wait, cancel)
		defer giveUp.Stop()
		var stream adminv1.AdminService_RendezvousClient
		meet := func() error {
			_ = stream.Send(&adminv1.RendezvousRequest{Clients: clients}) // Recv has the error
			_, err := stream.Recv()
			return err
		}
		err := set.Do(ctx, func(_ context.Context, conn grpc.ClientConnInterface, _ func()) (err error) {
			if stream, err = adminv1.NewAdminServiceClient(conn).Rendezvous(ctx); err != nil {
				return err
			}
			return meet()
		})
		if !giveUp.Stop() {
			return fmt.Errorf("%d clients did not come together within %v; start each with the same --clients", clients, wait)
		} else if err != nil {
			return plain(err)
		}
		wait = laterRendezvous
		if err := workload(); err != nil {
			return err
		}
		giveUp.Reset(longest + laterRendezvous)
		return plain(meet())
	}
}
