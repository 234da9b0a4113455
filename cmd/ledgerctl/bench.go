package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/node/bench"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/tier2"
)

type benchFlags struct {
	quorum                     quorumFlag
	size, entrySize, writeSize cli.Size
	duration                   time.Duration
	ledgers, clients           int64
	pool                       string
	ledgersOnly                bool
}

type workloadJSON struct {
	Name         string  `json:"name"`
	Operations   int64   `json:"operations"`
	Bytes        int64   `json:"bytes"`
	Seconds      float64 `json:"seconds"`
	OpsPerSecond float64 `json:"ops_per_second"`
	MiBPerSecond float64 `json:"mib_per_second"`
	P50Ms        float64 `json:"p50_ms"`
	P99Ms        float64 `json:"p99_ms"`
	P999Ms       float64 `json:"p999_ms"`
	MaxMs        float64 `json:"max_ms"`
}

type benchJSON struct {
	Quorum    quorumJSON     `json:"quorum"`
	Workloads []workloadJSON `json:"workloads"`
	// DiskShare is the rate of pipelined appends as a fraction of (disk rate / write quorum), which is the
	// most that one disk allows if it takes every copy.
	DiskShare float64 `json:"pipelined_share_of_disk,omitempty"`
	// LoneSyncs is the median latency of an append with no other in flight, divided by that of a 1 KiB sync.
	LoneSyncs float64 `json:"lone_append_in_syncs,omitempty"`
}

func (a *app) bench() *cobra.Command {
	f := benchFlags{size: 512 << 20, entrySize: 1 << 10, writeSize: 4 << 20}
	cmd := command("bench", "Measure ledger and segment speed beside the disk's", a.dialStorage,
		func(ctx context.Context, client *tier2.Client, _ []string) error { return a.runBench(ctx, client, f) })
	cmd.Long = "Measure ledger and segment speed beside the disk's, on random bytes.\n\n" +
		"The disk and ledger workloads run in the first server that answers, and the\n" +
		"segment workloads from here. All delete what they have written."
	flags := cmd.Flags()
	flags.Var(&f.quorum, "quorum", quorumUsage)
	flags.StringVar(&f.pool, "pool", "", "measure this `pool` (default: that of tier-2)")
	flags.Var(&f.size, "size", "end each workload after this much")
	flags.DurationVar(&f.duration, "duration", 10*time.Second, "or after this long")
	flags.Var(&f.entrySize, "entry-size", "size of a ledger entry, and of a lone segment append")
	flags.Var(&f.writeSize, "write-size", "size of a segment write or read")
	flags.Int64Var(&f.ledgers, "ledgers", 1, "ledgers to write at once")
	flags.Int64Var(&f.clients, "clients", 1,
		"run only the segment workloads, each together with this many processes that were started the same way")
	flags.BoolVar(&f.ledgersOnly, "ledgers-only", false, "leave out the segment workloads")
	return cmd
}

func (a *app) runBench(ctx context.Context, client *tier2.Client, f benchFlags) error {
	if min(f.writeSize, f.entrySize) < 1 || max(f.writeSize, f.entrySize) > tier2.MaxWriteBytes || f.size < 1 || f.duration <= 0 {
		return errors.New("--write-size and --entry-size must be from 1 byte to 64MiB, and --size and --duration above 0")
	}
	if f.clients < 1 || f.clients > 1 && f.ledgersOnly {
		return errors.New("--clients must be 1 or more, and 1 with --ledgers-only")
	}

	set, err := a.dialAdmin(ctx)
	if err != nil {
		return err
	}
	defer set.Close()
	progress := newProgress("measuring", -1, nil)
	defer func() { _ = progress.Finish() }()

	var report benchJSON
	var measurements []*adminv1.Measurement
	if f.clients == 1 {
		response, err := benchServer(ctx, set, f)
		if err != nil {
			return err
		}
		report.Quorum = quorumJSON(cluster.QuorumOf(response.Quorum))
		measurements = response.Measurements
	}
	if !f.ledgersOnly {
		segment, quorum, err := benchSegment(ctx, client, set, f)
		if err != nil {
			return err
		}
		report.Quorum = quorumJSON(quorum)
		measurements = append(measurements, segment...)
	}
	_ = progress.Finish()
	return a.showBench(report, measurements)
}

// benchSegment runs the segment workloads from this process, on a segment that it deletes afterwards. It also
// returns the quorum that the segment got.
func benchSegment(
	ctx context.Context, client *tier2.Client, set *failover.Set, f benchFlags,
) (measurements []*adminv1.Measurement, quorum fencing.Quorum, err error) {
	handle, err := client.Create(ctx, "bench/"+uuid.NewString(), tier2.CreateOptions{Quorum: f.quorum.Quorum, Pool: f.pool})
	if err != nil {
		return nil, fencing.Quorum{}, err
	}
	defer func() {
		deleteErr := client.Delete(context.WithoutCancel(ctx), handle)
		err = cmp.Or(err, deleteErr)
	}()
	info, err := client.Info(ctx, handle.Name)
	if err != nil {
		return nil, fencing.Quorum{}, err
	}

	around := func(_ context.Context, workload func() error) error { return workload() }
	if f.clients > 1 {
		around = inStepWithOtherClients(set, f.clients, f.duration)
	}
	measurements, err = bench.NewSegment(client, handle, int(f.writeSize)).
		Run(ctx, bench.Limits{Bytes: int64(f.size), Duration: f.duration}, int(f.entrySize), around)
	return measurements, info.Quorum, err
}

// benchServer has a server run the disk and ledger workloads.
func benchServer(ctx context.Context, set *failover.Set, f benchFlags) (response *adminv1.BenchResponse, err error) {
	// The server sends nothing until its five workloads end. So the call gets its own deadline, and ignores the
	// context from set.Do, which ends after a minute of silence.
	running, cancel := context.WithTimeout(ctx, 5*f.duration.Abs()+2*time.Minute)
	defer cancel()
	err = set.Do(running, func(_ context.Context, conn grpc.ClientConnInterface, _ func()) (err error) {
		response, err = adminv1.NewAdminServiceClient(conn).Bench(running, &adminv1.BenchRequest{
			Quorum: cluster.QuorumRecord(f.quorum.Quorum), EntryBytes: int64(f.entrySize), Ledgers: f.ledgers, Pool: f.pool,
			MaxBytes: int64(f.size), MaxDurationMs: f.duration.Milliseconds(),
		})
		return err
	})
	return response, plainError(err)
}

func (a *app) showBench(report benchJSON, measurements []*adminv1.Measurement) error {
	ms := func(ns int64) float64 { return float64(ns) / 1e6 }
	fixed := func(decimals int, value float64) string { return fmt.Sprintf("%.*f", decimals, value) }
	byName := map[string]workloadJSON{}
	rows := []row{{"WORKLOAD", "MiB/s", "OPS/s", "P50 ms", "P99 ms", "P99.9 ms", "MAX ms"}}
	for _, m := range measurements {
		seconds := time.Duration(max(1, m.ElapsedNs)).Seconds()
		w := workloadJSON{
			Name: m.Workload, Operations: m.Operations, Bytes: m.Bytes, Seconds: seconds,
			OpsPerSecond: float64(m.Operations) / seconds, MiBPerSecond: float64(m.Bytes) / (1 << 20) / seconds,
			P50Ms: ms(m.P50Ns), P99Ms: ms(m.P99Ns), P999Ms: ms(m.P999Ns), MaxMs: ms(m.MaxNs),
		}
		report.Workloads = append(report.Workloads, w)
		byName[w.Name] = w
		rows = append(rows, row{
			w.Name, fixed(1, w.MiBPerSecond), fixed(0, w.OpsPerSecond),
			fixed(3, w.P50Ms), fixed(3, w.P99Ms), fixed(3, w.P999Ms), fixed(3, w.MaxMs),
		})
	}
	if _, measured := byName[bench.DiskWrite]; !measured {
		return a.show(report, rows...)
	}

	report.DiskShare = byName[bench.LedgerPipelined].MiBPerSecond * float64(report.Quorum.Write) / byName[bench.DiskWrite].MiBPerSecond
	report.LoneSyncs = byName[bench.LedgerLone].P50Ms / byName[bench.DiskSync].P50Ms
	rows = append(rows, row{},
		row{fmt.Sprintf("At quorum %v, pipelined appends reach %.0f%% of (disk rate / %d),",
			report.Quorum, 100*report.DiskShare, report.Quorum.Write)},
		row{fmt.Sprintf("and the median lone append takes %.1f times one 1 KiB sync.", report.LoneSyncs)})
	return a.show(report, rows...)
}
