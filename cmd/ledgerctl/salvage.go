package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/gateways"
)

// salvage makes the command of a segment, or of a log.
func (a *app) salvage(log bool) *cobra.Command {
	unit := "offset"
	if log {
		unit = "address"
	}
	request := &adminv1.SalvageRequest{Log: log}
	cmd := command("salvage NAME", "Close an open ledger that cannot be recovered at what is left of it", a.dialAdmin,
		func(ctx context.Context, set *gateways.Set, args []string) error {
			request.Name = args[0]
			for i, id := range request.Without {
				request.Without[i] = strings.TrimSpace(id)
			}
			attempts := 0
			outcome, err := callAdmin(ctx, set, func(client adminv1.AdminServiceClient, ctx context.Context, request *adminv1.SalvageRequest,
				options ...grpc.CallOption,
			) (*adminv1.SalvageResponse, error) {
				attempts++
				return client.Salvage(ctx, request, options...)
			}, request)
			if err != nil {
				return err
			}
			// Only the attempt that closes the ledger knows of a loss, and its answer may be the one that did not arrive.
			outcome.MayHaveLost = outcome.MayHaveLost || attempts > 1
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
