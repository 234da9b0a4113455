package statuspage

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/node/admin"
	"github.com/daybook-storage/daybook/internal/repair"
)

// summary is the data for cluster.html, the top part of the home page, which page.js reloads every two seconds.
type summary struct {
	ClusterID string
	// Problem says why the cluster's status is unknown. If it is set, Status is nil.
	Problem string
	Status  *adminv1.ClusterStatusResponse
	// Counted is when Status was worked out, and Scrubbed is when the last scrub finished.
	Counted, Scrubbed string
	// Whole is the number of ledgers that have all their copies.
	Whole int64
	Racks []*rack
}

// rack holds the bookies of one pool that share a rack.
type rack struct {
	Pool, Name string
	Bookies    []bookieCard
}

// bookieCard is what the page shows of one bookie. Its sizes are in bytes.
type bookieCard struct {
	ID, State        string
	Used, Free, Disk int64
}

func (p *Page) summary(ctx context.Context) summary {
	view, _, viewErr := p.view.get(ctx)
	counts, counted, statusErr := p.status.get(ctx)
	s := summary{ClusterID: p.admin.ClusterID, Racks: racksOf(view), Scrubbed: "not yet"}
	if err := cmp.Or(viewErr, statusErr); err != nil {
		s.Problem = status.Convert(err).Message()
		return s
	}
	s.Status = counts
	s.Counted = counted.UTC().Format(time.TimeOnly + " MST")
	s.Whole = counts.Ledgers - counts.UnderReplicated
	if counts.ScrubbedUnixMs != 0 {
		s.Scrubbed = time.UnixMilli(counts.ScrubbedUnixMs).UTC().Format("2006-01-02 15:04 MST")
	}
	return s
}

// racksOf groups the bookies by pool and rack. It leaves out those that were decommissioned and have stopped.
func racksOf(view repair.View) (racks []*rack) {
	bookies := slices.SortedFunc(maps.Values(view), func(a, b *repair.Bookie) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Rack, b.Rack), cmp.Compare(a.Id, b.Id))
	})
	for _, b := range bookies {
		if b.IsRetired() {
			continue
		}
		if n := len(racks); n == 0 || racks[n-1].Pool != b.Pool || racks[n-1].Name != b.Rack {
			racks = append(racks, &rack{Pool: b.Pool, Name: b.Rack})
		}
		last := racks[len(racks)-1]
		free, disk := int64(b.Probe.GetFreeBytes()), int64(b.Probe.GetDiskBytes())
		state := strings.ToLower(strings.TrimPrefix(admin.StateOf(b).String(), "BOOKIE_STATE_"))
		last.Bookies = append(last.Bookies, bookieCard{ID: b.Id, State: state, Used: max(0, disk-free), Free: free, Disk: disk})
	}
	return racks
}

// live serves the activity counters of each bookie that is up, as JSON. page.js polls it and plots the
// differences.
func (p *Page) live(w http.ResponseWriter, r *http.Request) {
	view, at, err := p.view.get(r.Context())
	if err != nil {
		fail(w, err)
		return
	}
	bookies := map[string]*bookiev1.Activity{}
	for id, b := range view {
		if b.IsUp() {
			bookies[id] = b.Probe.Activity
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(map[string]any{"unix_ms": at.UnixMilli(), "bookies": bookies})
}
