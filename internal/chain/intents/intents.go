// Package intents decides when the ledger of a segment or log may be deleted.
//
// Such a ledger is created together with a creation intent. Linking it and
// giving it up both consume that intent, so only one of them happens. Unlinking
// leaves a deletion intent in the same transaction. Every such ledger is thus
// either in one chain or under one intent, at all times.
package intents

import (
	"context"
	"errors"
	"strings"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// giveUpTimeout bounds what a failed call spends on tidying up.
const giveUpTimeout = time.Second

// ErrCollected means that a ledger cannot be linked: its intent is consumed.
var ErrCollected = errors.New("a new ledger was given up before it was linked; try again")

// CreateLedger makes a ledger under a creation intent.
func CreateLedger(ctx context.Context, client ledgerapi.Client, quorum *recordsv1.Quorum, pool, tag, name string) (ledgerapi.Writer, error) {
	return client.Create(ctx, ledger.CreateOptions{
		Quorum: cluster.QuorumOf(quorum), Pool: pool, Custom: map[string][]byte{tag: []byte(name)},
		Alongside: func(id uint64) map[string][]byte {
			return map[string][]byte{cluster.Intents.Path(id): cluster.Encode(&recordsv1.Intent{
				FormatVersion: cluster.FormatVersion, CreatedUnixMs: time.Now().UnixMilli(),
				Kind: &recordsv1.Intent_UnlinkedLedgerId{UnlinkedLedgerId: id},
			})}
		},
	})
}

// Link consumes a creation intent. Commit it with the head that names the ledger.
func Link(ledgerID uint64) metadata.Op { return metadata.Delete(cluster.Intents.Path(ledgerID), 0) }

// IsLink recognises what Link returns.
func IsLink(op metadata.Op) bool {
	return op.Kind == metadata.OpDelete && strings.HasPrefix(op.Path, string(cluster.Intents)+"/")
}

// condemn turns a creation intent into a deletion intent, at version 1.
func condemn(ctx context.Context, store metadata.Store, ref ledgerref.Ref) (*recordsv1.Deletion, error) {
	deletion := &recordsv1.Deletion{Links: []*chain.Link{chain.Extent(ref, 0, 0)}}
	_, err := store.Commit(ctx, metadata.Set(cluster.Intents.Path(ref.ID), chain.DeletionIntent(deletion), 0))
	return deletion, err
}

// GiveUp ends a writer whose ledger seems not to be linked. If the link landed
// after all, the ledger is only closed. What fails here is left to the Collector.
func GiveUp(ctx context.Context, store metadata.Store, writer ledgerapi.Writer) {
	ctx, cancel := context.WithTimeout(ctx, giveUpTimeout)
	defer cancel()
	_ = writer.Close(ctx)
	_, _ = condemn(ctx, store, writer.Ref())
}
