package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

type verificationJSON struct {
	ID         uint64          `json:"id"`
	Entries    int64           `json:"entries"`
	Unreadable int64           `json:"unreadable"`
	BadCopies  []badCopiesJSON `json:"bad_copies"`
}

type badCopiesJSON struct {
	Bookie  string `json:"bookie"`
	Entries int64  `json:"entries"`
	// Cause explains the first of the bookie's bad copies.
	Cause  string `json:"cause"`
	Mended bool   `json:"mended"`
}

func (a *app) ledgerVerify() *cobra.Command {
	var checkOnly bool
	cmd := a.ledgerCommand("verify", "Check every copy of a ledger's confirmed entries and mend the bad ones, without fencing it",
		func(ctx context.Context, set *failover.Set, id uint64) error {
			result, err := verifyLedger(ctx, set, &adminv1.VerifyLedgerRequest{Id: id, CheckOnly: checkOnly})
			if err != nil {
				return err
			}

			v := verificationJSON{ID: id, Entries: result.GetEntries(), Unreadable: result.GetUnreadable(), BadCopies: []badCopiesJSON{}}
			rows := []row{{"entries checked", v.Entries}, {"unreadable", v.Unreadable}}
			var unmended error
			for _, bad := range result.GetBadCopies() {
				label := "mended"
				if !bad.Mended {
					label = "bad copies"
					unmended = errors.New(strings.TrimSuffix("some copies are missing or damaged: "+result.Obstacle, ": "))
				}
				v.BadCopies = append(v.BadCopies, badCopiesJSON{bad.BookieId, bad.Entries, bad.Cause, bad.Mended})
				rows = append(rows, row{label, fmt.Sprintf("%d on %s: %s", bad.Entries, bad.BookieId, bad.Cause)})
			}
			if err := a.show(v, rows...); err != nil {
				return err
			}
			return unmended
		})
	cmd.Flags().BoolVar(&checkOnly, "check-only", false, "change nothing")
	return cmd
}

func verifyLedger(ctx context.Context, set *failover.Set, request *adminv1.VerifyLedgerRequest) (result *adminv1.Verification, _ error) {
	bar := newProgress("verifying", -1, nil)
	defer func() { _ = bar.Finish() }()
	err := set.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
		stream, err := adminv1.NewAdminServiceClient(conn).VerifyLedger(ctx, request)
		if err != nil {
			return err
		}
		return failover.Receive(stream, progress, func(response *adminv1.VerifyLedgerResponse) bool {
			result = response.Result
			_ = bar.Set64(response.CheckedBytes)
			return true
		})
	})
	return result, plainError(err)
}
