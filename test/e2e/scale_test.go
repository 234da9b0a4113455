package e2e

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

const scaleSamples = 101

// site is a cluster that is filled for one case of BenchmarkScale or BenchmarkSizing, at one size.
type site struct {
	b       *testing.B
	cluster *harness.Cluster
	store   metadata.Store
	ledgers *ledger.Client
	clients []*tier2.Client
	// subjects are the segments that are measured, in turn. Each holds pattern over and over.
	subjects []string
	pattern  []byte
	times    map[string][]time.Duration
}

func newSite(b *testing.B) *site {
	c, s := harness.StartCluster(b, 3), &site{b: b, pattern: harness.RandomBytes(1, 1<<10), times: map[string][]time.Duration{}}
	s.cluster = c
	var err error
	s.store, err = zookeeper.Dial(b.Context(), c.ZooKeeper.URL("daybook"), zookeeper.Options{SessionTimeout: time.Minute})
	require.NoError(b, err)
	b.Cleanup(func() { _ = s.store.Close() })
	s.ledgers, err = ledger.NewClient(b.Context(), s.store, ledger.Options{})
	require.NoError(b, err)
	b.Cleanup(s.ledgers.Close)
	for _, bookie := range c.Bookies {
		s.clients = append(s.clients, dial(b, bookie))
	}
	return s
}

// fill creates a segment, writes the pattern to it the given number of times, and seals it. A segment with no
// writes is left unsealed.
func (s *site) fill(client *tier2.Client, name string, options tier2.CreateOptions, writes int) (tier2.Handle, error) {
	handle, err := client.Create(s.b.Context(), name, options)
	if err != nil || writes == 0 {
		return handle, err
	}
	writer := client.NewWriter(s.b.Context(), handle)
	for i := 0; i < writes && err == nil; i++ {
		_, err = writer.Write(s.pattern)
	}
	return handle, errors.Join(writer.Close(), client.Seal(s.b.Context(), handle))
}

// manySegments creates n segments. About scaleSamples of them get data and become the subjects, and the rest
// stay empty. Each of the three gateways creates its own range of names.
func (s *site) manySegments(n int) {
	var makers errgroup.Group
	makers.SetLimit(12)
	for i := range n {
		name, writes := fmt.Sprintf("stream-%d/segment-%06d", i%3, i), 0
		if i%(n/scaleSamples) == 0 {
			s.subjects, writes = append(s.subjects, name), 4
		}
		makers.Go(func() error {
			_, err := s.fill(s.clients[i%3], name, tier2.CreateOptions{}, writes)
			return err
		})
	}
	require.NoError(s.b, makers.Wait())
}

// manyExtents builds one subject of n extents, by filling 20 segments at once and concatenating them. With a
// rollover size of 1, each write gets a real ledger of its own, and no extent is small enough to merge.
func (s *site) manyExtents(n int) {
	ctx, parts := s.b.Context(), make([]tier2.Handle, 20)
	var makers errgroup.Group
	for i := range parts {
		makers.Go(func() (err error) {
			parts[i], err = s.fill(s.clients[i%3], fmt.Sprint(i), tier2.CreateOptions{RolloverBytes: 1}, n/len(parts))
			return err
		})
	}
	require.NoError(s.b, makers.Wait())
	require.NoError(s.b, s.clients[0].Unseal(ctx, parts[0]))
	for _, part := range parts[1:] {
		require.NoError(s.b, s.clients[0].Concat(ctx, parts[0], part))
	}
	info, err := s.clients[0].Info(ctx, "0")
	require.NoError(s.b, err)
	require.EqualValues(s.b, n, info.Extents)
	s.subjects = []string{"0"}
}

// manyMiB builds one subject of about n MiB, and checks its last KiB. The subject never rolls over, so that in
// the large case the offsets within its one ledger pass 4 GiB too.
func (s *site) manyMiB(n int) {
	s.pattern, s.subjects = harness.RandomBytes(1, 1<<20+1), []string{"0"}
	handle, err := s.fill(s.clients[0], "0", tier2.CreateOptions{RolloverBytes: math.MaxInt64}, n)
	require.NoError(s.b, err)
	s.read(handle, int64(n*len(s.pattern)-1<<10))
}

func (s *site) timed(operation string, do func() error) {
	began := time.Now()
	require.NoError(s.b, do(), operation)
	s.times[operation] = append(s.times[operation], time.Since(began))
}

// read reads up to 1 KiB at offset, and checks it against the pattern. It uses a new storageledger.Store, which
// has no page or ledger record cached. That store is in this process, so there is no gRPC hop to a gateway.
func (s *site) read(handle tier2.Handle, offset int64) {
	ctx, gateway := s.b.Context(), storageledger.New(storageledger.Config{Ledgers: s.ledgers})
	defer gateway.Close(ctx)
	cursor, err := gateway.NewCursor(ctx, handle, offset, 1<<10)
	require.NoError(s.b, err)
	data, err := cursor.Next(ctx)
	require.NoError(s.b, err)
	for i, got := range data {
		if got != s.pattern[(offset+int64(i))%int64(len(s.pattern))] {
			s.b.Fatalf("%s has a wrong byte at %d", handle.Name, offset+int64(i))
		}
	}
}

// sampleReads times a takeover ("open"), an Info and a cold read of one subject.
func (s *site) sampleReads(i int, random *rand.Rand) {
	ctx, client, name := s.b.Context(), s.clients[i%3], s.subjects[i%len(s.subjects)]
	var handle tier2.Handle
	var info tier2.Info
	s.timed("open", func() (err error) { handle, err = client.OpenWrite(ctx, name, tier2.NextEpoch); return err })
	s.timed("info", func() (err error) { info, err = client.Info(ctx, name); return err })
	s.timed("cold read", func() error { s.read(handle, random.Int64N(info.Length)); return nil })
}

// sampleConcats times adding a small segment to a subject, and then adding that subject to another small
// segment. The latter takes the subject's place, since a concat removes its source.
func (s *site) sampleConcats(i int, _ *rand.Rand) {
	ctx, client, name := s.b.Context(), s.clients[i%3], &s.subjects[i%len(s.subjects)]
	subject, err := client.OpenWrite(ctx, *name, tier2.NextEpoch)
	require.NoError(s.b, err)
	source, sourceErr := s.fill(client, *name+"-source", tier2.CreateOptions{}, 1)
	*name += "+"
	target, targetErr := s.fill(client, *name, tier2.CreateOptions{RolloverBytes: 1}, 1)
	require.NoError(s.b, errors.Join(sourceErr, targetErr, client.Unseal(ctx, subject), client.Unseal(ctx, target)))
	s.timed("concat onto", func() error { return client.Concat(ctx, subject, source) })
	require.NoError(s.b, client.Seal(ctx, subject))
	s.timed("concat of", func() error { return client.Concat(ctx, target, subject) })
}

func (s *site) medianMs(operation string) float64 {
	return slices.Sorted(slices.Values(s.times[operation]))[scaleSamples/2].Seconds() * 1000
}

// largestNode returns the size in bytes of the largest znode below dir, or of the largest listing of a znode's
// children if that is more.
func (s *site) largestNode(dir string) (largest int) {
	names, err := s.store.Children(s.b.Context(), dir)
	for _, name := range names {
		node, _ := s.store.Get(s.b.Context(), path.Join(dir, name))
		largest = max(largest, len(names)*(4+len(name)), len(node.Data), s.largestNode(path.Join(dir, name)))
	}
	if !errors.Is(err, metadata.ErrNotFound) {
		require.NoError(s.b, err)
	}
	return largest
}

// BenchmarkScale compares two clusters, of which one holds ten times as much.
// Their samples alternate, so that both meet the same noise.
func BenchmarkScale(b *testing.B) {
	for _, scenario := range []struct {
		unit  string
		size  int
		build func(*site, int)
	}{{"Segments", 100_000, (*site).manySegments}, {"Extents", 100_000, (*site).manyExtents}, {"MiB", 4200, (*site).manyMiB}} {
		b.Run(scenario.unit, func(b *testing.B) {
			small, large, random := newSite(b), newSite(b), rand.New(rand.NewPCG(1, 2))
			scenario.build(large, scenario.size)
			scenario.build(small, scenario.size/10)
			for _, sample := range []func(*site, int, *rand.Rand){(*site).sampleReads, (*site).sampleConcats} {
				for i := range scaleSamples {
					sample(small, i, random)
					sample(large, i, random)
				}
			}
			fmt.Printf("\nmedian ms at %d and %d %s\n", scenario.size/10, scenario.size, scenario.unit)
			for _, operation := range []string{"open", "info", "cold read", "concat onto", "concat of"} {
				before, after := small.medianMs(operation), large.medianMs(operation)
				fmt.Printf("%-12s %6.2f %6.2f  x%.2f\n", operation, before, after, after/before)
				assert.LessOrEqual(b, after, 2*before, operation)
			}
			largest := large.largestNode("/")
			b.ReportMetric(float64(largest)/(1<<10), "largest-znode-KiB")
			assert.LessOrEqual(b, largest, 512<<10)
		})
	}
}
