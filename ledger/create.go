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
	// Pool is where its bookies are chosen from. The default is "default".
	Pool string
	// Custom is stored with the ledger for its users, up to MaxCustomBytes.
	Custom map[string][]byte
	// Alongside, if set, gives nodes to create in the ledger's own transaction,
	// so that neither exists without the other.
	Alongside func(id uint64) map[string][]byte
}

// Create makes an empty ledger and returns its writer.
func (c *Client) Create(ctx context.Context, options CreateOptions) (*Writer, error) {
	if err := validateCustom(options.Custom); err != nil {
		return nil, err
	}
	quorum, pool := cmp.Or(options.Quorum, c.options.Quorum), cmp.Or(options.Pool, placement.DefaultPool)
	ensemble, err := c.newEnsemble(ctx, quorum, pool)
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
		FormatVersion: cluster.FormatVersion, Id: id, Quorum: cluster.QuorumRecord(quorum), State: protocol.Open,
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
		// Segments and logs create each of their ledgers under an intent.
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
	// Decoded afresh, so that the writer shares no map with the caller.
	if err := cluster.Decode(ops[0].Data, record); err != nil {
		return nil, err
	}
	return newWriter(c, record), nil
}

// checkCreated succeeds if the record that exists is from an earlier attempt whose reply was lost. It may be another
// client's instead: after the metadata went back in time, that can have reserved the ids that this one still has.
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
