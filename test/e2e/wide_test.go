package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

// wide is three servers with one client of each tier, which both use the first server.
type wide struct {
	*testing.B
	ctx      context.Context
	cluster  *harness.Cluster
	gateway  *harness.Bookie
	segments *tier2.Client
	logs     *tier1.Client
}

// BenchmarkWide puts many streams, or slow ones, on one gateway. Each case also reports that server's peak memory.
func BenchmarkWide(b *testing.B) {
	for _, c := range []struct {
		name string
		load func(wide)
	}{
		{"stuck-followers", wide.stuckFollowers},
		{"unread-replies", wide.unreadReplies},
		{"unread-small-records", func(w wide) { w.unreadRecords(1 << 10) }},
		{"unread-large-records", func(w wide) { w.unreadRecords(4 << 20) }},
		{"unfinished-requests", wide.unfinishedRequests},
		{"followers", wide.followers},
		{"1000-segments", func(w wide) { w.activeSegments(1000) }},
		{"10000-segments", func(w wide) { w.activeSegments(10_000) }},
		{"logs", wide.manyLogs},
	} {
		b.Run(c.name, func(b *testing.B) {
			ctx, cancel := context.WithTimeout(b.Context(), 20*time.Minute)
			defer cancel()
			cluster := harness.StartCluster(b, 3)
			w := wide{B: b, ctx: ctx, cluster: cluster, gateway: cluster.Bookies[0]}
			var err error
			w.segments, err = tier2.Dial(ctx, []string{w.gateway.Address}, tier2.Options{})
			require.NoError(b, err)
			defer w.segments.Close()
			w.logs, err = tier1.Dial(ctx, []string{w.gateway.Address}, tier1.Options{})
			require.NoError(b, err)
			defer w.logs.Close()

			c.load(w)
			b.ReportMetric(float64(w.gateway.PeakResident())/(1<<20), "peak-MiB")
		})
	}
}

func (w wide) segment(name string, size int) tier2.Handle {
	handle, err := w.segments.Create(w.ctx, name, tier2.CreateOptions{})
	require.NoError(w, err)
	_, err = w.segments.Append(w.ctx, handle, harness.RandomBytes(1, size))
	require.NoError(w, err)
	return handle
}

// timeSmallReads reports the slowest of the 5-byte reads that it makes, one after another, for five seconds.
func (w wide) timeSmallReads(handle tier2.Handle) {
	var slowest time.Duration
	for end := time.Now().Add(5 * time.Second); time.Now().Before(end); {
		began := time.Now()
		n, err := w.segments.Read(w.ctx, handle, 0, make([]byte, 5))
		require.NoError(w, err)
		require.Equal(w, 5, n)
		slowest = max(slowest, time.Since(began))
	}
	w.ReportMetric(slowest.Seconds(), "s-slowest-read")
}

// stuckFollowers has 100 followers stop at their first piece. The small reads share their connection.
func (w wide) stuckFollowers() {
	big, small := w.segment("big", 64<<20), w.segment("small", 5)
	var started sync.WaitGroup
	for range 100 {
		started.Add(1)
		go func() {
			for _, err := range w.segments.Follow(w.ctx, big, 0) {
				assert.NoError(w, err)
				started.Done()
				<-w.ctx.Done()
				return
			}
		}()
	}
	started.Wait()
	w.timeSmallReads(small)
}

// connect returns another connection to the gateway, on which a stream buffers only 64 KiB.
func (w wide) connect() *grpc.ClientConn {
	conn, err := grpc.NewClient(w.gateway.Address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	require.NoError(w, err)
	w.Cleanup(func() { _ = conn.Close() })
	return conn
}

// unreadRecords has another client start 1,500 reads of a log of 8 MiB, and take no reply.
func (w wide) unreadRecords(recordBytes int) {
	log, err := w.logs.Open(w.ctx, "big", tier1.OpenOptions{})
	require.NoError(w, err)
	for range 8 << 20 / recordBytes {
		_, err := log.Append(w.ctx, harness.RandomBytes(1, recordBytes))
		require.NoError(w, err)
	}
	small, conn := w.segment("small", 5), w.connect()
	for range 1500 {
		_, err := logv1.NewLogServiceClient(conn).Read(w.ctx, &logv1.ReadRequest{Name: "big"})
		require.NoError(w, err)
	}
	w.timeSmallReads(small)
}

// unreadReplies has another client start 1,500 reads of 1 MiB, and take no reply.
func (w wide) unreadReplies() {
	big, small := w.segment("big", 8<<20), w.segment("small", 5)
	conn := w.connect()
	request := &storagev1.ReadRequest{Handle: &storagev1.Handle{Name: big.Name, Incarnation: big.Incarnation}, Length: new(int64(1 << 20))}
	for range 1500 {
		_, err := storagev1.NewStorageServiceClient(conn).Read(w.ctx, request)
		require.NoError(w, err)
	}
	w.timeSmallReads(small)
}

// unfinishedRequests has other clients begin 1,500 requests of 2 MiB, and send only half of each. A server that
// closes such a connection gets another.
func (w wide) unfinishedRequests() {
	small := w.segment("small", 5)
	protocols := &http.Protocols{}
	protocols.SetUnencryptedHTTP2(true)
	client := &http.Client{Transport: &http.Transport{Protocols: protocols}}
	half := append(binary.BigEndian.AppendUint32([]byte{0}, 2<<20), make([]byte, 1<<20)...)
	for range 1500 {
		body, sender := io.Pipe()
		w.Cleanup(func() { _ = sender.Close() })
		request, err := http.NewRequestWithContext(w.ctx, http.MethodPost, "http://"+w.gateway.Address+storagev1.StorageService_Info_FullMethodName, body)
		require.NoError(w, err)
		request.Header.Set("Content-Type", "application/grpc")
		go func() {
			if response, err := client.Do(request); err == nil {
				_ = response.Body.Close()
			}
		}()
		_, _ = sender.Write(half) // fails if the connection is closed meanwhile
	}
	w.timeSmallReads(small)
}

// activeSegments appends 1 KiB to each segment every ten seconds, and reads it back with what may follow it. It reports
// what the three servers and ZooKeeper spend on each segment in half a minute, and the servers' peak memory.
func (w wide) activeSegments(count int) {
	total := func(figure func(*harness.Process) int64) (sum int64) {
		for _, server := range w.cluster.Bookies {
			sum += figure(server.Process)
		}
		return sum
	}
	cpuTime := func(p *harness.Process) int64 { return int64(p.CPUTime()) }
	idleMemory := total((*harness.Process).PeakResident)
	handles, data := openSegments(w.B, w.segments, count), harness.RandomBytes(1, 1<<10)
	step := func(handle tier2.Handle) error {
		offset, err := w.segments.Append(w.ctx, handle, data)
		if err != nil {
			return err
		}
		got := make([]byte, 2*len(data))
		n, err := w.segments.Read(w.ctx, handle, offset, got)
		if err == nil && !bytes.Equal(data, got[:n]) {
			err = fmt.Errorf("%s has other bytes at %d", handle.Name, offset)
		}
		return err
	}
	const interval = 10 * time.Second
	trickle(w.B, handles, interval, interval, step)

	cpu, requests := total(cpuTime), w.cluster.ZooKeeper.Requests(w)
	trickle(w.B, handles, interval, 3*interval, step)
	each := func(sum int64) float64 { return float64(sum) / float64(count) }
	w.ReportMetric(each(total(cpuTime)-cpu)/1e6, "CPU-ms/segment")
	w.ReportMetric(each(w.cluster.ZooKeeper.Requests(w)-requests), "ZooKeeper-calls/segment")
	memory := total((*harness.Process).PeakResident)
	w.ReportMetric(each(memory)/(1<<10), "KiB/segment")
	w.ReportMetric(each(memory-idleMemory)/(1<<10), "KiB-above-idle/segment")
}

// followers reports how long the slowest of ten appends takes to reach all of 10,000 followers.
func (w wide) followers() {
	const count = 10_000
	handle := w.segment("followed", 1)
	outcomes := make(chan error, count)
	for range count {
		go func() {
			for _, err := range w.segments.Follow(w.ctx, handle, 0) {
				outcomes <- err
			}
		}()
	}
	awaitAll := func() {
		for range count {
			require.NoError(w, <-outcomes)
		}
	}
	awaitAll()

	var slowest time.Duration
	for range 10 {
		began := time.Now()
		_, err := w.segments.Append(w.ctx, handle, harness.RandomBytes(2, 1<<10))
		require.NoError(w, err)
		awaitAll()
		slowest = max(slowest, time.Since(began))
	}
	w.ReportMetric(slowest.Seconds(), "s-to-reach-all")
}

// manyLogs opens 20,000 logs and appends a record to each. With all of them open, it then times a second append
// to each, and reads each back.
func (w wide) manyLogs() {
	logs := make([]*tier1.Log, 20_000)
	each := func(do func(i int, name string) error) float64 {
		began := time.Now()
		var group errgroup.Group
		group.SetLimit(128)
		for i := range logs {
			group.Go(func() error { return do(i, fmt.Sprint("log", i)) })
		}
		require.NoError(w, group.Wait())
		return time.Since(began).Seconds()
	}
	appendName := func(i int, name string) error {
		_, err := logs[i].Append(w.ctx, []byte(name))
		return err
	}

	w.ReportMetric(each(func(i int, name string) (err error) {
		logs[i], err = w.logs.Open(w.ctx, name, tier1.OpenOptions{})
		if err != nil {
			return err
		}
		return appendName(i, name)
	}), "s-to-open")
	w.ReportMetric(each(appendName), "s-to-append")
	w.ReportMetric(each(func(_ int, name string) error {
		var got string
		for record, err := range w.logs.Read(w.ctx, name, 0) {
			if err != nil {
				return err
			}
			got += string(record.Data)
		}
		if got != name+name {
			return fmt.Errorf("%s holds %q", name, got)
		}
		return nil
	}), "s-to-read")
}
