// Package storageledger chains ledgers into segments: named, append-only files
// with one owner at a time. A Store is one gateway's view of them; any number
// of Stores serve the same segments. Package tier2 puts it behind gRPC.
package storageledger

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/nameindex"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	indexRoot     = "/segment-names"
	cachedReaders = 1024
)

// TailState is how much of a segment's open ledger is acknowledged.
type TailState struct {
	Length    int64
	LastEntry int64
}

// Config connects a Store. Metadata and Ledgers are required.
type Config struct {
	Metadata metadata.Store
	Ledgers  *ledger.Client
	// Address is how other gateways reach this one.
	Address string
	// AskHolder calls HeldTail on the gateway at address. If it is nil or fails,
	// this Store takes the tail over, which is safe but costs a recovery.
	AskHolder func(ctx context.Context, address string, segment, ledger uint64) (TailState, error)
}

// Store is safe for concurrent use.
type Store struct {
	config  Config
	ids     *cluster.IDs
	index   nameindex.Index
	pages   *chain.Pages
	readers *lru.Cache[uint64, *ledger.Reader]
	// creating keeps this Store's creates from conflicting over index pages.
	creating chan struct{}

	// ctx bounds the work of holders, which no one caller owns.
	ctx     context.Context
	stop    context.CancelFunc
	working sync.WaitGroup

	// mu also guards the shared fields of every holder and tail.
	mu      sync.Mutex
	holders map[uint64]*holder
	closed  bool
}

// New returns a Store. It does no I/O.
func New(config Config) *Store {
	ids := cluster.NewIDs(config.Metadata)
	readers, _ := lru.New[uint64, *ledger.Reader](cachedReaders) // fails only for a size below 1
	s := &Store{
		config: config, ids: ids, index: nameindex.Index{Store: config.Metadata, IDs: ids, Root: indexRoot},
		pages: chain.NewPages(config.Metadata, ids), readers: readers,
		creating: make(chan struct{}, 1), holders: map[uint64]*holder{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Close refuses further writes and closes the tails that this Store holds. What
// is not done when ctx ends is left for the next gateway to recover.
func (s *Store) Close(ctx context.Context) {
	defer s.stop()
	defer context.AfterFunc(ctx, s.stop)()
	s.mu.Lock()
	s.closed = true
	for _, h := range s.holders {
		h.wake()
	}
	s.mu.Unlock()
	s.working.Wait()
}

// Create makes an empty segment and returns a write handle. It makes none that
// the cluster could not write to now.
func (s *Store) Create(ctx context.Context, name string, options CreateOptions) (Handle, error) {
	handle, err := s.create(ctx, name, options)
	return handle, report(ctx, name, err)
}

func (s *Store) create(ctx context.Context, name string, options CreateOptions) (Handle, error) {
	quorum := cmp.Or(options.Quorum, s.config.Ledgers.DefaultQuorum())
	epoch, err := fencing.Epoch{}.Claim(options.Epoch)
	if err := cmp.Or(ValidateName(name), validateToken(name, "token", options.Token), quorum.Validate(), err); err != nil {
		return Handle{}, err
	}
	if options.RolloverBytes < 0 || options.RolloverAge < 0 {
		return Handle{}, errorf(ErrInvalidArgument, name, "a rollover size or age cannot be negative")
	}
	id, err := s.lookup(ctx, name)
	if err != nil {
		return Handle{}, err
	}
	created := false
	if id == 0 {
		id, created, err = s.insert(ctx, &recordsv1.SegmentHead{
			FormatVersion: cluster.FormatVersion, Name: name, Epoch: epochRecord(epoch), CreateToken: options.Token,
			CreatedUnixMs: time.Now().UnixMilli(),
			Policy: &recordsv1.SegmentPolicy{
				Quorum: cluster.QuorumRecord(quorum), RolloverBytes: options.RolloverBytes,
				RolloverAgeMs: (options.RolloverAge + time.Millisecond - 1).Milliseconds(),
			},
		})
		if err != nil {
			return Handle{}, err
		}
	}
	if !created {
		existing, err := s.readHead(ctx, name, id)
		if err != nil {
			return Handle{}, err
		}
		if !sameToken(options.Token, existing.CreateToken) {
			return Handle{}, errorf(ErrExists, name, "append to it, or choose another name")
		}
	}
	return Handle{Name: name, Incarnation: id, Epoch: epoch, Mode: ModeWrite}, nil
}

// insert returns the id that the head's name has afterwards, and whether that is this head.
func (s *Store) insert(ctx context.Context, record *recordsv1.SegmentHead) (uint64, bool, error) {
	if err := s.config.Ledgers.CheckPlacement(ctx, cluster.QuorumOf(record.Policy.Quorum)); err != nil {
		return 0, false, err
	}
	id, err := s.ids.Next(ctx)
	if err != nil {
		return 0, false, err
	}
	select {
	case s.creating <- struct{}{}:
		defer func() { <-s.creating }()
	case <-ctx.Done():
		return 0, false, ctx.Err()
	}
	named, err := s.index.Insert(ctx, record.Name, id, metadata.Create(cluster.Segments.Path(id), cluster.Encode(record)))
	return named, named == id, err
}

func sameToken(given, stored []byte) bool { return len(given) > 0 && bytes.Equal(given, stored) }

// lookup returns 0 only if no segment had the name when it was called.
func (s *Store) lookup(ctx context.Context, name string) (uint64, error) {
	if err := cmp.Or(ValidateName(name), s.config.Metadata.Sync(ctx)); err != nil {
		return 0, err
	}
	return s.index.Lookup(ctx, name)
}

func (s *Store) resolve(ctx context.Context, name string) (uint64, error) {
	id, err := s.lookup(ctx, name)
	if err == nil && id == 0 {
		err = &Error{Kind: ErrNotFound, Segment: name}
	}
	return id, err
}

// Info sees every acknowledged byte and never changes the owner. An incarnation
// of 0 stands for whichever segment has the name now.
func (s *Store) Info(ctx context.Context, name string, incarnation uint64) (Info, error) {
	info, err := s.info(ctx, name, incarnation)
	return info, report(ctx, name, err)
}

func (s *Store) info(ctx context.Context, name string, id uint64) (Info, error) {
	var err error
	if id == 0 {
		if id, err = s.resolve(ctx, name); err != nil {
			return Info{}, err
		}
	}
	h, err := s.readHead(ctx, name, id)
	if err != nil {
		return Info{}, err
	}
	h, tail, err := s.measureTail(ctx, h)
	if err != nil {
		return Info{}, err
	}
	return Info{
		Name: name, Incarnation: id, Length: h.chainEnd() + tail.Length, StartOffset: h.StartOffset, Epoch: h.epoch(),
		Sealed: h.Sealed, Quorum: cluster.QuorumOf(h.Policy.GetQuorum()), Extents: chain.Extents(h.Chain) + min(1, tail.Length),
		Created: time.UnixMilli(h.CreatedUnixMs),
	}, nil
}
