// Package bookie is one storage node: it keeps entries and fences on a local disk, serves them over gRPC, and
// registers itself in the metadata store. A server (package internal/node) opens one Bookie, and ledger
// clients call it. The store is package internal/engine, and docs/engine.md follows an add through both
// packages.
//
// Read Open in bookie.go first. Of the other files:
//
//   - join.go and claim.go choose the cluster, the bookie id and the incarnation at a start.
//   - registration.go keeps the bookie listed as running, and record.go keeps its record current.
//   - service.go, add.go and inspect.go are the gRPC service, and activity.go counts its work.
//   - disk.go and ballast.go handle a full disk, collect.go frees deleted ledgers, and damage.go reports
//     unreadable entries.
//   - journal.go and journal_service.go hold this bookie's copy of the metadata journal, and halted.go
//     serves that copy to a restore.
package bookie

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

// DefaultDiskReserve is the default of Config.DiskReserve. It leaves room to rewrite a table, and for Pebble's flushes
// and compactions.
const DefaultDiskReserve = 512 << 20

// Errors with which Open refuses to start a bookie.
var (
	ErrDirectoryInUse = pebbledir.ErrInUse
	ErrWrongCluster   = errors.New("directory belongs to another cluster")
	// ErrUnusableID means that the bookie's id is malformed, differs from the directory's, or is in use by
	// another process.
	ErrUnusableID = errors.New("unusable bookie id")
	// ErrNeeded means that the cluster still needs data on a disk that this start would replace or abandon.
	// Open may succeed once more bookies are running.
	ErrNeeded = errors.New("the running bookies cannot do without it")
	// ErrHalted means that the metadata is lost or out of date. Call OpenHalted, so that a restore can read
	// the directory.
	ErrHalted = journal.ErrHalted
)

// Config describes a bookie. Dir, Address and Metadata are required.
type Config struct {
	Dir string
	// Address is where clients reach the gRPC server that is passed to Register.
	Address  string
	Metadata metadata.Store
	// ID names the bookie in ledgers. It is fixed when Dir is first used, and
	// defaults to Address, with a suffix if another bookie has that id.
	ID string
	// CheckLoss, if set, is called before an empty directory replaces an existing bookie's disk, and before a
	// directory gives up an id that another server has taken.
	CheckLoss LossCheck
	// NewDisk is the operator's consent that an empty directory replaces the bookie's disk without CheckLoss.
	NewDisk bool
	// Rejoining is set when a bookie is opened again after Replaced. Open then evicts no running bookie's
	// registration, not even one at Address. Otherwise two servers that were given the same address would
	// replace each other for ever.
	Rejoining bool
	// Pool is the pool that the bookie belongs to. Each ledger chooses its bookies from one pool. The default
	// is "default".
	Pool string
	// Rack names the bookie's failure domain. Write sets are spread over racks.
	Rack string
	// DiskReserve is the free space below which the bookie is read-only.
	// Zero means DefaultDiskReserve.
	DiskReserve uint64
	// Tier1Reserve is further free space, on top of DiskReserve, in which the bookie takes the adds of logs
	// (tier 1) and of recovery, but no others. Zero means the same amount as DiskReserve.
	Tier1Reserve uint64
	// MaxOpenFiles bounds the tables that the store keeps open. Zero means 1,000.
	MaxOpenFiles int
	// MaxFormat, if set, keeps the cluster from moving to a later format version, so that older programs can still run.
	MaxFormat uint32
	// Standalone says that Metadata is a standalone server's embedded store.
	Standalone bool
	// Credentials are for calls to other bookies in a cluster that uses TLS.
	Credentials auth.Credentials
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// FS defaults to the operating system's.
	FS vfs.FS
}

// Bookie is a running storage node.
type Bookie struct {
	config Config
	log    *slog.Logger
	engine *engine.Engine
	// dirIdentity is the cluster, id and incarnation under which the bookie has joined.
	dirIdentity *recordsv1.DirectoryIdentity
	replica     *journalReplica
	// journal is the metadata store wrapped so that each change goes into the journal. Once the bookie has
	// joined, config.Metadata is this store too.
	journal *journal.Store
	// unjournalled is the metadata store as the caller gave it. The bookie joins through it, and stores its
	// status through it. The status must stay out of the metadata's journal: it counts this bookie's
	// commits, and storing it in the journal would be another commit, so that each update would cause the next.
	unjournalled metadata.Store
	peers        *rpc.Pool
	// service is shared by all gRPC servers passed to Register, so that its limits hold for the whole bookie.
	service *service

	disk     diskWatch
	activity activity
	written  writtenLedgers
	// operatorReadOnly is set while an operator has made the bookie read-only or is decommissioning it.
	operatorReadOnly atomic.Bool
	// damaged carries the reads that met damaged data to reportDamage.
	damaged chan damage
	// published is the status that the bookie last stored in its record.
	published recordStatus
	// replaced is the channel that Replaced returns. noteReplaced closes it, and may be called repeatedly.
	replaced     chan struct{}
	noteReplaced func()

	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open opens the directory and joins the cluster. An empty directory on an
// empty metadata store initialises a new cluster.
func Open(ctx context.Context, config Config) (*Bookie, error) {
	if config.Dir == "" || config.Address == "" || config.Metadata == nil {
		return nil, errors.New("a bookie needs a directory, an address and a metadata store")
	}
	if err := cmp.Or(placement.ValidatePool(config.Pool), cluster.ValidateRack(config.Rack)); err != nil {
		return nil, err
	}
	config.MaxFormat = min(cmp.Or(config.MaxFormat, cluster.LatestFormat), cluster.LatestFormat)
	config.Pool = cmp.Or(config.Pool, placement.DefaultPool)
	config.DiskReserve = cmp.Or(config.DiskReserve, DefaultDiskReserve)
	config.Tier1Reserve = cmp.Or(config.Tier1Reserve, config.DiskReserve)
	if config.FS == nil {
		config.FS = vfs.Default
	}

	b := &Bookie{
		config:       config,
		unjournalled: config.Metadata,
		log:          cmp.Or(config.Logger, slog.Default()),
		damaged:      make(chan damage, damageReports),
		replaced:     make(chan struct{}),
	}
	b.disk.changed = make(chan struct{}, 1)
	b.disk.ballast = newBallast(config)
	b.noteReplaced = sync.OnceFunc(func() { close(b.replaced) })
	b.activity.addSeconds = newAddSeconds()

	var err error
	b.engine, err = engine.Open(config.Dir, vfs.OnDiskFull(config.FS, b.disk.ballast.drop), config.MaxOpenFiles, b.log)
	if err != nil {
		return nil, err
	}
	b.engine.OnDamage(func(ledger uint64, entry int64) {
		if state, err := b.engine.StateOf(ledger); err == nil {
			b.noteDamage(damage{ledger, state.Identity, entry})
		}
	})
	b.replica = openJournalReplica(b.engine)
	b.disk.storedAtStart = b.engine.StoredBytes()
	b.checkDisk()

	var registered *coord.Hold
	err = b.join(ctx)
	if err == nil {
		registered, err = b.register(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, b.engine.Close())
	}

	b.service = newService(b)
	b.peers = rpc.NewPool(b.ClusterID(), config.Credentials)
	b.journal = journal.NewStore(journal.Config{
		Metadata: b.unjournalled, ClusterID: b.ClusterID(), Era: b.dirIdentity.Era, Own: b.describeJournal,
		Bookies: localBookies{&journal.Remote{Pool: b.peers, Lookup: journal.AddressesIn(b.unjournalled)}, b},
	})
	b.config.Metadata = b.journal

	ctx, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	b.background.Go(func() { b.stayRegistered(ctx, registered) })
	b.background.Go(func() { every(ctx, time.Second, b.checkDisk) })
	b.background.Go(func() { every(ctx, time.Second, b.syncCommitMark) })
	b.background.Go(func() { b.keepRecord(ctx) })
	b.background.Go(func() { b.reportDamage(ctx) })
	b.background.Go(func() { b.collectGarbage(ctx) })
	b.background.Go(func() { every(ctx, journalDropInterval, func() { b.dropNeedlessJournal(ctx) }) })
	return b, nil
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}

// ClusterID is the id of the cluster that the bookie belongs to.
func (b *Bookie) ClusterID() string { return b.dirIdentity.ClusterId }

// ID is the name by which ledgers know the bookie.
func (b *Bookie) ID() string { return b.dirIdentity.BookieId }

// Metadata returns the metadata store that the rest of this server should use. It checks the store against the
// bookies' journal before it reads, and writes each change to that journal. It is closed with the bookie.
func (b *Bookie) Metadata() metadata.Store { return b.journal }

// Replaced returns a channel that is closed when the bookie's record no longer describes this process: another
// process has written the record, or an operator has retired the incarnation. The caller should then close the
// bookie and open it again with Config.Rejoining, which writes a correct record.
func (b *Bookie) Replaced() <-chan struct{} { return b.replaced }

// Register adds the bookie's services to a gRPC server, which must accept
// messages of 6 MiB.
func (b *Bookie) Register(server grpc.ServiceRegistrar) {
	bookiev1.RegisterBookieServiceServer(server, b.service)
	bookiev1.RegisterJournalServiceServer(server, journalService{
		bookieID: b.ID(), replica: b.replica, describe: b.describeJournal, store: b.storeJournal,
	})
}

// Close unregisters the bookie and releases the directory. Stop the gRPC server first, and wait for its
// handlers.
func (b *Bookie) Close() error {
	b.stop()
	b.background.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	journalErr := b.journal.Close()
	b.peers.Close()
	b.publishStatus(ctx)
	return errors.Join(journalErr, b.engine.Close())
}
