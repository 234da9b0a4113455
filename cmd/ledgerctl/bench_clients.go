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
	// These limit the wait for the other clients. The wait before the first workload is long, so that a person
	// has time to start them.
	firstRendezvous = 10 * time.Minute
	laterRendezvous = time.Minute
)

// inStepWithOtherClients returns a wrapper for the workloads of `bench --clients`. The wrapper waits at a
// server until all clients have arrived, runs the workload, and waits again until all have finished. longest
// is how long a workload may take.
func inStepWithOtherClients(set *failover.Set, clients int64, longest time.Duration) bench.Around {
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
			stream, err = adminv1.NewAdminServiceClient(conn).Rendezvous(ctx)
			if err != nil {
				return err
			}
			return meet()
		})
		if !giveUp.Stop() {
			return fmt.Errorf("%d clients did not come together within %v; start each with the same --clients", clients, wait)
		}
		if err != nil {
			return plainError(err)
		}

		wait = laterRendezvous
		if err := workload(); err != nil {
			return err
		}
		giveUp.Reset(longest + laterRendezvous)
		return plainError(meet())
	}
}
