package sim

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"testing/synctest"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/ledger"
)

const clusterID = "simulated"

func (g *gateway) ClusterID() string                                            { return clusterID }
func (g *gateway) DefaultQuorum() fencing.Quorum                                { return g.world.quorum }
func (g *gateway) CheckPlacement(context.Context, fencing.Quorum, string) error { return nil }

func (g *gateway) Create(ctx context.Context, options ledger.CreateOptions) (ledgerapi.Writer, error) {
	return await(ctx, g, "create", func(reply func(ledgerapi.Writer, error)) {
		g.create(options.Alongside, func(w *writer, err error) { reply(blockingWriter{g, w}, err) })
	})
}

func (g *gateway) Info(ctx context.Context, ref ledgerref.Ref) (ledger.Info, error) {
	return await(ctx, g, fmt.Sprint("info ", ref.ID), func(reply func(ledger.Info, error)) {
		g.records.read(ref.ID, func(record *recordsv1.Ledger, _ int64, err error) {
			reply(ledger.Info{Gaps: make([]ledger.Gap, len(record.Gaps))}, err)
		})
	})
}

func (g *gateway) Open(ctx context.Context, ref ledgerref.Ref) (ledgerapi.Reader, error) {
	return g.OpenAt(ctx, ref, -1)
}

func (g *gateway) OpenAt(ctx context.Context, ref ledgerref.Ref, confirmed int64) (ledgerapi.Reader, error) {
	return await(ctx, g, fmt.Sprint("open ", ref.ID), func(reply func(ledgerapi.Reader, error)) {
		g.records.read(ref.ID, func(record *recordsv1.Ledger, _ int64, err error) { reply(g.newReader(record, confirmed, err)) })
	})
}

func (g *gateway) Recover(ctx context.Context, ref ledgerref.Ref) (ledgerapi.Reader, error) {
	return await(ctx, g, fmt.Sprint("recover ", ref.ID), func(reply func(ledgerapi.Reader, error)) {
		g.recover(ref.ID, false, func(record *recordsv1.Ledger, err error) { reply(g.newReader(record, -1, err)) })
	})
}

func (g *gateway) Salvage(context.Context, ledgerref.Ref, []string) (ledger.Loss, error) {
	panic("only the scenario of one ledger salvages")
}

func (g *gateway) Fence(ctx context.Context, ref ledgerref.Ref) error {
	_, err := await(ctx, g, fmt.Sprint("fence ", ref.ID), func(reply func(*recordsv1.Ledger, error)) { g.recover(ref.ID, true, reply) })
	return err
}

func (g *gateway) Trim(ctx context.Context, ref ledgerref.Ref, first int64) error {
	_, err := await(ctx, g, fmt.Sprint("trim ", ref.ID), func(reply func(int, error)) {
		g.records.approveTrim(ref.ID, func(err error) {
			if h := g.world.ledgers[ref.ID]; err == nil {
				h.trimmedBefore = max(h.trimmedBefore, first)
			}
			reply(0, err)
		})
	})
	return err
}

func (g *gateway) Delete(ctx context.Context, ref ledgerref.Ref) error {
	_, err := await(ctx, g, fmt.Sprint("delete ", ref.ID), func(reply func(int, error)) { g.delete(ref.ID, func(err error) { reply(0, err) }) })
	return err
}

// blockingWriter is a simulated writer behind the ledgerapi.Writer interface.
type blockingWriter struct {
	gateway *gateway
	writer  *writer
}

func (w blockingWriter) Ref() ledgerref.Ref { return w.writer.ledger }

func (w blockingWriter) AppendAsync(_ context.Context, header, payload []byte, done func(int64, error)) error {
	// A crashing gateway must not read the writer, which the world is about to abort. synctest.Wait orders
	// the two, but the race detector misses that if the caller then waits on a WaitGroup.
	if err := w.gateway.ctx.Err(); err != nil {
		return err
	}
	if err := w.writer.refusal(); err != nil {
		return err
	}
	w.gateway.bridge.post(fmt.Sprint(" append ", w.Ref().ID), func() {
		w.writer.append(header, payload, func(id int64, err error) {
			if done != nil {
				done(id, err)
				synctest.Wait()
			}
		})
	})
	return nil
}

func (w blockingWriter) Reader() ledgerapi.Reader {
	return &reader{gateway: w.gateway, history: w.writer.history, confirmed: -1}
}

func (w blockingWriter) IsUnfenced(ctx context.Context) bool {
	unfenced, _ := await(ctx, w.gateway, fmt.Sprint("check ", w.Ref().ID), func(reply func(bool, error)) {
		w.writer.checkFence(func(unfenced bool) { reply(unfenced, nil) })
	})
	return unfenced
}

func (w blockingWriter) Close(ctx context.Context) error {
	_, err := await(ctx, w.gateway, fmt.Sprint("close ", w.Ref().ID), func(reply func(int, error)) { w.writer.close(func(err error) { reply(0, err) }) })
	return err
}

// reader models a ledger's reader. It takes entries straight from the disks of the bookies that the ledger's
// record names.
type reader struct {
	gateway   *gateway
	history   *history
	confirmed int64
	closed    bool
}

func (g *gateway) newReader(record *recordsv1.Ledger, confirmed int64, err error) (ledgerapi.Reader, error) {
	if err != nil {
		return nil, err
	}
	if record.State == protocol.Closed {
		confirmed = record.LastEntry
	}
	return &reader{g, g.world.ledgers[record.Id], confirmed, record.State == protocol.Closed}, nil
}

func (r *reader) Advance(confirmed int64) { r.confirmed = max(r.confirmed, confirmed) }
func (r *reader) IsClosed() bool          { return r.closed }
func (r *reader) LastConfirmed() int64    { return r.confirmed }

func (r *reader) ReadBytes(ctx context.Context, offset, _ int64) ([]ledger.Entry, error) {
	var first int64
	for _, payload := range r.history.payloads {
		if offset -= int64(len(payload)); offset >= 0 {
			first++
		}
	}
	return r.Read(ctx, first, math.MaxInt64)
}

func (r *reader) Read(ctx context.Context, first, last int64) ([]ledger.Entry, error) {
	if last = min(last, r.confirmed); first > last {
		return nil, io.EOF
	}
	g := r.gateway
	return await(ctx, g, fmt.Sprint("read ", r.history.id), func(reply func([]ledger.Entry, error)) {
		g.later(g.world.latency(), func() { reply(r.fetch(first, min(last, first+g.world.random.Int64N(12)))) })
	})
}

func (r *reader) fetch(first, last int64) (entries []ledger.Entry, err error) {
	w, h := r.gateway.world, r.history
	if h.deleted {
		return nil, ledger.ErrNotFound
	} else if first < h.trimmedBefore {
		return nil, ledger.ErrTrimmed
	}
	for id := first; id <= last; id++ {
		replicas := w.replicas(h.record, id)
		i := slices.IndexFunc(replicas, func(m protocol.Member) bool {
			return !w.bookie(m).down && w.bookie(m).visible[h.id].entries[id].Raw != nil
		})
		if i < 0 && slices.ContainsFunc(replicas, func(m protocol.Member) bool { return w.bookie(m).down }) {
			return nil, ledger.ErrUnavailable
		} else if i < 0 {
			return nil, ledger.ErrCorrupt
		}
		e := w.bookie(replicas[i]).visible[h.id].entries[id]
		entries = append(entries, ledger.Entry{ID: id, Offset: e.Start(), Header: e.Header, Payload: e.Payload})
		h.promise(id)
	}
	return entries, nil
}
