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

// reconcile compares records that may be out of date with the ledgers that the bookies hold, and returns the
// findings for the report. It fails with ErrLoss if it finds a loss and AcceptLoss is not set. Unless the
// records stay in place, it also edits from.nodes so that they are safe to use in the new era.
func (r *restore) reconcile(ctx context.Context, from source, present *participants, era uint64) ([]*finding, error) {
	held, err := r.takeInventory(ctx, present)
	if err != nil {
		return nil, err
	}
	chains := readChains(from.nodes)
	findings := chains.losses(held, from.inPlace)
	for _, id := range slices.Sorted(maps.Keys(present.descriptions)) {
		latest := journal.PositionOf(present.descriptions[id].Latest)
		if from.end != (journal.Position{}) && !from.inPlace && from.end.Before(latest) {
			findings = append(findings, &finding{
				Verdict: Lost, Kind: "bookie", Name: id,
				Detail: fmt.Sprintf("it knows of change %v, and the %s ends at %v", latest, from.name, from.end),
			})
		}
	}
	if len(findings) > 0 && !r.AcceptLoss {
		return nil, lossError(from, findings)
	}

	for _, id := range slices.Concat(present.absent(), present.withLostState()) {
		findings = append(findings, &finding{
			Verdict: doubtful, Kind: "bookie", Name: id,
			Detail: "it was not asked, or has lost its disk; what only such bookies knew leaves no trace",
		})
	}
	findings = append(findings, &finding{
		Verdict: doubtful, Kind: "cluster", Name: r.clusterID,
		Detail: fmt.Sprintf("there is no whole journal, so any change that the %s lacks is undone, such as a seal or an attribute", from.name),
	})
	if !from.inPlace {
		chains.dropStaleIntents()
		renewHeads(from.nodes, era)
	}
	return findings, nil
}

// lossError returns an ErrLoss that lists the first few losses.
func lossError(from source, losses []*finding) error {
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

// chains tells which segment or log each ledger belongs to, according to a set of records.
type chains struct {
	nodes records
	pages map[uint64]*recordsv1.ChainPage
	// linkedBy maps the id of each linked ledger or chain page to a phrase that names its segment or log.
	linkedBy map[uint64]string
}

func readChains(nodes records) chains {
	c := chains{nodes, recordsOf[*recordsv1.ChainPage](nodes, cluster.ChainPages), map[uint64]string{}}
	link := func(name string, links []*chain.Link, tail *recordsv1.Tail) {
		for _, id := range c.idsBelow(links) {
			c.linkedBy[id] = name
		}
		if tail != nil {
			c.linkedBy[tail.LedgerId] = name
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

// idsBelow returns the ids of all ledgers and chain pages that links lead to. Both draw from one counter, so
// their ids cannot collide.
func (c chains) idsBelow(links []*chain.Link) (ids []uint64) {
	for _, link := range links {
		if page := link.GetPage(); page != nil {
			ids = append(ids, page.PageId)
			ids = append(ids, c.idsBelow(c.pages[page.PageId].GetLinks())...)
		} else {
			ids = append(ids, link.GetExtent().GetLedgerId())
		}
	}
	return ids
}

// losses returns a finding for each ledger that the bookies show to have been written, deleted, trimmed or
// moved since the records were made. upToDate is set if no bookie knows of a change after the records.
func (c chains) losses(held *inventory, upToDate bool) (losses []*finding) {
	// expendable has the ledgers that no chain needs: those under a deletion intent and, if the records are
	// up to date, those under a creation intent. In older records, a ledger under a creation intent may have
	// been linked and written since.
	expendable := map[uint64]bool{}
	for id, intent := range recordsOf[*recordsv1.Intent](c.nodes, cluster.Intents) {
		expendable[id] = upToDate
		for _, id := range c.idsBelow(intent.GetDeletion().GetLinks()) {
			expendable[id] = true
		}
	}

	ledgers := recordsOf[*recordsv1.Ledger](c.nodes, cluster.Ledgers)
	ids := slices.AppendSeq(slices.Collect(maps.Keys(c.linkedBy)), maps.Keys(held.storedOn))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		record := ledgers[id]
		name := c.linkedBy[id]
		_, recorded := c.nodes[cluster.Ledgers.Path(id)]
		_, deletionRecorded := c.nodes[cluster.DeletedLedgers.Path(id)]
		isTagged := record.GetCustom()[ledgerref.SegmentTag] != nil || record.GetCustom()[ledgerref.LogTag] != nil
		var detail string
		switch {
		case c.pages[id] != nil:
			// The id is that of a chain page, not a ledger.
		case name != "" && held.deleted[id]:
			detail = "it is a part of " + name + ", and has been deleted since; reading that part fails"
		case held.deleted[id] || deletionRecorded || name == "" && expendable[id]:
			// The ledger is deleted, or is about to be.
		case name != "" && !recorded:
			detail = "it is a part of " + name + ", and has no record; reading that part fails"
		case !recorded || name == "" && isTagged:
			detail = "it was written since, and no segment or log has it; its bookies keep it"
		case record == nil:
			// The record cannot be decoded, and is restored as it is.
		case held.trimmedBefore[id] > record.FirstEntry && !c.isTrimDue(id):
			detail = "its start has been deleted since; reading that part fails"
		case record.State != protocol.Closed && hasMoved(record, held.storedOn[id]):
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
		deletion := intent.GetDeletion()
		if deletion.GetBeforeByte().GetLedgerId() == ledger || deletion.GetBeforeEntry().GetLedgerId() == ledger {
			return true
		}
	}
	return false
}

// hasMoved reports whether any of the bookies in storedOn is in none of the record's ensembles.
func hasMoved(record *recordsv1.Ledger, storedOn []string) bool {
	return slices.ContainsFunc(storedOn, func(id string) bool {
		return !slices.ContainsFunc(protocol.Shares(record), func(share protocol.Share) bool { return share.Member.ID == id })
	})
}

// dropStaleIntents removes every intent that could make the collector delete live data. It removes all
// creation intents, since their ledgers may have been linked and written since. It removes the deletions of
// anything that a chain still links, and all trims, since a backup reads the intents after the heads and they
// may be newer.
func (c chains) dropStaleIntents() {
	for id, intent := range recordsOf[*recordsv1.Intent](c.nodes, cluster.Intents) {
		deletion := intent.GetDeletion()
		if deletion == nil || slices.ContainsFunc(c.idsBelow(deletion.Links), func(id uint64) bool { return c.linkedBy[id] != "" }) {
			delete(c.nodes, cluster.Intents.Path(id))
			continue
		}
		deletion.Trim = nil
		c.nodes[cluster.Intents.Path(id)] = cluster.Encode(intent)
	}
}
