package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
	"unicode/utf8"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/metadata"
)

// CreateOptions describe a new ledger.
type CreateOptions struct {
	// Quorum defaults to the client's.
	Quorum fencing.Quorum
	// Pool names the group of bookies that the ledger's ensembles are chosen from. The default is "default".
	Pool string
	// Custom is the caller's own metadata, which Info returns. It cannot be changed later. Keys must be UTF-8,
	// and keys and values together may have up to MaxCustomBytes.
	Custom map[string][]byte
	// CloseGrace is how long Writer.Close waits for the replicas beyond the ack quorum. What they have not
	// acknowledged by then is left to repair. The default is 2 seconds.
	CloseGrace time.Duration
	// Alongside, if set, is called with the new ledger's id, and returns metadata nodes as a map from path to
	// data. They are created in the same transaction as the ledger's record, so a crash cannot leave a ledger
	// that nothing refers to. Segments and logs create their intents this way.
	Alongside func(id uint64) map[string][]byte
}

// Create makes an empty ledger and returns its writer.
func (c *Client) Create(ctx context.Context, options CreateOptions) (*Writer, error) {
	if err := validateCustom(options.Custom); err != nil {
		return nil, err
	}
	quorum := cmp.Or(options.Quorum, c.options.Quorum)
	pool := cmp.Or(options.Pool, placement.DefaultPool)
	ensemble, unfit, err := c.newEnsemble(ctx, quorum, pool)
	if err != nil {
		return nil, err
	}
	format, err := c.clusterFormat(ctx)
	if err != nil {
		return nil, err
	}
	id, err := c.ids.Next(ctx)
	if err != nil {
		return nil, err
	}

	record := &recordsv1.Ledger{
		FormatVersion: cluster.Format1, Id: id, Quorum: cluster.QuorumRecord(quorum), State: protocol.Open,
		Fragments: []*recordsv1.Fragment{protocol.NewFragment(0, 0, ensemble)},
		Custom:    options.Custom, Pool: pool, CreatedUnixMs: time.Now().UnixMilli(),
	}
	var alongside map[string][]byte
	if options.Alongside != nil {
		alongside = options.Alongside(id)
	}
	if format >= cluster.Format2 {
		record.FormatVersion = cluster.Format2
		record.Identity = 1 + rand.Uint64N(math.MaxUint64)
		// A ledger that is created together with an intent belongs to a segment or log.
		_, record.Chained = alongside[cluster.Intents.Path(id)]
	}

	ops := []metadata.Op{metadata.Create(cluster.Ledgers.Path(id), cluster.Encode(record))}
	for path, data := range alongside {
		ops = append(ops, metadata.Create(path, data))
	}
	_, err = cluster.Retry(ctx, func() (struct{}, error) { return struct{}{}, cluster.Commit(ctx, c.store, ops...) })
	if failed, ok := errors.AsType[*metadata.OpError](err); ok && failed.Index == 0 && errors.Is(err, metadata.ErrExists) {
		err = c.checkCreated(ctx, record)
	}
	if err != nil {
		return nil, fmt.Errorf("create ledger: %w", err)
	}

	// Decode the record again, so that the writer does not share the caller's Custom map.
	if err := cluster.Decode(ops[0].Data, record); err != nil {
		return nil, err
	}
	return newWriter(c, record, unfit, cmp.Or(options.CloseGrace, 2*time.Second)), nil
}

// checkCreated is called when Create finds that its ledger's record already exists. It returns nil if the
// record is from Create's own earlier attempt, whose reply was lost. It returns ErrIDReused if the record is
// another client's: after the metadata has gone back in time, two clients can have reserved the same block of
// ids.
func (c *Client) checkCreated(ctx context.Context, wanted *recordsv1.Ledger) error {
	found, _, err := c.readRecord(ctx, wanted.Id)
	if err == nil && (found.Identity != wanted.Identity || found.CreatedUnixMs != wanted.CreatedUnixMs) {
		return fmt.Errorf("id %d: %w", wanted.Id, ErrIDReused)
	}
	return err
}

func validateCustom(custom map[string][]byte) error {
	size := 0
	for key, value := range custom {
		if !utf8.ValidString(key) {
			return fmt.Errorf("%w: custom metadata key %q is not UTF-8", ErrInvalid, key)
		}
		size += len(key) + len(value)
	}
	if size > MaxCustomBytes {
		return fmt.Errorf("%w: %d bytes of custom metadata, and the limit is %d", ErrTooLarge, size, MaxCustomBytes)
	}
	return nil
}
