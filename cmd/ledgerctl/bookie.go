package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

type bookieJSON struct {
	ID          string `json:"id"`
	Address     string `json:"address"`
	Pool        string `json:"pool"`
	Rack        string `json:"rack"`
	State       string `json:"state"`
	Incarnation string `json:"incarnation"`
	FreeBytes   uint64 `json:"free_bytes"`
}

func listBookies(ctx context.Context, set *failover.Set) ([]bookieJSON, error) {
	response, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ListBookies, &adminv1.ListBookiesRequest{})
	bookies := []bookieJSON{}
	for _, b := range response.GetBookies() {
		bookies = append(bookies, bookieJSON{b.Id, b.Address, b.Pool, b.Rack, enumText(b.State), incarnationText(b.Incarnation), b.FreeBytes})
	}
	return bookies, err
}

func (b bookieJSON) free() string {
	if b.State == enumText(adminv1.BookieState_BOOKIE_STATE_DOWN) {
		return "-"
	}
	return humanize.IBytes(b.FreeBytes)
}

func (a *app) bookieList() *cobra.Command {
	return command("ls", "List bookies", a.dialAdmin, func(ctx context.Context, set *failover.Set, _ []string) error {
		bookies, err := listBookies(ctx, set)
		if err != nil {
			return err
		}
		rows := []row{{"ID", "ADDRESS", "POOL", "RACK", "STATE", "FREE", "INCARNATION"}}
		for _, b := range bookies {
			rows = append(rows, row{b.ID, b.Address, b.Pool, cmp.Or(b.Rack, "-"), b.State, b.free(), b.Incarnation})
		}
		return a.show(bookies, rows...)
	})
}

// bookieCommand builds a command whose one argument is a bookie's id or address, and calls run with the id. An
// argument counts as an address only if no bookie has it as its id, and exactly one has it as its address.
func (a *app) bookieCommand(name, short string, run func(ctx context.Context, set *failover.Set, id string) error) *cobra.Command {
	return command(name+" BOOKIE", short, a.dialAdmin, func(ctx context.Context, set *failover.Set, args []string) error {
		bookies, err := listBookies(ctx, set)
		if err != nil {
			return err
		}
		id := args[0]
		atAddress := slices.DeleteFunc(slices.Clone(bookies), func(b bookieJSON) bool { return b.Address != id })
		if len(atAddress) == 1 && !slices.ContainsFunc(bookies, func(b bookieJSON) bool { return b.ID == id }) {
			id = atAddress[0].ID
		}
		return run(ctx, set, id)
	})
}

func (a *app) showBookie(ctx context.Context, set *failover.Set, id string) error {
	bookies, err := listBookies(ctx, set)
	i := slices.IndexFunc(bookies, func(b bookieJSON) bool { return b.ID == id })
	if i < 0 {
		return cmp.Or(err, fmt.Errorf("no such bookie: %q; `ledgerctl bookie ls` lists them", id))
	}
	b := bookies[i]
	return a.show(b, row{"id", b.ID}, row{"address", b.Address}, row{"pool", b.Pool}, row{"rack", cmp.Or(b.Rack, "-")},
		row{"state", b.State}, row{"free", b.free()}, row{"incarnation", b.Incarnation})
}

func (a *app) bookieInfo() *cobra.Command {
	return a.bookieCommand("info", "Describe a bookie", a.showBookie)
}

func (a *app) bookieReadOnly() *cobra.Command {
	var off bool
	cmd := a.bookieCommand("read-only", "Stop writes to a bookie, or allow them again",
		func(ctx context.Context, set *failover.Set, id string) error {
			request := &adminv1.SetBookieReadOnlyRequest{BookieId: id, ReadOnly: !off}
			if _, err := callAdmin(ctx, set, adminv1.AdminServiceClient.SetBookieReadOnly, request); err != nil {
				return err
			}
			return a.showBookie(ctx, set, id)
		})
	cmd.Flags().BoolVar(&off, "off", false, "allow writes again; this also ends a decommission")
	return cmd
}

func (a *app) bookieDecommission() *cobra.Command {
	cmd := a.bookieCommand("decommission", "Move all of a bookie's ledgers to others",
		func(ctx context.Context, set *failover.Set, id string) error {
			if err := drain(ctx, set, id); err != nil {
				return err
			}
			return a.show(struct {
				ID    string `json:"id"`
				State string `json:"state"`
			}{id, "decommissioned"}, row{fmt.Sprintf("No ledger is left on %s. It can be stopped, and its directory deleted.", id)})
		})
	cmd.Long = cmd.Short + ".\n\nThe cluster goes on with it if this command is interrupted; run it again to see the rest.\n" +
		"`ledgerctl bookie read-only BOOKIE --off` calls it off."
	return cmd
}

// drain starts a bookie's decommission and polls it, with a progress bar, until it is done or all remaining
// ledgers are blocked.
func drain(ctx context.Context, set *failover.Set, id string) error {
	var bar *progressbar.ProgressBar
	for {
		began := time.Now()
		started := bar != nil // the bar is made after the first call
		request := &adminv1.DecommissionBookieRequest{BookieId: id, Started: started}
		left, err := callAdmin(ctx, set, adminv1.AdminServiceClient.DecommissionBookie, request)
		if err != nil || left.Done {
			return err
		}
		if left.Ledgers > 0 && left.BlockedLedgers == left.Ledgers {
			return fmt.Errorf("%d of its ledgers cannot be moved: %s\nThe bookie stays draining; run this again once that is put right",
				left.Ledgers, left.Obstacle)
		}

		// Each ledger counts as one more byte, so that the bar is not full while an empty ledger is left.
		remaining := left.Bytes + left.Ledgers
		if bar == nil {
			bar = newProgress("draining", remaining+1, nil)
			defer func() { _ = bar.Finish() }()
		}
		bar.ChangeMax64(max(bar.GetMax64(), remaining+1))
		bar.Describe(fmt.Sprintf("draining, %d ledgers left", left.Ledgers))
		_ = bar.Set64(bar.GetMax64() - 1 - remaining)

		// Each call makes the server read every ledger's record, so the pause grows with the time that a call
		// takes.
		select {
		case <-time.After(max(500*time.Millisecond, 4*time.Since(began))):
		case <-ctx.Done():
			return errors.New("interrupted; the cluster goes on draining the bookie, and this command shows how far it is")
		}
	}
}
