package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

func (a *app) metadataRemove() *cobra.Command {
	var confirmed bool
	cmd := command("rm PATH", "Remove a record that cannot be decoded; `cluster damage` lists their paths", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			request := &adminv1.RemoveRecordRequest{Path: strings.ToValidUTF8(args[0], "?"), Confirmed: confirmed}
			response, err := callAdmin(ctx, set, adminv1.AdminServiceClient.RemoveRecord, request)
			if err != nil {
				return err
			}
			if !confirmed {
				return fmt.Errorf("nothing is removed yet. Run this again with --yes if you accept what follows:\n%s", response.Consequence)
			}
			return a.show(map[string]string{"path": request.Path, "consequence": response.Consequence},
				row{"removed " + request.Path}, row{response.Consequence})
		})
	cmd.Flags().BoolVar(&confirmed, "yes", false, "remove it (default: only say what that would do)")
	return cmd
}
