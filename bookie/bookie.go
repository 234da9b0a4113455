// Package bookie is one storage node: it keeps entries and fences on a local
// disk, serves them over gRPC, and registers itself in the metadata store.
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

// DefaultDiskReserve leaves room for two memtable flushes, a new log and a compaction.
const DefaultDiskReserve = 512 << 20

// Reasons for Open to refuse.
var (
	ErrDirectoryInUse = pebbledir.ErrInUse
	ErrWrongCluster   = errors.New("directory belongs to another cluster")
	ErrIdentity       = errors.New("unusable bookie id")
	// ErrNeeded means that joining as it is could put data out of reach. Opening may succeed once other bookies run.
	ErrNeeded = errors.New("the running bookies cannot do without it")
	// ErrHalted means that the metadata is lost or out of date. OpenHalted then lets a restore read the directory.
	ErrHalted = journal.ErrHalted
)

// Config describes a bookie. Dir, Address and Metadata are required.
type Config struct {
	Dir string
	// Address is where clients reach the server that the bookie is registered on.
	Address  string
	Metadata metadata.Store
	// ID names the bookie in ledgers. It is fixed when Dir is first used, and
	// defaults to Address, with a suffix if another bookie has that id.
	ID string
	// CheckLoss, if set, is asked before an empty directory takes the place of a disk, unless NewDisk is set.
	// It is also asked before a directory gives up an id that another has taken.
	CheckLoss LossCheck
	NewDisk   bool
	// Rejoining is for an Open after Replaced. It displaces no registration, even at Address: two
	// servers that were given one address would otherwise replace each other for ever.
	Rejoining bool
	// Pool is the group of bookies from which ledgers choose this one. The default is "default".
	Pool string
	// Rack names what the bookie may fail together with. Write sets are spread over racks.
	Rack string
	// DiskReserve is the free space below which the bookie is read-only.
	// Zero means DefaultDiskReserve.
	DiskReserve uint64
	// Tier1Reserve is the space above that which only tier-1 may use. Zero means as much as DiskReserve.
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
	config   Config
	log      *slog.Logger
	engine   *engine.Engine
	identity *recordsv1.DirectoryIdentity
	replica  *journalReplica
	// journal is also config.Metadata once the bookie has joined. unjournalled is the store as it was given,
	// for the bookie's vitals: they change with every write, and so would keep the journal from ever resting.
	journal      *journal.Store
	unjournalled metadata.Store
	peers        *rpc.Pool
	// service is one for all servers, so that its bounds are the bookie's.
	service *service

	disk         diskWatch
	activity     activity
	madeReadOnly atomic.Bool
	damaged      chan damage
	// published is what this bookie last stored in its record.
	published vitals
	// replaced is closed, through noteReplaced, once its record is no longer its own.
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
	b := &Bookie{config: config, unjournalled: config.Metadata, log: cmp.Or(config.Logger, slog.Default()), damaged: make(chan damage, damageReports)}
	b.disk.changed, b.disk.ballast = make(chan struct{}, 1), newBallast(config)
	b.replaced = make(chan struct{})
	b.noteReplaced = sync.OnceFunc(func() { close(b.replaced) })
	b.activity.addSeconds = newAddSeconds()
	var err error
	if b.engine, err = engine.Open(config.Dir, vfs.OnDiskFull(config.FS, b.disk.ballast.drop), config.MaxOpenFiles, b.log); err != nil {
		return nil, err
	}
	b.replica = openJournalReplica(b.engine)
	var registered *coord.Hold
	b.checkDisk()
	if err = b.join(ctx); err == nil {
		registered, err = b.register(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, b.engine.Close())
	}
	b.service = newService(b)
	b.peers = rpc.NewPool(b.ClusterID(), config.Credentials)
	b.journal = journal.NewStore(journal.Config{
		Metadata: b.unjournalled, ClusterID: b.ClusterID(), Era: b.identity.Era, Own: b.describeJournal,
		Bookies: withOwn{&journal.Remote{Pool: b.peers, Lookup: journal.AddressesIn(b.unjournalled)}, b},
	})
	b.config.Metadata = b.journal
	ctx, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	b.background.Go(func() { b.stayRegistered(ctx, registered) })
	b.background.Go(func() { every(ctx, time.Second, b.checkDisk) })
	b.background.Go(func() { every(ctx, time.Second, b.syncMark) })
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

// ClusterID is the identity of the cluster that the bookie belongs to.
func (b *Bookie) ClusterID() string { return b.identity.ClusterId }

// ID is the name by which ledgers know the bookie.
func (b *Bookie) ID() string { return b.identity.BookieId }

// Metadata is the cluster's metadata for the rest of this server. What is read from it has been compared with
// the bookies' journal, and what is committed to it is in that journal. It ends with the bookie.
func (b *Bookie) Metadata() metadata.Store { return b.journal }

// Replaced is closed when another process has written the bookie's record, or an operator has retired
// its incarnation. Close the bookie and open it again with Rejoining, which makes the record true.
func (b *Bookie) Replaced() <-chan struct{} { return b.replaced }

// Register adds the bookie's services to a gRPC server, which must accept
// messages of 6 MiB.
func (b *Bookie) Register(server grpc.ServiceRegistrar) {
	bookiev1.RegisterBookieServiceServer(server, b.service)
	bookiev1.RegisterJournalServiceServer(server, journalService{bookieID: b.ID(), replica: b.replica, describe: b.describeJournal, store: b.storeJournal})
}

// Close leaves the cluster and releases the directory. Stop the gRPC server
// first, and wait for its handlers.
func (b *Bookie) Close() error {
	b.stop()
	b.background.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	journalErr := b.journal.Close()
	b.peers.Close()
	b.publishVitals(ctx)
	return errors.Join(journalErr, b.engine.Close())
}
