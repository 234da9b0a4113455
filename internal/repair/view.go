package repair

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

const probeTimeout = 2 * time.Second

// Bookie is a bookie's record, and its own word on how it is.
type Bookie struct {
	roster.Bookie
	// Probe is nil if it did not answer.
	Probe *bookiev1.ProbeResponse
	// lost is set once it has been down for longer than the repair delay.
	lost bool
}

// IsUp reports whether it answered.
func (b *Bookie) IsUp() bool { return b != nil && b.Probe != nil }

// IsWritable reports whether it takes any copy.
func (b *Bookie) IsWritable() bool { return b.IsUp() && !b.Probe.ReadOnly && b.Mode == cluster.Normal }

func (b *Bookie) member() protocol.Member {
	return protocol.Member{ID: b.Id, Incarnation: cmp.Or(b.Probe.GetIncarnation(), b.Incarnation)}
}

// View is the bookies at one time, by id.
type View map[string]*Bookie

// Survey asks each bookie, as a registration outlives its process.
func (r *Repairer) Survey(ctx context.Context) (View, error) {
	known, err := roster.List(ctx, r.Metadata)
	if err != nil {
		return nil, err
	}
	view := View{}
	var probes errgroup.Group
	probes.SetLimit(cluster.ParallelReads)
	for _, record := range known {
		b := &Bookie{Bookie: record}
		if view[b.Id] = b; b.Mode == cluster.Decommissioned && b.Registration == nil {
			continue
		}
		probes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, probeTimeout)
			defer cancel()
			if service, err := r.serviceOf(b); err == nil {
				if answer, err := service.Probe(ctx, &bookiev1.ProbeRequest{}); err == nil && answer.BookieId == b.Id {
					b.Probe = answer
				}
			}
			return nil
		})
	}
	return view, cmp.Or(probes.Wait(), ctx.Err())
}

func (r *Repairer) serviceOf(b *Bookie) (bookiev1.BookieServiceClient, error) {
	conn, err := r.bookies.Get(b.Address)
	return bookiev1.NewBookieServiceClient(conn), err
}

// isGone reports whether a member's disk is no more.
func (v View) isGone(member protocol.Member) bool {
	return v[member.ID] == nil || v[member.ID].member() != member
}

func (v View) isPresent(member protocol.Member) bool { return !v.isGone(member) && v[member.ID].IsUp() }

// isHeld reports whether a running bookie has a member's entries, perhaps on a disk that has returned as a new incarnation.
func (v View) isHeld(member protocol.Member) bool {
	return v.isPresent(member) || v[member.ID].IsUp() && slices.Contains(v[member.ID].Probe.FormerIncarnations, member.Incarnation)
}

// mustGo reports whether a member is to be replaced whatever it holds.
func (v View) mustGo(member protocol.Member) bool {
	return v.isGone(member) || v[member.ID].lost || v[member.ID].IsLeaving()
}

// summary differs between views that call for different repairs.
func (v View) summary() string {
	var text strings.Builder
	for _, id := range slices.Sorted(maps.Keys(v)) {
		b := v[id]
		fmt.Fprintln(&text, b.member(), b.Pool, b.Rack, b.Mode, b.IsUp(), b.IsWritable(), b.lost)
	}
	return text.String()
}
