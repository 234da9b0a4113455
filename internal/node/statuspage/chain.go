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

const pageLedgers = 24

// drawing is a stretch of a chain: a column for each ledger, and a row for each bookie.
type drawing struct {
	Tier, Name string
	Item       item
	Ledgers    []column
	Bookies    []copies
	// Next is where the following page starts, or 0.
	Next int64
}

type column struct {
	ID          uint64
	From        int64
	Size, State string
}

// copies has a bookie's part in each ledger: held, partial, down, lost or none.
type copies struct {
	ID, Rack string
	Held     []string
}

func (p *Page) chain(r *http.Request) (any, error) {
	ctx, d := r.Context(), &drawing{Tier: either(r.FormValue("tier") == "log", "log", "segment"), Name: r.FormValue("name")}
	subject, describe, size := failure.Segment(d.Name), p.describeSegment, func(n int64) string { return humanize.IBytes(uint64(n)) }
	if d.Tier == "log" {
		subject, describe, size = failure.Log(d.Name), p.describeLog, func(n int64) string { return humanize.Comma(n) + " records" }
	}
	if !access.IdentityOf(ctx).Has(access.Read, d.Name) {
		return nil, subject.Errorf(failure.ErrPermissionDenied, "you may not read it")
	}
	// One that cannot be described is drawn all the same: that shows why.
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
		d.Ledgers = append(d.Ledgers, column{ID: extent.GetExtent().GetLedgerId(), From: start + offset, Size: size(extent.Length)})
		return true
	})
	if err != nil {
		return nil, err
	}
	if tail != nil && d.Next == 0 {
		d.Ledgers = append(d.Ledgers, column{ID: tail.LedgerId, From: start + chain.Length(links), Size: "growing"})
	}
	return d, p.place(ctx, d)
}

func (p *Page) chainOf(ctx context.Context, tier, name string) (links []*chain.Link, start int64, tail *recordsv1.Tail, _ error) {
	if tier == "log" {
		h, err := catalog.New(p.admin.Metadata, nil, catalog.Layout[*recordsv1.LogHead]{Heads: cluster.Logs, Names: cluster.LogNames, Subject: failure.Log}).Find(ctx, name, 0)
		return h.Record.GetChain(), h.Record.GetChainAddress(), h.Record.GetTail(), err
	}
	h, err := catalog.New(p.admin.Metadata, nil, catalog.Layout[*recordsv1.SegmentHead]{Heads: cluster.Segments, Names: cluster.SegmentNames, Subject: failure.Segment}).Find(ctx, name, 0)
	return h.Record.GetChain(), h.Record.GetChainOffset(), h.Record.GetTail(), err
}

// place fills in who holds each ledger.
func (p *Page) place(ctx context.Context, d *drawing) error {
	view, _, err := p.view.get(ctx)
	rows := map[string]copies{}
	for i := 0; err == nil && i < len(d.Ledgers); i++ {
		stored, readErr := p.admin.Repair.Latest(ctx, d.Ledgers[i].ID)
		if d.Ledgers[i].State = stateOf(view, stored, readErr); readErr != nil {
			err = ctx.Err()
			continue
		}
		for _, share := range protocol.Shares(stored.Ledger) {
			id := share.Member.ID
			if _, listed := rows[id]; !listed {
				row := copies{ID: id, Held: slices.Repeat([]string{"none"}, len(d.Ledgers))}
				if b := view[id]; b != nil {
					row.Rack = b.Rack
				}
				rows[id] = row
			}
			rows[id].Held[i] = partOf(view[id], share.Member, stored.Ledger)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(rows)) {
		d.Bookies = append(d.Bookies, rows[id])
	}
	return err
}

func stateOf(view repair.View, stored repair.Stored, err error) string {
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

func partOf(b *repair.Bookie, member protocol.Member, record *recordsv1.Ledger) string {
	switch _, hasGap := protocol.GapOf(record, member); {
	case b == nil || b.Incarnation != member.Incarnation:
		return "lost"
	case !b.IsUp():
		return "down"
	case hasGap:
		return "partial"
	}
	return "held"
}
