package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

const (
	// salvagePulse is within the silence after which a call is given up. A dead server is noticed by its connection.
	salvagePulse = 30 * time.Second
	// salvageTimeout bounds all attempts together.
	salvageTimeout = 30 * time.Minute
)

// salvage makes the command of a segment, or of a log.
func (a *app) salvage(log bool) *cobra.Command {
	unit := "offset"
	if log {
		unit = "address"
	}
	request := &adminv1.SalvageRequest{Log: log}
	cmd := command("salvage NAME", "Close an open ledger that cannot be recovered at what is left of it", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			request.Name = args[0]
			for i, id := range request.Without {
				request.Without[i] = strings.TrimSpace(id)
			}
			outcome, err := callSalvage(ctx, set, request)
			if err != nil {
				return err
			}
			verdict := "it has no unrecoverable ledger, so this run has dropped nothing"
			if outcome.HasLost {
				verdict = "writes from there on were acknowledged, and are lost"
			} else if outcome.MayHaveLost {
				verdict = "any writes from there on that only the missing bookies had are lost, even if they were acknowledged"
			}
			return a.show(struct {
				Name        string `json:"name"`
				End         int64  `json:"end"`
				MayHaveLost bool   `json:"may_have_lost"`
				HasLost     bool   `json:"has_lost"`
			}{args[0], outcome.End, outcome.MayHaveLost, outcome.HasLost},
				row{fmt.Sprintf("%s ends before %s %d; %s", args[0], unit, outcome.End, verdict)})
		})
	cmd.Long = cmd.Short + ".\nThis can drop acknowledged writes, and new ones then take their place. If the bookies can come back, wait for them instead."
	cmd.Flags().StringSliceVar(&request.Without, "without", nil, "`ids` of the bookies that are stopped and gone for good")
	return cmd
}

// callSalvage waits longer than other calls, since it writes a whole fragment again.
func callSalvage(ctx context.Context, set *failover.Set, request *adminv1.SalvageRequest) (outcome *adminv1.SalvageResponse, _ error) {
	ctx, cancel := context.WithTimeout(ctx, salvageTimeout)
	defer cancel()
	// Only the attempt that closes the ledger knows of a loss, and its answer may not arrive.
	unanswered := false
	err := set.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) (err error) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			for background.Pause(ctx, salvagePulse) == nil {
				progress()
			}
		}()
		var reached peer.Peer
		outcome, err = adminv1.NewAdminServiceClient(conn).Salvage(ctx, request, grpc.Peer(&reached))
		if code := status.Code(err); reached.Addr != nil && (code == codes.Unavailable || code == codes.Canceled || code == codes.DeadlineExceeded) {
			unanswered = true
		}
		return err
	})
	if err != nil && unanswered {
		return nil, fmt.Errorf("%w\nThe salvage may have happened all the same, and a later run would not report what it has dropped", plain(err))
	} else if err != nil {
		return nil, plain(err)
	}
	outcome.MayHaveLost = outcome.MayHaveLost || unanswered
	return outcome, nil
}
