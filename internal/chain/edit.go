package chain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// ErrMisaligned means that a replacement would start or end inside an extent.
var ErrMisaligned = errors.New("the chain has other extents there now")

// Unit is what a chain's lengths count. Its value is the word for one, in errors.
type Unit string

// A segment counts bytes, and a log counts entries.
const (
	Bytes   Unit = "byte"
	Entries Unit = "entry"
)

// Edit builds one change of a chain. It rewrites only the pages at the edges of the change.
// Its methods return no errors: the first one is kept, and Finish returns it.
//
// An extent has height 0, and a page is higher than the links in it. Two rules keep a chain small, like the
// digits of a counter: heights never ascend along the links of a head or a page, and no head has Fanout links of one height.
type Edit struct {
	pages *Pages
	ctx   context.Context
	links []*Link
	// created are the pages that this edit adds, by id.
	created map[uint64][]*Link
	// unfolded are the operations that delete the pages whose links have moved elsewhere.
	unfolded []metadata.Op
	// garbage is what the edit has unlinked. It becomes a deletion intent.
	garbage recordsv1.Deletion
	err     error
}

// Edit starts a change of the chain that links make up. It does not modify links.
func (p *Pages) Edit(ctx context.Context, links []*Link) *Edit {
	return &Edit{pages: p, ctx: ctx, links: slices.Clone(links), created: map[uint64][]*Link{}}
}

func height(link *Link) uint32 { return link.GetPage().GetHeight() }

// Append adds links at the end. An empty link is not added, and its ledger is deleted.
func (e *Edit) Append(links ...*Link) {
	for _, link := range links {
		if link.Length == 0 {
			e.Discard(link)
			continue
		}
		// Heights must not ascend, so any lower links at the end go into a page of this link's height first.
		h := height(link)
		if lower := slices.IndexFunc(e.links, func(l *Link) bool { return height(l) < h }); lower >= 0 {
			e.fold(lower, h)
		}
		e.links = append(e.links, link)
		e.carry()
	}
}

// fold moves the links from the index first on into a new page.
func (e *Edit) fold(first int, pageHeight uint32) {
	id, err := e.pages.ids.Next(e.ctx)
	e.err = cmp.Or(e.err, err)
	folded := slices.Clone(e.links[first:])
	e.created[id] = folded
	e.links = append(e.links[:first], pageLink(id, pageHeight, folded))
	e.carry()
}

// carry folds the last Fanout links into a page, if they all have the same height.
func (e *Edit) carry() {
	first := len(e.links) - Fanout
	h := height(e.links[len(e.links)-1])
	if first >= 0 && height(e.links[first]) == h {
		e.fold(first, h+1)
	}
}

// split divides links at offset, and unfolds the pages that reach across it.
// An extent that reaches across it is not cut, and becomes the first of after.
func (e *Edit) split(links []*Link, offset int64) (before, after []*Link) {
	for i, link := range links {
		if offset >= link.Length {
			offset -= link.Length
			continue
		}
		if offset == 0 || link.GetPage() == nil {
			return links[:i], links[i:]
		}
		before, after = e.split(e.unfold(link), offset)
		return slices.Concat(links[:i], before), slices.Concat(after, links[i+1:])
	}
	return links, nil
}

// unfold returns the links in a page, and has the page deleted.
func (e *Edit) unfold(link *Link) []*Link {
	id := link.GetPage().GetPageId()
	if links, ok := e.created[id]; ok {
		delete(e.created, id)
		return links
	}
	links, err := e.pages.Load(e.ctx, link)
	e.err = cmp.Or(e.err, err)
	e.unfolded = append(e.unfolded, metadata.Delete(cluster.ChainPages.Path(id), metadata.AnyVersion))
	return links
}

// DropPrefix unlinks the first n units, or all if there are fewer, and returns how many it has
// unlinked. Call it at most once for an Edit, because an intent can trim only one ledger.
func (e *Edit) DropPrefix(n int64, unit Unit) int64 {
	n = min(n, Length(e.links))
	if n <= 0 {
		return 0
	}
	dropped, kept := e.split(e.links, n)
	e.Discard(dropped...)
	// If n falls inside an extent, that is shortened, and the start of its ledger is trimmed.
	if cut := n - Length(dropped); cut > 0 && len(kept) > 0 && e.err == nil {
		first := proto.CloneOf(kept[0])
		first.Length -= cut
		first.GetExtent().Start += cut
		kept = slices.Concat([]*Link{first}, kept[1:])
		if unit == Entries {
			e.garbage.Trim = &recordsv1.Deletion_BeforeEntry{BeforeEntry: first.GetExtent()}
		} else {
			e.garbage.Trim = &recordsv1.Deletion_BeforeByte{BeforeByte: first.GetExtent()}
		}
	}
	e.links = nil
	e.Append(kept...)
	return n
}

// Replace puts link in the place of the extents from offset to offset+link.Length.
// Finish fails with ErrMisaligned unless both are boundaries between extents.
func (e *Edit) Replace(offset int64, link *Link) {
	if offset < 0 {
		e.err = cmp.Or(e.err, ErrMisaligned)
		return
	}
	before, rest := e.split(e.links, offset)
	replaced, after := e.split(rest, link.Length)
	if Length(before) != offset || Length(replaced) != link.Length {
		e.err = cmp.Or(e.err, ErrMisaligned)
	}
	e.Discard(replaced...)
	e.links = nil
	e.Append(slices.Concat(before, []*Link{link}, after)...)
}

// Discard has the ledgers and pages of links deleted. They must be in no chain once the edit is committed.
func (e *Edit) Discard(links ...*Link) { e.garbage.Links = append(e.garbage.Links, links...) }

// Finish returns the new links, and the operations to commit with the head that
// has them. The operations write the new pages, and leave a deletion intent for whatever was unlinked.
func (e *Edit) Finish() ([]*Link, []metadata.Op, error) {
	ops := e.unfolded
	for id, links := range e.created {
		page := &recordsv1.ChainPage{FormatVersion: Format(links, nil), Links: links}
		ops = append(ops, metadata.Create(cluster.ChainPages.Path(id), cluster.Encode(page)))
	}
	if e.err != nil || (len(e.garbage.Links) == 0 && e.garbage.Trim == nil) {
		return e.links, ops, e.err
	}
	id, err := e.pages.ids.Next(e.ctx)
	return e.links, append(ops, metadata.Create(cluster.Intents.Path(id), DeletionIntent(&e.garbage))), err
}

// Discard returns the operations that leave a deletion intent for a whole chain.
func (p *Pages) Discard(ctx context.Context, links []*Link) ([]metadata.Op, error) {
	edit := p.Edit(ctx, nil)
	edit.Discard(links...)
	_, ops, err := edit.Finish()
	return ops, err
}

// DeletionIntent encodes an intent to carry out deletion. The collector frees nothing without such a record.
func DeletionIntent(deletion *recordsv1.Deletion) []byte {
	format := Format(deletion.Links, nil)
	if trimmed := cmp.Or(deletion.GetBeforeByte(), deletion.GetBeforeEntry()); trimmed.GetLedgerIdentity() != 0 {
		format = cluster.Format2
	}
	return cluster.Encode(&recordsv1.Intent{
		FormatVersion: format, CreatedUnixMs: time.Now().UnixMilli(), Kind: &recordsv1.Intent_Deletion{Deletion: deletion},
	})
}
