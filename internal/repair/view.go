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

// Bookie is a bookie's record in the metadata, together with its answer to a probe.
type Bookie struct {
	roster.Bookie
	// Probe is nil if the bookie did not answer.
	Probe *bookiev1.ProbeResponse
	// lost means that the bookie has been down for the repair delay. Survey does not set it: the auditor does,
	// and passes it on to the workers in each task.
	lost bool
}

// IsUp reports whether the bookie answered the probe. It is false for a nil Bookie.
func (b *Bookie) IsUp() bool { return b != nil && b.Probe != nil }

// IsRetired reports whether the bookie was decommissioned and has stopped.
func (b *Bookie) IsRetired() bool { return !b.IsUp() && b.Mode == cluster.Decommissioned }

// IsWritable reports whether repair may copy entries to the bookie.
func (b *Bookie) IsWritable() bool { return b.IsUp() && !b.Probe.ReadOnly && b.Mode == cluster.Normal }

// member returns the bookie's id with its current incarnation: the one in its answer to the probe, or else the
// one in its record.
func (b *Bookie) member() protocol.Member {
	return protocol.Member{ID: b.Id, Incarnation: cmp.Or(b.Probe.GetIncarnation(), b.Incarnation)}
}

// View is the state of all bookies at one time, by bookie id.
type View map[string]*Bookie

// Survey lists the bookies and probes each of them, except those that are decommissioned and no longer
// registered. Only a probe shows that a bookie runs, because a registration stays for a while after its process
// has died.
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
		view[b.Id] = b
		if b.Mode == cluster.Decommissioned && b.Registration == nil {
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

// isDiskGone reports whether a member's incarnation has ended: its bookie is unknown, or now has another
// incarnation.
func (v View) isDiskGone(member protocol.Member) bool {
	return v[member.ID] == nil || v[member.ID].member() != member
}

// isRunning reports whether a member's bookie is up, and still has the member's incarnation.
func (v View) isRunning(member protocol.Member) bool {
	return !v.isDiskGone(member) && v[member.ID].IsUp()
}

// hasEntriesOf reports whether a running bookie has a member's entries. Either the member itself runs, or its
// disk was put back and runs under a new incarnation.
func (v View) hasEntriesOf(member protocol.Member) bool {
	b := v[member.ID]
	return v.isRunning(member) || b.IsUp() && slices.Contains(b.Probe.FormerIncarnations, member.Incarnation)
}

// mustBeReplaced reports whether a member has to leave its ensembles even if it lacks no entry: its disk is
// gone, it has been down for the repair delay, or it is being decommissioned.
func (v View) mustBeReplaced(member protocol.Member) bool {
	return v.isDiskGone(member) || v[member.ID].lost || v[member.ID].IsLeaving()
}

// summary returns, as text, the facts about the bookies that decide which repairs are needed. The auditor
// compares summaries to notice a change.
func (v View) summary() string {
	var text strings.Builder
	for _, id := range slices.Sorted(maps.Keys(v)) {
		b := v[id]
		fmt.Fprintln(&text, b.member(), b.Pool, b.Rack, b.Mode, b.IsUp(), b.IsWritable(), b.lost)
	}
	return text.String()
}
