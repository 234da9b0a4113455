//go:build linux

package bench

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/daybook-storage/daybook/bench/order"
)

var (
	rounds  = flag.Int("rounds", 3, "how often each system runs")
	systems = flag.String("systems", "BookKeeper,Daybook,Release,Floor,JetStream,Kafka", "which systems run")
	output  = flag.String("output", built("results"), "the directory for the table and the plots")
)

// figure names one measurement of one system.
type figure struct{ system, name string }

// figures are the results of one round.
type figures map[figure]float64

func (f figures) set(c *cluster, name string, value float64) {
	f[figure{c.system, name}] = value
	fmt.Printf("%s  %-12s %-32s %10.2f\n", time.Now().Format(time.TimeOnly), c.system, name, value)
}

// setRate records a result's rate, and beside it the processor time for a GiB.
func (f figures) setRate(c *cluster, name string, r result) {
	f.set(c, name, r.mibPerSecond())
	f.set(c, cpuOf(name), r.cpuPerGiB())
}

func cpuOf(name string) string { return name + ", CPU" }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func takesPart(system string) bool { return slices.Contains(strings.Split(*systems, ","), system) }

// runSystem runs work as a sub-benchmark, unless -systems leaves the system out. The servers that work starts
// are stopped, and their data removed, when it returns.
func runSystem(b *testing.B, system string, work func(*testing.B)) {
	if takesPart(system) && !b.Run(system, work) {
		b.FailNow()
	}
}

// BenchmarkCompare measures every system once in each round. Run it with -benchtime 1x. BookKeeper goes
// first, because the fixed rates at which latency is measured are shares of its top rate.
func BenchmarkCompare(b *testing.B) {
	var all []figures
	for range *rounds {
		f := figures{}
		runSystem(b, bookKeeper, func(b *testing.B) {
			c := startBookKeeper(b, "throughput")
			c.warmUp()
			c.measureThroughput(f)
			c.measurePaced(f)
			c.measureMemory(f)
			c.measureStart(f)
		})
		if slices.ContainsFunc([]string{lone, recovery, coldRead, warmRead, sharedRead, p99At(targetShare)}, wanted) {
			runSystem(b, bookKeeper, func(b *testing.B) {
				c := startBookKeeper(b, "latency")
				c.warmUp()
				c.measurePaced(f)
				c.measureReads(f)
				c.measureRecovery(f)
				c.deleteWritten(c.driver)
				measureLone(f, append(startLoneRivals(b), c)...)
			})
		}
		measureDaybook(b, f)
		runSystem(b, floor, func(b *testing.B) { measureFloor(startFloor(b), f) })
		if wanted(segment) {
			runSystem(b, release, func(b *testing.B) {
				c := startRelease(b)
				c.warmUp()
				c.measureSegment(f, c.driver)
			})
		}
		runSystem(b, jetStream, func(b *testing.B) {
			c := startJetStream(b)
			c.warmUp()
			measureLone(f, c)
			c.measurePaced(f)
			c.measureThroughput(f)
		})
		if wanted(growth) {
			runSystem(b, daybook, func(b *testing.B) { measureGrowth(startDaybook(b, 1), startDaybook(b, 1), f) })
		}
		all = append(all, f)
		report(b, all)
	}
}

// startLoneRivals starts the clusters whose lone appends take turns with BookKeeper's.
func startLoneRivals(b *testing.B) (rivals []*cluster) {
	if wanted(lone) && takesPart(daybook) {
		c := startDaybook(b, 3)
		c.warmUp()
		rivals = append(rivals, c)
	}
	if wanted(lone) && takesPart(floor) {
		rivals = append(rivals, startFloor(b))
	}
	return rivals
}

// measureDaybook measures ledgers on one cluster and the tiers on another, so that less is on the disk at once.
func measureDaybook(b *testing.B, f figures) {
	var bestWay *diskWay
	start := func(b *testing.B) *cluster {
		if wanted(disk) && bestWay == nil {
			bestWay = fastestWay(b)
		}
		c := startDaybook(b, 3)
		c.bestWay = bestWay
		c.warmUp()
		return c
	}
	runSystem(b, daybook, func(b *testing.B) {
		c := start(b)
		measureLone(f, c)
		c.measurePaced(f)
		c.measureRecovery(f)
		c.measureThroughput(f)
		c.measureReads(f)
		c.measureMemory(f)
		c.measureStart(f)
	})
	runSystem(b, daybook, func(b *testing.B) {
		c := start(b)
		c.measureLogAlone(f)
		c.measureTiers(f)
		f.set(c, gatewayMemory, c.peakMiB())
	})
}

func measureFloor(c *cluster, f figures) {
	if wanted(sharedRead) {
		c.measureSharedRead(f, limited(order.Order{Kind: order.Read, Size: kib, InFlight: readsAtOnce}, longestRun, largestRun/100))
	}
	measureLone(f, c)
	c.measureLogAlone(f)
	if wanted(oneLedger) {
		c.do(limited(c.appends(1, kib), 5, largestRun/8))
		c.measureWrites(f, oneLedger, c.driver, c.appends(1, kib))
		c.deleteWritten(c.driver)
	}
	if wanted(segment) {
		c.do(limited(bulkWrites(), 5, largestRun/8))
		c.measureWrites(f, segment, c.driver, bulkWrites())
	}
	if wanted(logBeside) {
		c.measureLogBesideBulk(f, c.startDriver(), c.startDriver())
	}
}
