package ledger

import (
	"context"
	"errors"
	"io"
	"math"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// Verification is what the bookies hold of a batch of entries.
type Verification struct {
	First, Entries int64
	// Unreadable counts the entries of which no bookie returned a good copy.
	Unreadable int64
	BadCopies  []BadCopies
}

// BadCopies counts the entries that a member should have returned, and did not.
type BadCopies struct {
	Member  Member
	Entries int64
	Cause   error
}

// Verify checks every copy of a batch of entries, from first or from where the
// ledger starts. It returns io.EOF past LastConfirmed.
func (r *Reader) Verify(ctx context.Context, first int64) (Verification, error) {
	record, confirmed := r.view()
	if first = max(first, record.FirstEntry); first > confirmed {
		return Verification{First: first}, io.EOF
	}
	// A read bounds the batch. What cannot be read is looked at an entry at a time.
	batch, _ := r.Read(ctx, first, math.MaxInt64)
	v := Verification{First: first, Entries: max(1, int64(len(batch)))}
	record, _ = r.view()
	_, fragment := query{first: first, last: confirmed}.withinFragment(record)
	quorum, readable := cluster.QuorumOf(record.Quorum), map[int64]bool{}
	for position, member := range protocol.Ensemble(fragment) {
		held, cause := r.copiesOn(ctx, member, first, first+v.Entries-1)
		bad := BadCopies{Member: Member(member), Cause: cause}
		for id := first; id < first+v.Entries; id++ {
			if held[id] {
				readable[id] = true
			} else if quorum.WriteSet(id).Has(position) {
				bad.Entries++
			}
		}
		if bad.Entries > 0 {
			v.BadCopies = append(v.BadCopies, bad)
		}
	}
	v.Unreadable = v.Entries - int64(len(readable))
	return v, ctx.Err()
}

// copiesOn returns the good copies that a member has, and why it may lack others.
func (r *Reader) copiesOn(ctx context.Context, member protocol.Member, first, last int64) (held map[int64]bool, cause error) {
	held, cause = map[int64]bool{}, errNoCopy
	for first <= last {
		response, err := call(ctx, r.client.peer(member.ID), 0, bookiev1.BookieServiceClient.Read, &bookiev1.ReadRequest{
			LedgerId: r.id, Incarnation: member.Incarnation, FirstEntry: first, LastEntry: last, MaxBytes: rpc.FrameBytes,
		})
		if err != nil && status.Code(err) != codes.DataLoss {
			return held, err
		}
		entries, damage := entry.DecodeAll(nil, response.GetEntries(), r.id)
		for _, e := range entries {
			held[e.ID], first = true, max(first, e.ID)
		}
		if damage = errors.Join(err, damage); damage != nil {
			cause = damage
		} else if len(entries) == 0 {
			break
		}
		first++
	}
	return held, cause
}
