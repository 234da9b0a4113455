package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

type damageJSON struct {
	// Kind is segment or log.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// The range is [Start, End), in a segment's byte offsets or a log's record addresses. End is null if it is
	// not known.
	Start  int64  `json:"start"`
	End    *int64 `json:"end"`
	Cause  string `json:"cause"`
	Path   string `json:"path"`
	Detail string `json:"detail"`
}

type undecodableJSON struct {
	Path        string `json:"path"`
	Problem     string `json:"problem"`
	NewerFormat bool   `json:"newer_format"`
}

const (
	adviceToGiveUp  = "To give up a range, truncate past it, or remove its segment or log."
	adviceToStart   = "Start the bookies that are down, on the disks that they had."
	adviceToRemove  = "To give up an undecodable record, or a name whose head is missing, run `ledgerctl metadata rm PATH`."
	adviceToRestore = "`ledgerctl metadata restore --force` rebuilds the index of names. The servers halt while it runs."
	adviceToUpgrade = "A record of a newer format is not damaged. Upgrade the servers."
)

// explanations has, for each cause, the words that follow the name of the faulty record, as in "ledger 12 has
// no record".
var explanations = map[adminv1.DamageCause]string{
	adminv1.DamageCause_DAMAGE_CAUSE_MISSING:       "has no record",
	adminv1.DamageCause_DAMAGE_CAUSE_UNDECODABLE:   "cannot be decoded",
	adminv1.DamageCause_DAMAGE_CAUSE_NEWER_FORMAT:  "has a newer format",
	adminv1.DamageCause_DAMAGE_CAUSE_UNRECOVERABLE: "is on bookies that are down or have lost their disks",
	adminv1.DamageCause_DAMAGE_CAUSE_LOST_ENTRIES:  "has lost some of its entries",
	adminv1.DamageCause_DAMAGE_CAUSE_TOO_SHORT:     "ends too early",
	adminv1.DamageCause_DAMAGE_CAUSE_TRIMMED:       "is trimmed too far",
	adminv1.DamageCause_DAMAGE_CAUSE_MISMATCHED:    "does not match what leads to it",
	adminv1.DamageCause_DAMAGE_CAUSE_NOT_INDEXED:   "cannot be found by its name",
}

// recordAt returns what to call the faulty record at a path. A damaged range is always due to a ledger, a
// chain page or the head.
func recordAt(path string) (name string, isHead bool) {
	if id, ok := cluster.Ledgers.ID(path); ok {
		return fmt.Sprint("ledger ", id), false
	}
	if id, ok := cluster.ChainPages.ID(path); ok {
		return fmt.Sprint("chain page ", id), false
	}
	return "its head", true
}

func describeDamage(found *adminv1.Damage) damageJSON {
	record, _ := recordAt(found.Path)
	d := damageJSON{
		Kind: "segment", Name: found.Name, Start: found.Start, Path: found.Path,
		Cause:  strings.ToLower(strings.TrimPrefix(found.Cause.String(), "DAMAGE_CAUSE_")),
		Detail: record + " " + cmp.Or(explanations[found.Cause], "is damaged"),
	}
	if found.Log {
		d.Kind = "log"
	}
	if found.End >= 0 {
		d.End = &found.End
	}
	return d
}

// span formats the range so that its second number can be passed to the truncate command to drop the range.
// That number is exclusive for a segment, and inclusive for a log.
func (d damageJSON) span() string {
	switch {
	case d.End == nil && d.Start == 0:
		return "all"
	case d.End == nil && d.Kind == "log":
		return fmt.Sprintf("addresses from %d on", d.Start)
	case d.End == nil:
		return fmt.Sprintf("offsets from %d on", d.Start)
	case d.Kind == "log":
		return fmt.Sprintf("addresses %d through %d", d.Start, *d.End-1)
	}
	return fmt.Sprintf("offsets %d up to %d", d.Start, *d.End)
}

func adviceForDamage(found *adminv1.Damage) string {
	_, isHead := recordAt(found.Path)
	switch {
	case found.Cause == adminv1.DamageCause_DAMAGE_CAUSE_UNRECOVERABLE:
		return adviceToStart
	case found.Cause == adminv1.DamageCause_DAMAGE_CAUSE_NEWER_FORMAT:
		return adviceToUpgrade
	case !isHead:
		return adviceToGiveUp
	case found.Cause == adminv1.DamageCause_DAMAGE_CAUSE_MISSING, found.Cause == adminv1.DamageCause_DAMAGE_CAUSE_UNDECODABLE:
		return adviceToRemove
	}
	return adviceToRestore
}

func adviceForRecord(record *adminv1.UndecodableRecord) string {
	_, isIndexPage := cluster.IndexPages.ID(record.Path)
	switch {
	case record.NewerFormat:
		return adviceToUpgrade
	case isIndexPage, record.Path == cluster.SegmentNames, record.Path == cluster.LogNames:
		return adviceToRestore
	}
	return adviceToRemove
}

// fetchDamage receives the streamed listing of damage, and joins its parts into one response.
func fetchDamage(ctx context.Context, set *failover.Set) (all *adminv1.ListDamageResponse, _ error) {
	err := set.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
		all = &adminv1.ListDamageResponse{} // a retry starts the listing again
		stream, err := adminv1.NewAdminServiceClient(conn).ListDamage(ctx, &adminv1.ListDamageRequest{})
		if err != nil {
			return err
		}
		return failover.Receive(stream, progress, func(page *adminv1.ListDamageResponse) bool {
			all.Damage = append(all.Damage, page.Damage...)
			all.Undecodable = append(all.Undecodable, page.Undecodable...)
			return true
		})
	})
	return all, plainError(err)
}

func (a *app) clusterDamage() *cobra.Command {
	return command("damage", "List the ranges of segments and logs that cannot be read, and the records that cannot be decoded", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, _ []string) error {
			all, err := fetchDamage(ctx, set)
			if err != nil {
				return err
			}
			return a.showDamage(all)
		})
}

func (a *app) showDamage(all *adminv1.ListDamageResponse) error {
	ranges, records := []damageJSON{}, []undecodableJSON{}
	var rows []row
	advised := map[string]bool{}

	if len(all.Damage) == 0 {
		rows = append(rows, row{"No segment or log is damaged."})
	} else {
		rows = append(rows, row{"KIND", "NAME", "RANGE", "CAUSE", "PATH"})
	}
	for _, found := range all.Damage {
		d := describeDamage(found)
		ranges = append(ranges, d)
		rows = append(rows, row{d.Kind, cmp.Or(d.Name, "-"), d.span(), d.Detail, d.Path})
		advised[adviceForDamage(found)] = true
	}

	if len(all.Undecodable) > 0 {
		rows = append(rows, row{}, row{"UNDECODABLE RECORD", "PROBLEM"})
	}
	for _, record := range all.Undecodable {
		records = append(records, undecodableJSON{record.Path, record.Problem, record.NewerFormat})
		rows = append(rows, row{record.Path, record.Problem})
		advised[adviceForRecord(record)] = true
	}

	if len(advised) > 0 {
		rows = append(rows, row{})
	}
	for _, advice := range []string{adviceToStart, adviceToUpgrade, adviceToRestore, adviceToRemove, adviceToGiveUp} {
		if advised[advice] {
			rows = append(rows, row{advice})
		}
	}
	return a.show(struct {
		Damage      []damageJSON      `json:"damage"`
		Undecodable []undecodableJSON `json:"undecodable_records"`
	}{ranges, records}, rows...)
}
