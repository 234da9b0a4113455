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
	pageNames = 25
	// scannedNames bounds one request's search, which the next goes on with.
	scannedNames = 100_000
	scanBatch    = 1000
)

type home struct {
	Summary        summary
	Query          string
	Segments, Logs listing
	Streams        streams
}

type listing struct {
	Tier, Query, Problem string
	Rows                 []item
	// Next is where the following page starts after, or empty on the last.
	Next string
}

type item struct {
	Name, Size, State, Quorum, Pool string
	Epoch, Ledgers                  int64
}

func (p *Page) home(r *http.Request) (any, error) {
	ctx, query := r.Context(), r.FormValue("q")
	return home{
		Summary: p.summary(ctx), Query: query, Streams: p.listStreams(ctx, query),
		Segments: p.list(r, "segment", cluster.SegmentNames, p.describeSegment), Logs: p.list(r, "log", cluster.LogNames, p.describeLog),
	}, nil
}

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
	l.Rows, l.Next = make([]item, len(names)), next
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
	_ = lookups.Wait() // the rows have the errors
	return l
}

// search finds the names that have query in them, in any case, among those that the caller may read.
func search(ctx context.Context, index nameindex.Index, query, after string) (names []string, next string, _ error) {
	query, scanned := strings.ToLower(query), 0
	if err := index.Store.Sync(ctx); err != nil {
		return nil, "", err
	}
	// In this order, a prefix within an earlier one has nothing left above after.
	for _, prefix := range slices.Sorted(slices.Values(access.IdentityOf(ctx).Prefixes(access.Read))) {
		for more := true; more; {
			entries, err := index.List(ctx, prefix, after, scanBatch)
			if err != nil {
				return nil, "", err
			}
			for _, entry := range entries {
				matches := strings.Contains(strings.ToLower(string(entry.Key)), query)
				if scanned++; scanned > scannedNames || matches && len(names) == pageNames {
					return names, after, nil
				}
				if after = string(entry.Key); matches {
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
		Size: humanize.IBytes(uint64(info.Length - info.StartOffset)), State: either(info.Sealed, "sealed", "open"),
		Quorum: info.Quorum.String(), Pool: info.Pool, Epoch: info.Epoch.Number, Ledgers: info.Extents,
	}, err
}

func (p *Page) describeLog(ctx context.Context, name string) (item, error) {
	info, err := p.logs.Info(ctx, name)
	return item{
		Size: fmt.Sprint(humanize.Comma(info.NextAddress-info.FirstAddress), " records"), State: either(info.Disabled, "disabled", "open"),
		Quorum: info.Quorum.String(), Pool: info.Pool, Epoch: info.Epoch, Ledgers: info.Ledgers,
	}, err
}
