package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

type statusJSON struct {
	ClusterID       string     `json:"cluster_id"`
	DefaultQuorum   quorumJSON `json:"default_quorum"`
	Bookies         int64      `json:"bookies"`
	WritableBookies int64      `json:"writable_bookies"`
	Ledgers         int64      `json:"ledgers"`
	UnderReplicated int64      `json:"under_replicated"`
	Unrecoverable   int64      `json:"unrecoverable"`
	BadlyPlaced     int64      `json:"badly_placed"`
	AwaitingCheck   int64      `json:"awaiting_check"`
	// LastScrub is null until the first scrub has ended.
	LastScrub          *string  `json:"last_scrub"`
	RestoreUnconfirmed bool     `json:"restore_unconfirmed"`
	DamagedSegments    int64    `json:"damaged_segments"`
	DamagedLogs        int64    `json:"damaged_logs"`
	UndecodableRecords int64    `json:"undecodable_records"`
	Format             uint32   `json:"format"`
	FormatHeldBy       []string `json:"format_held_by"`
	JournalBookies     []string `json:"journal_bookies"`
	JournalComplete    bool     `json:"journal_complete"`
}

func (a *app) clusterStatus() *cobra.Command {
	return command("status", "Summarise the cluster's bookies, ledgers and damage", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, _ []string) error {
			s, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ClusterStatus, &adminv1.ClusterStatusRequest{})
			if err != nil {
				return err
			}
			quorum := quorumJSON(cluster.QuorumOf(s.DefaultQuorum))
			var scrubbed *string
			if s.ScrubbedUnixMs != 0 {
				scrubbed = new(timestamp(time.UnixMilli(s.ScrubbedUnixMs)))
			}
			freeing := "is freed"
			if s.RestoreUnconfirmed {
				freeing = "is kept until `ledgerctl metadata confirm`"
			}

			value := statusJSON{
				ClusterID:          s.ClusterId,
				DefaultQuorum:      quorum,
				Bookies:            s.Bookies,
				WritableBookies:    s.WritableBookies,
				Ledgers:            s.Ledgers,
				UnderReplicated:    s.UnderReplicated,
				Unrecoverable:      s.Unrecoverable,
				BadlyPlaced:        s.BadlyPlaced,
				AwaitingCheck:      s.AwaitingCheck,
				LastScrub:          scrubbed,
				RestoreUnconfirmed: s.RestoreUnconfirmed,
				DamagedSegments:    s.DamagedSegments,
				DamagedLogs:        s.DamagedLogs,
				UndecodableRecords: s.UndecodableRecords,
				Format:             s.Format,
				// The copies make an empty list print as [], not null.
				FormatHeldBy:    append([]string{}, s.FormatHeldBy...),
				JournalBookies:  append([]string{}, s.JournalBookies...),
				JournalComplete: s.JournalComplete,
			}
			return a.show(value,
				row{"cluster", s.ClusterId}, row{"default quorum", quorum},
				row{"writable bookies", fmt.Sprintf("%d of %d", s.WritableBookies, s.Bookies)},
				row{"ledgers", s.Ledgers}, row{"under-replicated", s.UnderReplicated},
				row{"unrecoverable", s.Unrecoverable}, row{"badly placed", s.BadlyPlaced}, row{"awaiting a check", s.AwaitingCheck},
				row{"damaged segments", damageCount(s.DamagedSegments)}, row{"damaged logs", damageCount(s.DamagedLogs)},
				row{"undecodable records", damageCount(s.UndecodableRecords)},
				row{"last scrub", *cmp.Or(scrubbed, new("never"))}, row{"deleted data", freeing},
				row{"format", formatText(s)}, row{"metadata journal", journalText(s)})
		})
}

// formatText returns the cluster's format version, with the bookies that keep it from rising.
func formatText(s *adminv1.ClusterStatusResponse) string {
	if len(s.FormatHeldBy) == 0 {
		return fmt.Sprint(s.Format)
	}
	return fmt.Sprintf("%d, held by %s", s.Format, strings.Join(s.FormatHeldBy, ", "))
}

func journalText(s *adminv1.ClusterStatusResponse) string {
	switch {
	case len(s.JournalBookies) == 0:
		return "none"
	case s.JournalComplete:
		return "on " + strings.Join(s.JournalBookies, ", ")
	}
	return "on " + strings.Join(s.JournalBookies, ", ") + "; a copy is missing"
}

func damageCount(n int64) string {
	if n == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (see `ledgerctl cluster damage`)", n)
}
