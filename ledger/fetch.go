package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/local"
)

// concurrentReads bounds the batches, of about 1 MiB each, on their way to one client.
const concurrentReads = 32

var errNoCopy = errors.New("it has no copy")

// query asks for the entries up to last, from entry first or, if bytes is set,
// from the entry that holds its start.
type query struct {
	first, last int64
	bytes       *bookiev1.ByteRange
	// patient is for background work, which should not double the load on busy bookies.
	patient bool
	// borrowed, if set, has the entries put in pooled memory, and collects that of each reply used.
	borrowed *[]*rpc.Borrowed
}

func (q query) startsAt(e *entry.Entry) bool {
	if q.bytes != nil {
		return e.Start() <= q.bytes.Start && q.bytes.Start < e.End
	}
	return e.ID == q.first
}

func (q query) String() string {
	if q.bytes != nil {
		return fmt.Sprintf("byte %d", q.bytes.Start)
	}
	return fmt.Sprintf("entry %d", q.first)
}

// withinFragment narrows q to the fragment in which it starts.
func (q query) withinFragment(record *recordsv1.Ledger) (query, *recordsv1.Fragment) {
	next := sort.Search(len(record.Fragments), func(i int) bool {
		if q.bytes != nil {
			return record.Fragments[i].FirstOffset > q.bytes.Start
		}
		return record.Fragments[i].FirstEntry > q.first
	})
	if next < len(record.Fragments) {
		q.last = min(q.last, record.Fragments[next].FirstEntry-1)
	}
	fragment := record.Fragments[next-1]
	q.first = max(q.first, fragment.FirstEntry)
	return q, fragment
}

// fetchBatch returns consecutive entries from the start of q. The first replica
// to answer sets the batch's span; others fill what striping or an outage left
// out of it.
func (c *Client) fetchBatch(ctx context.Context, record *recordsv1.Ledger, q query) ([]entry.Entry, error) {
	if q.bytes == nil && q.first < record.FirstEntry || q.bytes != nil && q.bytes.Start < record.FirstOffset {
		return nil, fmt.Errorf("%w: %v of ledger %d is gone; it starts at entry %d", ErrTrimmed, q, record.Id, record.FirstEntry)
	}
	if err := c.reads.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.reads.Release(1)
	q, fragment := q.withinFragment(record)
	batch, err := c.fetchHedged(ctx, record, fragment, q)
	if err != nil {
		return nil, err
	}
	last := batch[len(batch)-1].ID
	for fills := 0; ; fills++ {
		n := sort.Search(len(batch), func(i int) bool { return batch[i].ID != batch[0].ID+int64(i) })
		if n == len(batch) || fills == len(fragment.Ensemble) {
			return batch[:n], nil
		}
		// If this fails, the next read starts at the missing entry, and reports it.
		fill, _ := c.fetchHedged(ctx, record, fragment, query{first: batch[n-1].ID + 1, last: last, patient: q.patient, borrowed: q.borrowed})
		if len(fill) == 0 {
			return batch[:n], nil
		}
		batch = mergeByID(batch, fill)
	}
}

func mergeByID(a, b []entry.Entry) []entry.Entry {
	merged := make([]entry.Entry, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].ID < b[0].ID:
			merged, a = append(merged, a[0]), a[1:]
		case a[0].ID > b[0].ID:
			merged, b = append(merged, b[0]), b[1:]
		default:
			b = b[1:]
		}
	}
	return append(append(merged, a...), b...)
}

// replicas orders the members to ask: one in this process first, and those with a gap or a recent failure last.
func (c *Client) replicas(record *recordsv1.Ledger, fragment *recordsv1.Fragment, q query) []protocol.Member {
	quorum, ensemble := cluster.QuorumOf(record.Quorum), protocol.Ensemble(fragment)
	var likely, doubtful []protocol.Member
	for i := range ensemble {
		// With striping, the end of an entry's write set holds most of what follows.
		position := i
		if quorum.Write < quorum.Ensemble {
			position = (int(q.first%int64(quorum.Ensemble)) + quorum.Write - 1 - i + quorum.Ensemble) % quorum.Ensemble
		}
		member := ensemble[position]
		_, hasGap := protocol.GapOf(record, member)
		switch {
		case q.bytes == nil && !quorum.WriteSet(q.first).Has(position):
		case hasGap || c.peer(member.ID).suspected():
			doubtful = append(doubtful, member)
		case quorum.Write == quorum.Ensemble && local.Reaches(c.clusterID, member.ID):
			likely = slices.Insert(likely, 0, member)
		default:
			likely = append(likely, member)
		}
	}
	return append(likely, doubtful...)
}

// fetchHedged asks one replica after another, without waiting long for any, and
// returns the first reply that has the start of q.
func (c *Client) fetchHedged(ctx context.Context, record *recordsv1.Ledger, fragment *recordsv1.Fragment, q query) ([]entry.Entry, error) {
	type reply struct {
		from    string
		entries []entry.Entry
		memory  *rpc.Borrowed
		err     error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	replicas := c.replicas(record, fragment, q)
	replies := make(chan reply, len(replicas))
	var causes error
	kind, delay := ErrCorrupt, c.options.HedgeDelay
	if q.patient {
		delay = max(delay, c.options.BookieTimeout/4)
	}
	for asked, answered := 0, 0; answered < len(replicas); {
		var hedge <-chan time.Time
		if asked < len(replicas) {
			member := replicas[asked]
			go func() {
				memory := &rpc.Borrowed{}
				entries, err := c.fetchFrom(ctx, ledgerref.Of(record), member, q, memory)
				replies <- reply{member.ID, entries, memory, err}
			}()
			if asked++; asked < len(replicas) {
				hedge = time.After(delay)
			}
		}
		select {
		case <-hedge:
			c.peer(replicas[asked-1].ID).suspect(false)
		case r := <-replies:
			if r.err == nil {
				if q.borrowed != nil {
					*q.borrowed = append(*q.borrowed, r.memory)
				}
				return r.entries, nil
			}
			answered, causes = answered+1, protocol.Blame(causes, r.from, r.err)
			if !errors.Is(r.err, errNoCopy) && !errors.Is(r.err, entry.ErrCorrupt) && status.Code(r.err) != codes.DataLoss {
				kind = ErrUnavailable
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w: no bookie returned %v of ledger %d: %w", kind, q, record.Id, causes)
}

// fetchFrom returns one bookie's valid entries: ascending, from the start of q,
// and within it.
func (c *Client) fetchFrom(ctx context.Context, ledger ledgerref.Ref, member protocol.Member, q query, memory *rpc.Borrowed) ([]entry.Entry, error) {
	if q.last < q.first {
		return nil, errNoCopy
	}
	var options []grpc.CallOption
	if q.borrowed != nil {
		options = append(options, memory.Option())
	}
	response, err := call(ctx, c.peer(member.ID), 0, bookiev1.BookieServiceClient.Read, &bookiev1.ReadRequest{
		LedgerId: ledger.ID, LedgerIdentity: ledger.Identity, Incarnation: member.Incarnation,
		FirstEntry: q.first, LastEntry: q.last, Bytes: q.bytes, MaxBytes: rpc.FrameBytes,
	}, options...)
	if err != nil {
		return nil, err
	}
	decode := entry.DecodeAll
	if memory.Local {
		// The bookie has just verified these bytes, and the one that they are copied to will.
		decode = entry.SplitAll
	}
	entries, damage := decode(nil, response.Entries, ledger.ID)
	n := 0
	for n < len(entries) && entries[n].ID <= q.last && (n == 0 || entries[n].ID > entries[n-1].ID) {
		n++
	}
	switch {
	case n > 0 && q.startsAt(&entries[0]):
		return entries[:n], nil
	case damage != nil:
		return nil, damage
	}
	return nil, errNoCopy
}
