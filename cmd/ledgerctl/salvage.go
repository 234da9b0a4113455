package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

const (
	// salvageKeepAlive is how often a salvage tells the failover code that it is making progress, since the
	// server sends nothing until the end. It must stay below failover's silenceLimit, the one minute after
	// which a silent call is given up. A dead server is still noticed, because its connection breaks.
	salvageKeepAlive = 30 * time.Second
	// salvageTimeout bounds all attempts together.
	salvageTimeout = 30 * time.Minute
)

// salvage builds `log salvage` if log is set, and otherwise `segment salvage`.
func (a *app) salvage(log bool) *cobra.Command {
	unit := "offset"
	if log {
		unit = "address"
	}
	request := &adminv1.SalvageRequest{Log: log}
	cmd := command("salvage NAME", "Keep what is left of an open ledger that cannot be recovered, and close it", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			request.Name = args[0]
			for i, id := range request.Without {
				request.Without[i] = strings.TrimSpace(id)
			}
			outcome, err := callSalvage(ctx, set, request)
			if err != nil {
				return err
			}
			loss := "it has no unrecoverable ledger, so this run has dropped nothing"
			if outcome.HasLost {
				loss = "writes from there on were acknowledged, and are lost"
			} else if outcome.MayHaveLost {
				loss = "any writes from there on that only the missing bookies had are lost, even if they were acknowledged"
			}
			return a.show(struct {
				Name        string `json:"name"`
				End         int64  `json:"end"`
				MayHaveLost bool   `json:"may_have_lost"`
				HasLost     bool   `json:"has_lost"`
			}{args[0], outcome.End, outcome.MayHaveLost, outcome.HasLost},
				row{fmt.Sprintf("%s ends before %s %d; %s", args[0], unit, outcome.End, loss)})
		})
	cmd.Long = cmd.Short + ".\nThis can drop acknowledged writes, and new ones then take their place. " +
		"If the bookies can come back, wait for them instead."
	cmd.Flags().StringSliceVar(&request.Without, "without", nil, "`ids` of the bookies that are stopped and gone for good")
	return cmd
}

// callSalvage asks a server to salvage. It waits longer than other calls do, because a salvage rewrites a
// whole fragment.
func callSalvage(ctx context.Context, set *failover.Set, request *adminv1.SalvageRequest) (outcome *adminv1.SalvageResponse, _ error) {
	ctx, cancel := context.WithTimeout(ctx, salvageTimeout)
	defer cancel()
	// Only the attempt that closes the ledger knows whether data was lost. If an attempt reached a server and
	// its answer did not arrive, a retry may find nothing to do, so the user must be told of a possible loss.
	outcomeUnknown := false
	err := set.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) (err error) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			for background.Pause(ctx, salvageKeepAlive) == nil {
				progress()
			}
		}()

		var reached peer.Peer
		outcome, err = adminv1.NewAdminServiceClient(conn).Salvage(ctx, request, grpc.Peer(&reached))
		if failover.IsGatewayFailure(err) && reached.Addr != nil {
			outcomeUnknown = true
		}
		return err
	})
	if err != nil && outcomeUnknown {
		return nil, fmt.Errorf("%w\nThe salvage may have happened all the same, and a later run would not report what it has dropped",
			plainError(err))
	}
	if err != nil {
		return nil, plainError(err)
	}
	outcome.MayHaveLost = outcome.MayHaveLost || outcomeUnknown
	return outcome, nil
}
