//go:build linux

package bench

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// row is one line of the table. It compares Daybook's figure named ours with the figure theirs divided by
// per. against labels the latter.
type row struct {
	work, unit string
	ours       string
	against    string
	theirs     figure
	per        float64
	// The target is met if the ratio lies between least and most.
	least, most float64
}

func rows() (all []row) {
	versus := func(work, unit, name, system string, least, most float64) {
		all = append(all, row{work, unit, name, system, figure{system, name}, 1, least, most})
	}
	versusDisk := func(work, name string, least float64) {
		all = append(all, row{work, "MiB/s", name, "ceiling / 3", figure{daybook, ceilingOf(name)}, 3, least, unlimited})
	}
	alone := func(work, name string, most float64) { all = append(all, row{work: work, ours: name, most: most}) }
	versusItself := func(work, unit, name, against, other string, least, most float64) {
		all = append(all, row{work, unit, name, against, figure{daybook, other}, 1, least, most})
	}
	for i, name := range []string{oneLedger, manyLedgers} {
		versus("Pipelined "+name, "MiB/s", name, bookKeeper, []float64{4, 3}[i], unlimited)
		versus("Pipelined "+name, "MiB/s", name, jetStream, 3, unlimited)
		versusDisk("Pipelined "+name, name, 0)
		versus("Pipelined "+name, "MiB/s", name, floor, 0, unlimited)
	}
	alone("Their disk bytes per byte and replica", diskBytesOf(manyLedgers), 1.2)
	versus("Pipelined "+mostLedgers, "MiB/s", mostLedgers, bookKeeper, 2, unlimited)
	versus("Pipelined 100 B", "thousand/s", tiny, bookKeeper, 4, unlimited)
	versus("Lone 1 KiB append, median", "ms", lone, bookKeeper, 0, 0.9)
	versus("Lone 1 KiB append, median", "ms", lone, jetStream, 0, unlimited)
	versus("Lone 1 KiB append, median", "ms", lone, floor, 0, unlimited)
	versus("p99 at half of BookKeeper's top rate", "ms", p99At(targetShare), bookKeeper, 0, 0.3)
	versusDisk("4 MiB segment writes", segment, 0.85)
	versus("4 MiB segment writes", "MiB/s", segment, floor, 0, unlimited)
	all = append(all, row{"Their CPU", "s/GiB", cpuOf(segment), "the last release", figure{release, cpuOf(segment)}, 1, 0, 0.5})
	alone("Their disk bytes per byte and replica", diskBytesOf(segment), 1.2)
	alone("Their files for a GiB on a bookie", filesPerGiB, 16)
	alone("KiB loaded for a random 1 KiB read of them", randomRead, 128)
	versus("Sequential read, cold (first pass)", "MiB/s", coldRead, bookKeeper, 2, unlimited)
	versus("Sequential read, warm (fourth pass)", "MiB/s", warmRead, bookKeeper, 3, unlimited)
	versus("Warm read of one of 100 ledgers written together", "MiB/s", sharedRead, bookKeeper, 2, unlimited)
	versus("Warm read of one of 100 ledgers written together", "MiB/s", sharedRead, floor, 0, unlimited)
	versus("Recovery with 1,000 entries in flight", "ms", recovery, bookKeeper, 0, 0.5)
	versus("A bookie's peak resident memory", "MiB", memory, bookKeeper, 0, 0.25)
	all = append(all, row{"The same, after serving both tiers as a gateway", "MiB", gatewayMemory, bookKeeper, figure{bookKeeper, memory}, 1, 0, unlimited})
	versus("A bookie's start", "ms", startup, bookKeeper, 0, 0.2)
	versusItself("Tier-1 p99 beside a bulk write and a catch-up read", "ms", logBeside, "alone", logAlone, 0, 3)
	versusItself("That bulk write", "MiB/s", writeBeside, "without the log", writeWithoutLog, 0.5, unlimited)
	versusItself("That catch-up read", "MiB/s", readBeside, "without the log", readWithoutLog, 0.5, unlimited)
	versus("Tier-1 p99 alone", "ms", logAlone, floor, 0, unlimited)
	versus("Tier-1 p99 beside bulk", "ms", logBeside, floor, 0, unlimited)
	all = append(all, row{"Tier-1 p99 beside bulk", "ms", logBeside, "floor, with Daybook's rates", figure{floor, logBesideOurs}, 1, 0, unlimited})
	for _, name := range []string{writeWithoutLog, writeBeside, readWithoutLog, readBeside} {
		versus("Bulk "+name, "MiB/s", name, floor, 0, unlimited)
	}
	versusItself("Appends with 20 GiB on a lone bookie", "MiB/s", "last tenth", "2 GiB", "first tenth", 0.85, unlimited)
	versusItself("Peak memory with 20 GiB on a lone bookie", "MiB", "last tenth's memory", "2 GiB", "first tenth's memory", 0, 1.25)
	return all
}

const unlimited = math.MaxFloat64

func threeDigits(value float64) string {
	return fmt.Sprintf("%.*f", min(2, max(0, 2-int(math.Floor(math.Log10(value))))), value)
}

func (r row) target(ratio float64) string {
	outcome := "met"
	if ratio < r.least || ratio > r.most {
		outcome = "**missed**"
	}
	switch {
	case r.least > 0:
		return fmt.Sprintf("≥ %g, %s", r.least, outcome)
	case r.most < unlimited:
		return fmt.Sprintf("≤ %g, %s", r.most, outcome)
	}
	return ""
}

// cells returns the row's columns, or nil if its work was not measured.
func (r row) cells(all []figures) []string {
	var ours, theirs, ratios []float64
	for _, f := range all {
		our, their := f[figure{daybook, r.ours}], 1.0
		if r.against != "" {
			their = f[r.theirs] / r.per
		}
		if our == 0 || their == 0 {
			return nil
		}
		ours, theirs, ratios = append(ours, our), append(theirs, their), append(ratios, our/their)
	}
	if r.against == "" {
		return []string{r.work, threeDigits(median(ours)), "", "", r.target(median(ratios))}
	}
	return []string{
		r.work, threeDigits(median(ours)) + " " + r.unit + cpuNote(all, figure{daybook, r.ours}),
		r.against + ": " + threeDigits(median(theirs)) + cpuNote(all, r.theirs),

		fmt.Sprintf("%s (%s to %s)", threeDigits(median(ratios)), threeDigits(slices.Min(ratios)), threeDigits(slices.Max(ratios))), r.target(median(ratios)),
	}
}

// cpuNote gives the processor time for a GiB that was measured beside a rate, or nothing if none was.
func cpuNote(all []figures, rate figure) string {
	var seconds []float64
	for _, f := range all {
		seconds = append(seconds, f[figure{rate.system, cpuOf(rate.name)}])
	}
	if median(seconds) == 0 {
		return ""
	}
	return " (" + threeDigits(median(seconds)) + " s/GiB)"
}

func report(b *testing.B, all []figures) {
	writeTable(b, "table.md", rows(), all)
	require.NoError(b, plotLatency(all, filepath.Join(*output, "latency.png")))
}

func writeTable(b *testing.B, name string, rows []row, all []figures) {
	lines := []string{"| Work | Daybook | Against | Ratio | Target |", "|---|---|---|---|---|"}
	for _, r := range rows {
		if cells := r.cells(all); cells != nil {
			lines = append(lines, "| "+strings.Join(cells, " | ")+" |")
		}
	}
	fmt.Println(strings.Join(lines, "\n"))
	require.NoError(b, os.MkdirAll(*output, 0o750))
	writeFile(b, filepath.Join(*output, name), append(lines, "")...)
}
