//go:build linux

package bench

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/test/harness"
)

var (
	only  = flag.String("only", "", "do only the work whose name matches this")
	scale = flag.Float64("scale", 1, "multiply the length of each piece of work by this")
)

// The names of work, which are also those of its figures.
const (
	oneLedger       = "1 KiB, 1 ledger"
	manyLedgers     = "1 KiB, 100 ledgers"
	mostLedgers     = "1 KiB, 10,000 ledgers"
	tiny            = "100 B"
	lone            = "lone"
	coldRead        = "cold read"
	warmRead        = "warm read"
	sharedRead      = "read of one in 100"
	randomRead      = "random read"
	recovery        = "recovery"
	memory          = "memory"
	gatewayMemory   = "memory as a gateway"
	startup         = "start"
	segment         = "segment"
	filesPerGiB     = "files for a GiB"
	logAlone        = "log alone"
	logBeside       = "log beside bulk"
	logBesideOurs   = "log beside Daybook's bulk"
	writeBeside     = "write beside log"
	readBeside      = "read beside log"
	writeWithoutLog = "write without log"
	readWithoutLog  = "read without log"
	growth          = "growth"
)

const (
	kib         = 1 << 10
	longestRun  = 60
	largestRun  = 2 << 30
	pacedRun    = 8
	abandoned   = 1000
	readsAtOnce = 4
)

func wanted(work string) bool { return regexp.MustCompile(*only).MatchString(work) }

func limited(o order.Order, seconds float64, bytes int64) order.Order {
	o.Seconds, o.MaxBytes = seconds**scale, int64(float64(bytes)**scale)
	return o
}

func (c *cluster) appends(ledgers, size int) order.Order {
	return limited(order.Order{Kind: order.Append, Ledgers: ledgers, Size: size, InFlight: c.window}, longestRun, largestRun)
}

func (c *cluster) paced(kind string, rate float64) order.Order {
	return limited(order.Order{Kind: kind, Ledgers: 1, Size: kib, InFlight: c.window, Rate: rate}, pacedRun, largestRun)
}

func (c *cluster) pause(d time.Duration) { require.NoError(c, background.Pause(c.Context(), d)) }

// doWhenSynced carries out an order once the disk has written what earlier orders left in the page cache.
func (c *cluster) doWhenSynced(o order.Order) result {
	unix.Sync()
	c.pause(time.Second)
	return c.do(o)
}

// warmUp runs load that is not measured, so that each process has touched its memory and filled its
// write-ahead log once. Four JVMs on two cores also take most of a minute to compile what they run.
func (c *cluster) warmUp() {
	switch c.system {
	case bookKeeper:
		c.do(limited(c.appends(100, kib), 40, largestRun))
	case daybook, release:
		c.do(limited(c.appends(100, kib), 5, largestRun/8))
		// Only small groups pass through the write-ahead log.
		few := limited(c.appends(1, kib), 5, largestRun/16)
		few.InFlight = 64
		c.do(few)
	}
	c.do(limited(c.appends(10, kib), 10, largestRun/4))
}

func (c *cluster) measureThroughput(f figures) {
	if wanted(manyLedgers) {
		c.deleteWritten(c.driver)
		c.measureWrites(f, manyLedgers, c.driver, c.appends(100, kib))
	}
	if wanted(oneLedger) {
		c.deleteWritten(c.driver)
		c.measureWrites(f, oneLedger, c.driver, c.appends(1, kib))
	}
	if c.system != jetStream && wanted(mostLedgers) {
		c.deleteWritten(c.driver)
		f.setRate(c, mostLedgers, c.doWhenSynced(c.appends(10_000, kib)))
	}
	if c.system != jetStream && wanted(tiny) {
		c.deleteWritten(c.driver)
		f.set(c, tiny, c.doWhenSynced(c.appends(1, 100)).perSecond()/1000)
	}
}

func diskBytesOf(name string) string { return name + ", disk bytes" }
func ceilingOf(name string) string   { return name + ", ceiling" }

// measureWrites has a driver carry out an order that writes. For Daybook it also measures what reaches the disk,
// and then the disk's own rate for as long as the order took.
func (c *cluster) measureWrites(f figures, name string, d *driver, o order.Order) result {
	unix.Sync()
	c.pause(time.Second)
	if c.system != daybook {
		r := d.do(o)
		f.setRate(c, name, r)
		return r
	}
	before := c.writtenOnceIdle()
	r := d.do(o)
	f.setRate(c, name, r)
	f.set(c, diskBytesOf(name), (c.writtenOnceIdle()-before)/float64(3*r.Bytes))
	if c.bestWay != nil {
		f.set(c, ceilingOf(name), c.bestWay.rate(c.B, time.Duration(r.ElapsedNs)))
	}
	return r
}

// measureReads measures the first (cold) and the fourth (warm) pass over a ledger, after a warm-up of the
// JVMs on another ledger.
func (c *cluster) measureReads(f figures) {
	if !slices.ContainsFunc([]string{coldRead, warmRead, sharedRead}, wanted) {
		return
	}
	c.deleteWritten(c.driver)
	read := limited(order.Order{Kind: order.Read, Size: kib, InFlight: readsAtOnce}, longestRun, largestRun)
	c.do(limited(c.appends(1, kib), longestRun, largestRun/8))
	for range 16 {
		c.do(read)
	}
	c.do(c.appends(1, kib))
	c.emptyPageCache()
	f.setRate(c, coldRead, c.doWhenSynced(read))
	c.do(read)
	c.do(read)
	f.setRate(c, warmRead, c.do(read))

	c.deleteWritten(c.driver)
	c.do(c.appends(100, kib))
	c.measureSharedRead(f, read)
}

// measureSharedRead takes the median of many warm passes, since one of 100 ledgers is read so soon.
func (c *cluster) measureSharedRead(f figures, read order.Order) {
	c.doWhenSynced(read)
	c.do(read)
	c.do(read)
	var rates []float64
	total := result{Measurement: &adminv1.Measurement{}}
	for range 51 {
		r := c.do(read)
		rates = append(rates, r.mibPerSecond())
		total.Bytes += r.Bytes
		total.cpu += r.cpu
	}
	f.set(c, sharedRead, median(rates))
	f.set(c, cpuOf(sharedRead), total.cpuPerGiB())
}

func (c *cluster) emptyPageCache() {
	unix.Sync()
	for _, s := range c.servers {
		require.NoError(c, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, _ error) error {
			// A compaction may have removed it.
			if file, err := os.Open(path); err == nil {
				defer func() { _ = file.Close() }()
				return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
			}
			return nil
		}))
	}
}

// measureLone measures the lone appends of clusters that have no such figure yet. They take short turns, since the
// machine's speed changes by more within a minute than they differ.
func measureLone(f figures, clusters ...*cluster) {
	const turns, turnSeconds = 25, 0.4
	clusters = slices.DeleteFunc(clusters, func(c *cluster) bool { return !wanted(lone) || f[figure{c.system, lone}] > 0 })
	one := order.Order{Kind: order.Append, Ledgers: 1, Size: kib, InFlight: 1}
	for _, c := range clusters {
		c.doWhenSynced(limited(one, 10, largestRun))
	}
	medians := map[*cluster][]float64{}
	for range turns {
		for _, c := range clusters {
			medians[c] = append(medians[c], milliseconds(c.do(limited(one, turnSeconds, largestRun)).P50Ns))
		}
	}
	for _, c := range clusters {
		f.set(c, lone, median(medians[c]))
	}
}

// shares are the fixed rates at which latency is measured, as fractions of BookKeeper's top rate.
var shares = []float64{0.1, targetShare, 0.9, 1.5}

const targetShare = 0.5

func p99At(share float64) string  { return fmt.Sprint("p99 at ", share) }
func rateAt(share float64) string { return fmt.Sprint("rate at ", share) }

// measurePaced measures the latency at each fixed rate, and stops after a rate that the system cannot keep.
// BookKeeper runs with two tunings, and the better result at each rate counts.
func (c *cluster) measurePaced(f figures) {
	top := max(f[figure{bookKeeper, oneLedger}], f[figure{bookKeeper, manyLedgers}])
	for _, share := range shares {
		if top == 0 || !wanted(p99At(share)) {
			continue
		}
		o := c.paced(order.Append, share*top*(1<<20)/kib)
		if share == targetShare && c.system != jetStream {
			o = limited(o, longestRun, largestRun)
		}
		c.deleteWritten(c.driver)
		r := c.doWhenSynced(o)
		if other := f[figure{c.system, p99At(share)}]; other == 0 || milliseconds(r.P99Ns) < other {
			f.set(c, p99At(share), milliseconds(r.P99Ns))
			f.set(c, rateAt(share), r.mibPerSecond())
		}
		if r.mibPerSecond() < 0.95*share*top {
			return
		}
	}
}

func (c *cluster) signalServers(signal os.Signal) {
	for _, s := range c.servers {
		require.NoError(c, s.Cmd.Process.Signal(signal))
	}
}

// measureRecovery times the recovery of a ledger with entries in flight. To get such a ledger, it pauses the
// bookies while a writer sends, and then pauses the writer before it can hear from them.
func (c *cluster) measureRecovery(f figures) {
	if !wanted(recovery) {
		return
	}
	const warmUps, samples, transit = 20, 11, 150 * time.Millisecond
	writer := c.startDriver()
	defer writer.process.Kill()
	writer.do(limited(c.appends(1, kib), 3, largestRun/16))
	var times []float64
	for range warmUps + samples {
		id := writer.do(order.Order{Kind: order.Begin, Size: kib}).Operations
		c.signalServers(syscall.SIGSTOP)
		writer.do(order.Order{Kind: order.Abandon, Size: kib, InFlight: abandoned})
		c.pause(transit)
		require.NoError(c, writer.process.Cmd.Process.Signal(syscall.SIGSTOP))
		c.signalServers(syscall.SIGCONT)
		c.pause(transit)
		if r := c.do(order.Order{Kind: order.Recover, Ledger: uint64(id)}); r.Operations == 1+abandoned {
			times = append(times, milliseconds(r.ElapsedNs))
		}
		require.NoError(c, writer.process.Cmd.Process.Signal(syscall.SIGCONT))
	}
	require.GreaterOrEqual(c, len(times), samples, "the entries did not reach the bookies")
	f.set(c, recovery, median(times[len(times)-samples:]))
	c.deleteWritten(writer)
}

func (c *cluster) peakMiB() (peak float64) {
	for _, s := range c.servers {
		peak = math.Max(peak, float64(s.PeakResident()>>20))
	}
	return peak
}

func (c *cluster) measureMemory(f figures) { f.set(c, memory, c.peakMiB()) }

// measureStart starts a bookie again after a clean stop. Every system has then stored the same.
func (c *cluster) measureStart(f figures) {
	if s := c.servers[0]; wanted(startup) {
		c.deleteWritten(c.driver)
		c.do(c.appends(100, kib))
		require.NoError(c, s.Cmd.Process.Signal(syscall.SIGTERM))
		_ = s.Wait() // a JVM reports the signal
		unix.Sync()
		began := time.Now()
		s.launch(c.B)
		s.AwaitOutput(c.B, s.ready)
		f.set(c, startup, milliseconds(time.Since(began)))
	}
}

// transferred is what the servers have sent to the disk, or loaded from it. name is write_bytes or read_bytes.
func (c *cluster) transferred(name string) (total float64) {
	for _, s := range c.servers {
		counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", s.Cmd.Process.Pid))
		require.NoError(c, err)
		_, counter, _ := strings.Cut(string(counters), "\n"+name+":")
		var bytes float64
		_, err = fmt.Sscan(counter, &bytes)
		require.NoError(c, err)
		total += bytes
	}
	return total
}

// writtenOnceIdle waits until flushes and compactions have ended, and then returns what the servers have written.
func (c *cluster) writtenOnceIdle() float64 {
	last := math.Inf(-1)
	harness.Await(c, "the servers are idle", func() bool {
		c.pause(time.Second)
		before := last
		last = c.transferred("write_bytes")
		return last-before < 1<<20
	})
	return last
}

func bulkWrites() order.Order {
	return limited(order.Order{Kind: order.Segment, Size: 4 << 20}, longestRun, largestRun)
}

func (c *cluster) measureSegment(f figures, d *driver) {
	c.deleteWritten(c.driver)
	before := c.files()
	r := c.measureWrites(f, segment, d, bulkWrites())
	f.set(c, filesPerGiB, (c.files()-before)/(float64(r.Bytes)/(1<<30)))
}

func (c *cluster) measureTiers(f figures) {
	if !slices.ContainsFunc([]string{segment, randomRead, logBeside}, wanted) {
		return
	}
	const randomReads = 200
	reader, writer := c.startDriver(), c.startDriver()
	defer reader.process.Kill()
	defer writer.process.Kill()
	c.measureSegment(f, reader)

	c.emptyPageCache()
	before := c.transferred("read_bytes")
	r := reader.do(order.Order{Kind: order.RandomRead, Size: kib, Seconds: longestRun, MaxBytes: randomReads * kib})
	f.set(c, randomRead, (c.transferred("read_bytes")-before)/float64(r.Bytes))
	if wanted(logBeside) {
		c.measureLogBesideBulk(f, writer, reader)
	}
}

// floorShare is the part of their own rates that the floor's bulk clients ask for beside a log, since its servers do not pace.
const floorShare = 0.52

func (c *cluster) logAppends() order.Order {
	const recordsPerSecond = 1000
	return c.paced(order.Log, recordsPerSecond)
}

// measureLogAlone is called before and after heavy writing, and keeps the better figure. The disk can be slow for a
// while after such writing, which would flatter the log beside bulk work.
func (c *cluster) measureLogAlone(f figures) {
	if wanted(logBeside) {
		c.do(limited(c.logAppends(), 2, largestRun))
		p99 := milliseconds(c.do(c.logAppends()).P99Ns)
		f.set(c, logAlone, min(p99, cmp.Or(f[figure{c.system, logAlone}], p99)))
	}
}

func (c *cluster) measureLogBesideBulk(f figures, writer, reader *driver) {
	c.measureLogAlone(f)
	log := c.logAppends()
	writes, reads := bulkWrites(), order.Order{Kind: order.CatchUp}
	// bulk starts a write and a catch-up read, and returns the function that waits for their rates.
	bulk := func(seconds float64) func() (write, read float64) {
		c.deleteWritten(writer)
		c.pause(time.Second)
		writing := writer.begin(limited(writes, seconds, 4*largestRun))
		reading := reader.begin(limited(reads, seconds, 8*largestRun))
		return func() (float64, float64) { return writing().mibPerSecond(), reading().mibPerSecond() }
	}
	// Without the log, bulk work writes as much in half the time. So both runs fill the disk equally.
	write, read := bulk(pacedRun / 2)()
	f.set(c, writeWithoutLog, write)
	f.set(c, readWithoutLog, read)
	if c.system == floor {
		writes.Rate, reads.Rate = floorShare*write, floorShare*read
	}
	await := bulk(pacedRun)
	f.set(c, logBeside, milliseconds(c.do(log).P99Ns))
	write, read = await()
	f.set(c, writeBeside, write)
	f.set(c, readBeside, read)

	// The floor's bulk work is faster than Daybook's. With only as much of it as Daybook must keep up, it has idle time.
	if rate := f[figure{daybook, writeWithoutLog}]; c.system == floor && rate > 0 {
		writes.Rate, reads.Rate = floorShare*rate, floorShare*f[figure{daybook, readWithoutLog}]
		await := bulk(pacedRun)
		f.set(c, logBesideOurs, milliseconds(c.do(log).P99Ns))
		await()
	}
}

// measureGrowth compares one bookie's first 2 GiB with another's last of 20. They
// take turns, since the disk's rate can halve within seconds.
func measureGrowth(small, large *cluster, f figures) {
	const turns = 8
	small.warmUp()
	large.warmUp()
	for range 9 {
		large.do(limited(large.appends(1, kib), 10*longestRun, largestRun))
	}
	var secondsPerMiB [2]float64
	for range turns {
		for i, c := range []*cluster{small, large} {
			secondsPerMiB[i] += 1 / c.do(limited(c.appends(1, kib), longestRun, largestRun/turns)).mibPerSecond() / turns
		}
	}
	f.set(small, "first tenth", 1/secondsPerMiB[0])
	f.set(small, "first tenth's memory", small.peakMiB())
	f.set(large, "last tenth", 1/secondsPerMiB[1])
	f.set(large, "last tenth's memory", large.peakMiB())
}
