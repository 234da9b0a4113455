package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/gateways"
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
	// Cause is that of the first.
	Cause string `json:"cause"`
}

func (v *verificationJSON) add(batch *adminv1.VerifyLedgerResponse) {
	v.Entries, v.Unreadable = v.Entries+batch.Entries, v.Unreadable+batch.Unreadable
	for _, bad := range batch.BadCopies {
		if i := slices.IndexFunc(v.BadCopies, func(b badCopiesJSON) bool { return b.Bookie == bad.BookieId }); i >= 0 {
			v.BadCopies[i].Entries += bad.Entries
		} else {
			v.BadCopies = append(v.BadCopies, badCopiesJSON{bad.BookieId, bad.Entries, bad.Cause})
		}
	}
}

func (a *app) ledgerVerify() *cobra.Command {
	return a.ledgerCommand("verify", "Check every copy of a ledger's confirmed entries, without fencing it", func(ctx context.Context, set *gateways.Set, id uint64) error {
		v := verificationJSON{ID: id, BadCopies: []badCopiesJSON{}}
		for request, more := (&adminv1.VerifyLedgerRequest{Id: id}), true; more; {
			batch, err := callAdmin(ctx, set, adminv1.AdminServiceClient.VerifyLedger, request)
			if err != nil {
				return err
			}
			v.add(batch)
			request.FirstEntry, more = batch.FirstEntry+batch.Entries, batch.Entries > 0
		}
		rows := []row{{"entries checked", v.Entries}, {"unreadable", v.Unreadable}}
		for _, bad := range v.BadCopies {
			rows = append(rows, row{"bad copies", fmt.Sprintf("%d on %s: %s", bad.Entries, bad.Bookie, bad.Cause)})
		}
		if err := a.show(v, rows...); err != nil || len(v.BadCopies) == 0 {
			return err
		}
		return errors.New("some copies are missing or damaged")
	})
}
