package statuspage

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// pageLedgers is how many closed ledgers one page of a drawing shows.
const pageLedgers = 24

// drawing is the data for chain.html. It shows part of the chain of a segment or log as a table, with a column
// for each ledger and a row for each bookie.
type drawing struct {
	Tier, Name string
	Item       item
	Ledgers    []ledgerColumn
	Bookies    []bookieRow
	// Next is the offset (or, in a log, the address) at which the next page starts. It is 0 on the last page.
	Next int64
}

type ledgerColumn struct {
	ID uint64
	// From is the offset in the segment, or the address in the log, at which the ledger starts.
	From        int64
	Size, State string
}

// bookieRow is one bookie's row in a drawing.
type bookieRow struct {
	ID, Rack string
	// Held has a word for each of the drawing's ledgers: the result of copyState, or "none" if the bookie is
	// in no ensemble of that ledger.
	Held []string
}

// chain returns the drawing of the segment or log that the request names, starting at its parameter "from".
func (p *Page) chain(r *http.Request) (any, error) {
	ctx := r.Context()
	d := &drawing{Tier: "segment", Name: r.FormValue("name")}
	subject := failure.Segment(d.Name)
	describe := p.describeSegment
	size := func(n int64) string { return humanize.IBytes(uint64(n)) }
	if r.FormValue("tier") == "log" {
		d.Tier = "log"
		subject = failure.Log(d.Name)
		describe = p.describeLog
		size = func(n int64) string { return humanize.Comma(n) + " records" }
	}
	if !access.IdentityOf(ctx).Has(access.Read, d.Name) {
		return nil, subject.Errorf(failure.ErrPermissionDenied, "you may not read it")
	}

	// Draw the chain even if describe fails, since the drawing shows which ledger or bookie is the cause.
	d.Item, _ = describe(ctx, d.Name)
	links, start, tail, err := p.chainOf(ctx, d.Tier, d.Name)
	if err != nil {
		return nil, err
	}
	from, _ := strconv.ParseInt(r.FormValue("from"), 10, 63)
	err = chain.NewPages(p.admin.Metadata, nil).Walk(ctx, links, from-start, func(offset int64, extent *chain.Link) bool {
		if len(d.Ledgers) == pageLedgers {
			d.Next = start + offset
			return false
		}
		d.Ledgers = append(d.Ledgers, ledgerColumn{ID: extent.GetExtent().GetLedgerId(), From: start + offset, Size: size(extent.Length)})
		return true
	})
	if err != nil {
		return nil, err
	}
	if tail != nil && d.Next == 0 {
		d.Ledgers = append(d.Ledgers, ledgerColumn{ID: tail.LedgerId, From: start + chain.Length(links), Size: "growing"})
	}
	return d, p.addBookieRows(ctx, d)
}

// chainOf reads the head of a segment or log. It returns the links of its chain, the offset or address at
// which the first link starts, and its tail, which is nil if no ledger is open.
func (p *Page) chainOf(ctx context.Context, tier, name string) (links []*chain.Link, start int64, tail *recordsv1.Tail, err error) {
	if tier == "log" {
		layout := catalog.Layout[*recordsv1.LogHead]{Heads: cluster.Logs, Names: cluster.LogNames, Subject: failure.Log}
		h, err := catalog.New(p.admin.Metadata, nil, layout, nil).Find(ctx, name, 0)
		return h.Record.GetChain(), h.Record.GetChainAddress(), h.Record.GetTail(), err
	}
	layout := catalog.Layout[*recordsv1.SegmentHead]{Heads: cluster.Segments, Names: cluster.SegmentNames, Subject: failure.Segment}
	h, err := catalog.New(p.admin.Metadata, nil, layout, nil).Find(ctx, name, 0)
	return h.Record.GetChain(), h.Record.GetChainOffset(), h.Record.GetTail(), err
}

// addBookieRows reads the record of each ledger in d, sets the ledger's state, and adds a row for each bookie
// that the records name. A ledger whose record cannot be read is shown as unreadable.
func (p *Page) addBookieRows(ctx context.Context, d *drawing) error {
	view, _, err := p.view.get(ctx)
	if err != nil {
		return err
	}

	rows := map[string]bookieRow{}
	for i := range d.Ledgers {
		stored, err := p.admin.Repair.LatestRecord(ctx, d.Ledgers[i].ID)
		d.Ledgers[i].State = ledgerState(view, stored, err)
		if err != nil {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			continue
		}
		for _, share := range protocol.Shares(stored.Ledger) {
			id := share.Member.ID
			if _, listed := rows[id]; !listed {
				row := bookieRow{ID: id, Held: slices.Repeat([]string{"none"}, len(d.Ledgers))}
				if b := view[id]; b != nil {
					row.Rack = b.Rack
				}
				rows[id] = row
			}
			rows[id].Held[i] = copyState(view[id], share.Member, stored.Ledger)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(rows)) {
		d.Bookies = append(d.Bookies, rows[id])
	}
	return nil
}

// ledgerState returns the word shown for a ledger's health. err is the error from reading its record.
func ledgerState(view repair.View, stored repair.Stored, err error) string {
	if err != nil {
		return "unreadable"
	}
	switch health := view.Assess(stored.Ledger); {
	case health.Unrecoverable:
		return "unrecoverable"
	case health.UnderReplicated:
		return "under-replicated"
	}
	return either(stored.State == protocol.Closed, "closed", "open")
}

// copyState returns the word shown for one member's copy of a ledger: "lost" if the bookie is unknown or has
// another disk by now, "down" if it does not answer, "partial" if the record has a gap for it, and otherwise
// "held". b is the member's bookie, or nil.
func copyState(b *repair.Bookie, member protocol.Member, record *recordsv1.Ledger) string {
	_, hasGap := protocol.GapOf(record, member)
	switch {
	case b == nil || b.Incarnation != member.Incarnation:
		return "lost"
	case !b.IsUp():
		return "down"
	case hasGap:
		return "partial"
	}
	return "held"
}
