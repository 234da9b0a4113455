package backup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/protocol"
)

type finding = adminv1.RestoreFinding

// reconcile is for records that may be out of date, as the journal is not whole. It compares them with the ledgers
// that the bookies hold, and refuses them if that shows a loss which the operator has not accepted.
func (r *restore) reconcile(ctx context.Context, from source, present *attendance, era uint64) ([]*finding, error) {
	held, err := r.takeCensus(ctx, present)
	if err != nil {
		return nil, err
	}
	chains := readChains(from.nodes)
	findings := chains.losses(held, from.inPlace)
	for _, id := range slices.Sorted(maps.Keys(present.descriptions)) {
		if latest := journal.PositionOf(present.descriptions[id].Latest); from.end != (journal.Position{}) && !from.inPlace && from.end.Before(latest) {
			findings = append(findings, &finding{Verdict: Lost, Kind: "bookie", Name: id, Detail: fmt.Sprintf("it knows of change %v, and the %s ends at %v", latest, from.name, from.end)})
		}
	}
	if len(findings) > 0 && !r.AcceptLoss {
		return nil, refusal(from, findings)
	}
	for _, id := range slices.Concat(present.absent(), present.withLostState()) {
		findings = append(findings, &finding{Verdict: Doubtful, Kind: "bookie", Name: id, Detail: "it was not asked, or has lost its disk; what only such bookies knew leaves no trace"})
	}
	findings = append(findings, &finding{
		Verdict: Doubtful, Kind: "cluster", Name: r.clusterID,
		Detail: fmt.Sprintf("there is no whole journal, so any change that the %s lacks is undone, such as a seal or an attribute", from.name),
	})
	if !from.inPlace {
		chains.dropStaleIntents()
		renewHeads(from.nodes, era)
	}
	return findings, nil
}

func refusal(from source, losses []*finding) error {
	const shown = 10
	var text strings.Builder
	for _, loss := range losses[:min(len(losses), shown)] {
		fmt.Fprintf(&text, "\n%s %s: %s", loss.Kind, loss.Name, loss.Detail)
	}
	if len(losses) > shown {
		fmt.Fprintf(&text, "\nand %d more", len(losses)-shown)
	}
	return fmt.Errorf("%w, since the bookies have moved on from the %s:%s\nThe records are unchanged, and the servers stay halted. "+
		"Start any bookie that is left out, or give a newer backup. To restore it as it is, add --accept-loss",
		ErrLoss, from.name, text.String())
}

// chains is what the heads and intents say of each ledger.
type chains struct {
	nodes records
	pages map[uint64]*recordsv1.ChainPage
	// owners words the segment or log that links a ledger or a page.
	owners map[uint64]string
}

func readChains(nodes records) chains {
	c := chains{nodes, recordsOf[*recordsv1.ChainPage](nodes, cluster.ChainPages), map[uint64]string{}}
	link := func(owner string, links []*chain.Link, tail *recordsv1.Tail) {
		for _, id := range c.idsBelow(links) {
			c.owners[id] = owner
		}
		if tail != nil {
			c.owners[tail.LedgerId] = owner
		}
	}
	for _, head := range recordsOf[*recordsv1.SegmentHead](nodes, cluster.Segments) {
		link(fmt.Sprintf("segment %.200q", head.Name), head.Chain, head.Tail)
	}
	for _, head := range recordsOf[*recordsv1.LogHead](nodes, cluster.Logs) {
		link(fmt.Sprintf("log %.200q", head.Name), head.Chain, head.Tail)
	}
	return c
}

// idsBelow returns those of the ledgers and pages, which share one counter.
func (c chains) idsBelow(links []*chain.Link) (ids []uint64) {
	for _, link := range links {
		if page := link.GetPage(); page != nil {
			ids = append(append(ids, page.PageId), c.idsBelow(c.pages[page.PageId].GetLinks())...)
		} else {
			ids = append(ids, link.GetExtent().GetLedgerId())
		}
	}
	return ids
}

// losses returns the ledgers in which the bookies differ from the records in a way that hides or misses data.
// In records that are consistent, a ledger under a creation intent has never had an acknowledged byte of a chain.
func (c chains) losses(held *census, consistent bool) (losses []*finding) {
	intended := map[uint64]bool{}
	for id, intent := range recordsOf[*recordsv1.Intent](c.nodes, cluster.Intents) {
		intended[id] = consistent
		for _, id := range c.idsBelow(intent.GetDeletion().GetLinks()) {
			intended[id] = true
		}
	}
	ledgers := recordsOf[*recordsv1.Ledger](c.nodes, cluster.Ledgers)
	ids := slices.AppendSeq(slices.Collect(maps.Keys(c.owners)), maps.Keys(held.holders))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		record, owner := ledgers[id], c.owners[id]
		_, recorded := c.nodes[cluster.Ledgers.Path(id)]
		_, deletionRecorded := c.nodes[cluster.DeletedLedgers.Path(id)]
		isTagged := record.GetCustom()[ledgerref.SegmentTag] != nil || record.GetCustom()[ledgerref.LogTag] != nil
		var detail string
		switch {
		case c.pages[id] != nil:
		case owner != "" && held.deleted[id]:
			detail = "it is a part of " + owner + ", and has been deleted since; reading that part fails"
		case held.deleted[id] || deletionRecorded || owner == "" && intended[id]:
		case owner != "" && !recorded:
			detail = "it is a part of " + owner + ", and has no record; reading that part fails"
		case !recorded || owner == "" && isTagged:
			detail = "it was written since, and no segment or log has it; its bookies keep it"
		case record == nil:
		case held.trimmedBefore[id] > record.FirstEntry && !c.isTrimDue(id):
			detail = "its start has been deleted since; reading that part fails"
		case record.State != protocol.Closed && hasMoved(record, held.holders[id]):
			detail = "it has moved to other bookies since, so it may end early"
		}
		if detail != "" {
			losses = append(losses, &finding{Verdict: Lost, Kind: "ledger", Name: fmt.Sprint(id), Detail: detail})
		}
	}
	return losses
}

// isTrimDue reports whether an intent says that a ledger's start is no longer needed.
func (c chains) isTrimDue(ledger uint64) bool {
	for _, intent := range recordsOf[*recordsv1.Intent](c.nodes, cluster.Intents) {
		if deletion := intent.GetDeletion(); deletion.GetBeforeByte().GetLedgerId() == ledger || deletion.GetBeforeEntry().GetLedgerId() == ledger {
			return true
		}
	}
	return false
}

func hasMoved(record *recordsv1.Ledger, holders []string) bool {
	return slices.ContainsFunc(holders, func(holder string) bool {
		return !slices.ContainsFunc(protocol.Shares(record), func(share protocol.Share) bool { return share.Member.ID == holder })
	})
}

// dropStaleIntents keeps only the deletions of what no chain has. A backup reads intents after the heads, so one may
// name what its chains still link. And a new ledger may have been linked and written since.
func (c chains) dropStaleIntents() {
	for id, intent := range recordsOf[*recordsv1.Intent](c.nodes, cluster.Intents) {
		deletion := intent.GetDeletion()
		if deletion == nil || slices.ContainsFunc(c.idsBelow(deletion.Links), func(id uint64) bool { return c.owners[id] != "" }) {
			delete(c.nodes, cluster.Intents.Path(id))
			continue
		}
		deletion.Trim = nil
		c.nodes[cluster.Intents.Path(id)] = cluster.Encode(intent)
	}
}
