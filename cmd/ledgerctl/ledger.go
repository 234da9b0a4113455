package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

type ledgerJSON struct {
	ID     uint64     `json:"id"`
	State  string     `json:"state"`
	Quorum quorumJSON `json:"quorum"`
	Pool   string     `json:"pool"`
	// FirstEntry is 0 unless the ledger is trimmed.
	FirstEntry int64 `json:"first_entry"`
	// LastEntry and Length are null until the ledger is closed.
	LastEntry *int64          `json:"last_entry"`
	Length    *int64          `json:"length"`
	Fragments []fragmentJSON  `json:"fragments"`
	Gaps      []gapJSON       `json:"gaps"`
	Custom    map[string]text `json:"custom"`
	Created   string          `json:"created"`
	// Path and Problem are set only in the state "undecodable". Nothing else is known of such a ledger but its
	// ID.
	Path    string `json:"path,omitempty"`
	Problem string `json:"problem,omitempty"`
}

type fragmentJSON struct {
	FirstEntry int64        `json:"first_entry"`
	Ensemble   []memberJSON `json:"ensemble"`
}

type memberJSON struct {
	Bookie      string `json:"bookie"`
	Incarnation string `json:"incarnation"`
}

type gapJSON struct {
	memberJSON
	FirstEntry int64 `json:"first_entry"`
	// EndEntry is the first entry after the gap. It is left out for a gap without an end.
	EndEntry int64 `json:"end_entry,omitempty"`
}

// incarnationText formats an incarnation in hex. JSON output uses this string, because many parsers would
// round a 64-bit number.
func incarnationText(incarnation uint64) string { return fmt.Sprintf("%016x", incarnation) }

// enumText turns LEDGER_STATE_IN_RECOVERY into in_recovery.
func enumText(value fmt.Stringer) string {
	_, name, _ := strings.Cut(value.String(), "_STATE_")
	return strings.ToLower(name)
}

func describeLedger(record *recordsv1.Ledger) ledgerJSON {
	member := func(m *recordsv1.Member) memberJSON {
		return memberJSON{m.GetBookieId(), incarnationText(m.GetIncarnation())}
	}
	l := ledgerJSON{
		ID: record.Id, State: enumText(record.State), Quorum: quorumJSON(cluster.QuorumOf(record.Quorum)),
		Pool: record.Pool, FirstEntry: record.FirstEntry, Gaps: []gapJSON{}, Custom: textValues(record.Custom),
		Created: timestamp(time.UnixMilli(record.CreatedUnixMs)),
	}
	if record.State == recordsv1.LedgerState_LEDGER_STATE_CLOSED {
		l.LastEntry, l.Length = &record.LastEntry, &record.Length
	}
	for _, stored := range record.Fragments {
		fragment := fragmentJSON{FirstEntry: stored.FirstEntry}
		for _, m := range stored.Ensemble {
			fragment.Ensemble = append(fragment.Ensemble, member(m))
		}
		l.Fragments = append(l.Fragments, fragment)
	}
	for _, gap := range record.Gaps {
		l.Gaps = append(l.Gaps, gapJSON{member(gap.Member), gap.FirstEntry, gap.EndEntry})
	}
	return l
}

// madeFor names the segment or log for which the ledger was created, or returns "-".
func (l ledgerJSON) madeFor() string {
	for _, tag := range []string{ledgerref.SegmentTag, ledgerref.LogTag} {
		if name, made := l.Custom[tag]; made {
			return tag + " " + string(name)
		}
	}
	return "-"
}

func (a *app) showLedger(record *recordsv1.Ledger) error {
	l := describeLedger(record)
	rows := []row{{"id", l.ID}, {"state", l.State}, {"quorum", l.Quorum}, {"pool", l.Pool}, {"first entry", l.FirstEntry}}
	if l.Length != nil {
		rows = append(rows, row{"last entry", *l.LastEntry}, row{"length", byteCount(*l.Length)})
	}
	for _, fragment := range l.Fragments {
		var bookies []string
		for _, member := range fragment.Ensemble {
			bookies = append(bookies, member.Bookie)
		}
		rows = append(rows, row{"fragment", fmt.Sprintf("from entry %d on %s", fragment.FirstEntry, strings.Join(bookies, ", "))})
	}
	for _, gap := range l.Gaps {
		text := fmt.Sprintf("%s may lack entries from %d", gap.Bookie, gap.FirstEntry)
		if gap.EndEntry != 0 {
			text += fmt.Sprint(" to ", gap.EndEntry-1)
		}
		rows = append(rows, row{"gap", text})
	}
	for _, key := range slices.Sorted(maps.Keys(l.Custom)) {
		rows = append(rows, row{"custom", key + " = " + string(l.Custom[key])})
	}
	return a.show(l, append(rows, row{"created", l.Created})...)
}

func (a *app) ledgerList() *cobra.Command {
	return command("ls", "List ledgers", a.dialAdmin, func(ctx context.Context, set *failover.Set, _ []string) error {
		ledgers, err := fetchLedgers(ctx, set)
		if err != nil {
			return err
		}
		rows := []row{{"ID", "STATE", "QUORUM", "ENTRIES", "BYTES", "FRAGMENTS", "MADE FOR"}}
		for _, l := range ledgers {
			switch {
			case l.Path != "":
				rows = append(rows, row{l.ID, l.State, "-", "-", "-", "-", "unknown; its record is " + l.Path})
			case l.Length == nil:
				rows = append(rows, row{l.ID, l.State, l.Quorum, "-", "-", len(l.Fragments), l.madeFor()})
			default:
				rows = append(rows, row{l.ID, l.State, l.Quorum, *l.LastEntry + 1, *l.Length, len(l.Fragments), l.madeFor()})
			}
		}
		return a.show(ledgers, rows...)
	})
}

// fetchLedgers returns all ledgers in order of id.
func fetchLedgers(ctx context.Context, set *failover.Set) ([]ledgerJSON, error) {
	ledgers := []ledgerJSON{}
	request := &adminv1.ListLedgersRequest{}
	for {
		page, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ListLedgers, request)
		if err != nil || len(page.Ledgers)+len(page.Undecodable) == 0 {
			return ledgers, err
		}
		first := len(ledgers)
		for _, record := range page.Ledgers {
			ledgers = append(ledgers, describeLedger(record))
		}
		for _, record := range page.Undecodable {
			ledgers = append(ledgers, ledgerJSON{
				ID: record.LedgerId, State: "undecodable", Path: record.Path, Problem: record.Problem,
				Fragments: []fragmentJSON{}, Gaps: []gapJSON{}, Custom: map[string]text{},
			})
		}
		slices.SortFunc(ledgers[first:], func(a, b ledgerJSON) int { return cmp.Compare(a.ID, b.ID) })
		request.AfterId = ledgers[len(ledgers)-1].ID
	}
}

// ledgerCommand builds a command whose one argument is a ledger id.
func (a *app) ledgerCommand(verb, short string, run func(ctx context.Context, set *failover.Set, id uint64) error) *cobra.Command {
	return command(verb+" ID", short, a.dialAdmin, func(ctx context.Context, set *failover.Set, args []string) error {
		id, err := strconv.ParseUint(strings.TrimSpace(args[0]), 10, 64)
		if err != nil {
			return fmt.Errorf("%q is not a ledger id; `ledger ls` lists them", args[0])
		}
		return run(ctx, set, id)
	})
}

func (a *app) ledgerInfo() *cobra.Command {
	return a.ledgerCommand("info", "Describe a ledger and where its entries are",
		func(ctx context.Context, set *failover.Set, id uint64) error {
			response, err := callAdmin(ctx, set, adminv1.AdminServiceClient.GetLedger, &adminv1.GetLedgerRequest{Id: id})
			if err != nil {
				return err
			}
			return a.showLedger(response.Ledger)
		})
}

func (a *app) ledgerRecover() *cobra.Command {
	return a.ledgerCommand("recover", "Fence a ledger's writer and close the ledger",
		func(ctx context.Context, set *failover.Set, id uint64) error {
			response, err := callAdmin(ctx, set, adminv1.AdminServiceClient.RecoverLedger, &adminv1.RecoverLedgerRequest{Id: id})
			if err != nil {
				return err
			}
			return a.showLedger(response.Ledger)
		})
}

func (a *app) ledgerRemove() *cobra.Command {
	return a.ledgerCommand("rm", "Delete a ledger that is no part of a segment or log",
		func(ctx context.Context, set *failover.Set, id uint64) error {
			if _, err := callAdmin(ctx, set, adminv1.AdminServiceClient.DeleteLedger, &adminv1.DeleteLedgerRequest{Id: id}); err != nil {
				return err
			}
			return a.show(map[string]uint64{"id": id})
		})
}

func (a *app) ledgerRead() *cobra.Command {
	request := &adminv1.ReadLedgerRequest{}
	var cmd *cobra.Command
	cmd = a.ledgerCommand("read", "Write a ledger's confirmed payloads to standard output, without fencing it",
		func(ctx context.Context, set *failover.Set, id uint64) error {
			if !cmd.Flags().Changed("first") {
				found, err := callAdmin(ctx, set, adminv1.AdminServiceClient.GetLedger, &adminv1.GetLedgerRequest{Id: id})
				if err != nil {
					return err
				}
				request.FirstEntry = found.Ledger.GetFirstEntry()
			}
			request.Id = id

			out := bufio.NewWriterSize(os.Stdout, 1<<20)
			for {
				batch, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ReadLedger, request)
				if err != nil {
					return err
				}
				for _, payload := range batch.Payloads {
					a.writeEntry(out, request.FirstEntry, payload)
					request.FirstEntry++
				}
				if err := out.Flush(); err != nil || len(batch.Payloads) == 0 || request.FirstEntry > request.LastEntry {
					return err
				}
			}
		})
	cmd.Flags().Int64Var(&request.FirstEntry, "first", 0, "first `entry` to read (default: the first there is)")
	cmd.Flags().Int64Var(&request.LastEntry, "last", math.MaxInt64, "last `entry` to read (default: the last confirmed)")
	// The help omits a default of 0, so this keeps it from showing math.MaxInt64.
	cmd.Flags().Lookup("last").DefValue = "0"
	return cmd
}

// writeEntry writes an entry's bare payload, or with --json a line with its id and its payload in base64. The
// caller's Flush reports any error.
func (a *app) writeEntry(out *bufio.Writer, id int64, payload []byte) {
	if !a.json {
		_, _ = out.Write(payload)
		return
	}
	_, _ = fmt.Fprintf(out, "{\"entry\":%d,\"payload\":%q}\n", id, base64.StdEncoding.EncodeToString(payload))
}
