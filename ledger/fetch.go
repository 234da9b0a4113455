package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"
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

// concurrentReads bounds the batches, of about 1 MiB each, that one client fetches at a time.
const concurrentReads = 32

// errNoCopy means that a bookie answered a read, but without the first entry asked for.
var errNoCopy = errors.New("it has no copy")

// spareBatches has the memory of batches that were recycled. With small entries it is a large part of what a read allocates.
var spareBatches sync.Pool

func emptyBatch() []entry.Entry {
	if batch, ok := spareBatches.Get().(*[]entry.Entry); ok {
		return *batch
	}
	return nil
}

// recycle takes a batch that is no longer needed. It leaves the entries' bytes alone.
func recycle(batch []entry.Entry) {
	clear(batch)
	spareBatches.Put(new(batch[:0]))
}

// query describes a read. It starts at entry first or, if bytes is set, at the entry that holds the offset
// bytes.Start. It ends no later than entry last.
type query struct {
	first, last int64
	bytes       *bookiev1.ByteRange
	// background makes the read wait longer before it hedges, so that repair does not double the load on bookies
	// that are merely busy.
	background bool
	// loan, if set, makes replies use pooled memory, and gets that of each reply whose entries are returned.
	loan *rpc.Loan
}

// startsAt reports whether e is the first entry that q asks for.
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

// withinFragment narrows q to the fragment in which it starts, and returns that fragment too.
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

// fetchBatch returns consecutive entries from the start of q, all in one fragment. The first good reply
// decides how far the batch reaches. That reply can have holes, because of striping or because its bookie
// missed entries, and fetchBatch fills them from other replicas. The batch ends at the first hole that
// remains.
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
		// The first hole, if any, follows batch[:n].
		n := sort.Search(len(batch), func(i int) bool { return batch[i].ID != batch[0].ID+int64(i) })
		if n == len(batch) || fills == len(fragment.Ensemble) {
			return batch[:n], nil
		}
		rest := query{first: batch[n-1].ID + 1, last: last, background: q.background, loan: q.loan}
		// The error can be dropped: the caller's next read starts at the missing entry, and reports it.
		fill, _ := c.fetchHedged(ctx, record, fragment, rest)
		if len(fill) == 0 {
			return batch[:n], nil
		}
		batch = mergeByID(batch, fill)
	}
}

// mergeByID merges two lists that ascend by id, and keeps one copy of an entry that is in both.
func mergeByID(a, b []entry.Entry) []entry.Entry {
	merged := make([]entry.Entry, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].ID < b[0].ID:
			merged = append(merged, a[0])
			a = a[1:]
		case a[0].ID > b[0].ID:
			merged = append(merged, b[0])
			b = b[1:]
		default:
			b = b[1:]
		}
	}
	return append(append(merged, a...), b...)
}

// replicas returns the members that may have the start of q, in the order in which to ask them. Members with
// a gap or a recent failure come last. If the ledger is not striped, a bookie in this process comes first.
func (c *Client) replicas(record *recordsv1.Ledger, fragment *recordsv1.Fragment, q query) []protocol.Member {
	quorum := cluster.QuorumOf(record.Quorum)
	ensemble := protocol.Ensemble(fragment)
	var likely, unlikely []protocol.Member
	for i := range ensemble {
		// With striping, go backwards from the last slot of the first entry's write set. That slot also stores the
		// next Write-1 entries, so its reply goes furthest without a hole.
		position := i
		if quorum.Write < quorum.Ensemble {
			position = (int(q.first%int64(quorum.Ensemble)) + quorum.Write - 1 - i + quorum.Ensemble) % quorum.Ensemble
		}
		member := ensemble[position]
		_, hasGap := protocol.GapOf(record, member)
		switch {
		case q.bytes == nil && !quorum.WriteSet(q.first).Has(position):
			// This member does not store the first entry.
		case hasGap || c.peer(member.ID).suspected():
			unlikely = append(unlikely, member)
		case quorum.Write == quorum.Ensemble && local.Reaches(c.clusterID, member.ID):
			likely = slices.Insert(likely, 0, member)
		default:
			likely = append(likely, member)
		}
	}
	return append(likely, unlikely...)
}

// fetchHedged returns the first reply that has the start of q. It asks one replica, and then the next each time
// a request fails or the hedge delay passes; the earlier requests stay in flight. A replica that lets the delay
// pass may become suspected (see noteSlowRead). If all fail, the error is ErrCorrupt when every replica lacks the entry or has a
// damaged copy, and ErrUnavailable otherwise.
func (c *Client) fetchHedged(
	ctx context.Context, record *recordsv1.Ledger, fragment *recordsv1.Fragment, q query,
) ([]entry.Entry, error) {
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
	kind := ErrCorrupt
	delay := c.options.HedgeDelay
	if q.background {
		delay = max(delay, c.options.BookieTimeout/4)
	}

	asked, answered := 0, 0
	for answered < len(replicas) {
		var hedge <-chan time.Time
		if asked < len(replicas) {
			member := replicas[asked]
			go func() {
				memory := &rpc.Borrowed{}
				entries, err := c.fetchFrom(ctx, ledgerref.Of(record), member, q, memory)
				replies <- reply{member.ID, entries, memory, err}
			}()
			asked++
			if asked < len(replicas) {
				hedge = time.After(delay)
			}
		}
		select {
		case <-hedge:
			c.peer(replicas[asked-1].ID).noteSlowRead()
		case r := <-replies:
			if r.err == nil {
				c.peer(r.from).slowReads.Store(0)
				if q.loan != nil {
					q.loan.Add(r.memory)
				}
				return r.entries, nil
			}
			answered++
			causes = protocol.AddCause(causes, r.from, r.err)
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

// fetchFrom reads from one bookie. It returns the reply's entries up to the first that is damaged, out of
// order or past q.last, and fails unless they begin at the start of q. If q.loan is set, memory receives
// the reply's pooled buffer.
func (c *Client) fetchFrom(
	ctx context.Context, ledger ledgerref.Ref, member protocol.Member, q query, memory *rpc.Borrowed,
) ([]entry.Entry, error) {
	if q.last < q.first {
		return nil, errNoCopy
	}
	var options []grpc.CallOption
	if q.loan != nil {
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
		// The bookie in this process has just verified the checksums, and the bytes have not left its memory since.
		decode = entry.SplitAll
	}
	entries, damage := decode(emptyBatch(), response.Entries, ledger.ID)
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
