package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/gateways"
)

type bookieJSON struct {
	ID          string `json:"id"`
	Address     string `json:"address"`
	Pool        string `json:"pool"`
	State       string `json:"state"`
	Incarnation string `json:"incarnation"`
	FreeBytes   uint64 `json:"free_bytes"`
}

func (a *app) bookieList() *cobra.Command {
	return command("ls", "List bookies", a.dialAdmin, func(ctx context.Context, set *gateways.Set, _ []string) error {
		response, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ListBookies, &adminv1.ListBookiesRequest{})
		if err != nil {
			return err
		}
		bookies, rows := []bookieJSON{}, []row{{"ID", "ADDRESS", "POOL", "STATE", "FREE", "INCARNATION"}}
		for _, b := range response.Bookies {
			bookie, free := bookieJSON{b.Id, b.Address, b.Pool, enumText(b.State), incarnationText(b.Incarnation), b.FreeBytes}, "-"
			if b.State != adminv1.BookieState_BOOKIE_STATE_DOWN {
				free = humanize.IBytes(b.FreeBytes)
			}
			bookies, rows = append(bookies, bookie), append(rows, row{bookie.ID, bookie.Address, bookie.Pool, bookie.State, free, bookie.Incarnation})
		}
		return a.show(bookies, rows...)
	})
}

func (a *app) clusterStatus() *cobra.Command {
	return command("status", "Summarise the cluster's bookies and ledgers", a.dialAdmin, func(ctx context.Context, set *gateways.Set, _ []string) error {
		s, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ClusterStatus, &adminv1.ClusterStatusRequest{})
		if err != nil {
			return err
		}
		quorum := quorumJSON(cluster.QuorumOf(s.DefaultQuorum))
		return a.show(struct {
			ClusterID       string     `json:"cluster_id"`
			DefaultQuorum   quorumJSON `json:"default_quorum"`
			Bookies         int64      `json:"bookies"`
			WritableBookies int64      `json:"writable_bookies"`
			Ledgers         int64      `json:"ledgers"`
			UnderReplicated int64      `json:"under_replicated"`
		}{s.ClusterId, quorum, s.Bookies, s.WritableBookies, s.Ledgers, s.UnderReplicated},
			row{"cluster", s.ClusterId}, row{"default quorum", quorum},
			row{"writable bookies", fmt.Sprintf("%d of %d", s.WritableBookies, s.Bookies)},
			row{"ledgers", s.Ledgers}, row{"under-replicated", s.UnderReplicated})
	})
}
