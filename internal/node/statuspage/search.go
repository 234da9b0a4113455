package statuspage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// pageNames is the most rows in one list of segments, logs, topics or groups.
	pageNames = 25
	// maxScannedNames is the most names that one request examines in a search. The page then offers a link
	// that continues from there.
	maxScannedNames = 100_000
	// scanBatch is how many names are read from the index at a time.
	scanBatch = 1000
)

// home is the data for home.html.
type home struct {
	Summary        summary
	Query          string
	Segments, Logs listing
	Streams        streams
}

// listing is one page of the segments, or of the logs, whose names contain Query.
type listing struct {
	Tier, Query, Problem string
	Rows                 []item
	// Next is the name after which the next page starts. It is empty on the last page.
	Next string
}

// item is what the page shows of one segment or log. In a listing, an item that could not be described has
// only its Name, and the error in State.
type item struct {
	Name, Size, State, Quorum, Pool string
	Epoch, Ledgers                  int64
}

func (p *Page) home(r *http.Request) (any, error) {
	ctx, query := r.Context(), r.FormValue("q")
	return home{
		Summary:  p.summary(ctx),
		Query:    query,
		Streams:  p.listStreams(ctx, query),
		Segments: p.list(r, "segment", cluster.SegmentNames, p.describeSegment),
		Logs:     p.list(r, "log", cluster.LogNames, p.describeLog),
	}, nil
}

// list searches the index of names at root, and describes each name that it finds. The request's parameter
// "after" applies only to the list that its parameter "tier" names.
func (p *Page) list(r *http.Request, tier, root string, describe func(context.Context, string) (item, error)) listing {
	l := listing{Tier: tier, Query: r.FormValue("q")}
	after := ""
	if r.FormValue("tier") == tier {
		after = r.FormValue("after")
	}
	names, next, err := search(r.Context(), nameindex.Index{Store: p.admin.Metadata, Root: root}, l.Query, after)
	if err != nil {
		l.Problem = err.Error()
	}
	l.Next = next

	l.Rows = make([]item, len(names))
	var lookups errgroup.Group
	lookups.SetLimit(cluster.ParallelReads)
	for i, name := range names {
		lookups.Go(func() error {
			row, err := describe(r.Context(), name)
			if typed, ok := errors.AsType[*failure.Error](err); ok {
				row = item{State: typed.Kind.Error()}
			} else if err != nil {
				row = item{State: err.Error()}
			}
			row.Name = name
			l.Rows[i] = row
			return nil
		})
	}
	_ = lookups.Wait() // each error is shown in its row
	return l
}

// search returns up to pageNames names that contain query, ignoring case, and that the caller may read. It
// starts behind the name in the parameter after. next is that parameter's value for the following page, or
// empty if no names are left.
func search(ctx context.Context, index nameindex.Index, query, after string) (names []string, next string, err error) {
	query = strings.ToLower(query)
	if err := index.Store.Sync(ctx); err != nil {
		return nil, "", err
	}

	scanned := 0
	// The caller's prefixes may overlap, as "a/" and "a/b/" do. In sorted order the shorter one comes first,
	// and its scan advances the variable after beyond all names of the longer one, so no name is listed twice.
	for _, prefix := range slices.Sorted(slices.Values(access.IdentityOf(ctx).Prefixes(access.Read))) {
		for more := true; more; {
			entries, err := index.List(ctx, prefix, after, scanBatch)
			if err != nil {
				return nil, "", err
			}
			for _, entry := range entries {
				matches := strings.Contains(strings.ToLower(string(entry.Key)), query)
				scanned++
				if scanned > maxScannedNames || matches && len(names) == pageNames {
					return names, after, nil
				}
				after = string(entry.Key)
				if matches {
					names = append(names, after)
				}
			}
			more = len(entries) == scanBatch
		}
	}
	return names, "", nil
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (p *Page) describeSegment(ctx context.Context, name string) (item, error) {
	info, err := p.segments.Info(ctx, name, 0)
	return item{
		Size:    humanize.IBytes(uint64(info.Length - info.StartOffset)),
		State:   either(info.Sealed, "sealed", "open"),
		Quorum:  info.Quorum.String(),
		Pool:    info.Pool,
		Epoch:   info.Epoch.Number,
		Ledgers: info.Extents,
	}, err
}

func (p *Page) describeLog(ctx context.Context, name string) (item, error) {
	info, err := p.logs.Info(ctx, name)
	return item{
		Size:    fmt.Sprint(humanize.Comma(info.NextAddress-info.FirstAddress), " records"),
		State:   either(info.Disabled, "disabled", "open"),
		Quorum:  info.Quorum.String(),
		Pool:    info.Pool,
		Epoch:   info.Epoch,
		Ledgers: info.Ledgers,
	}, err
}
