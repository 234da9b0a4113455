//go:build linux

package bench

import (
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/test/harness"
)

const (
	kafka = "Kafka"

	produced       = "produce"
	producedSynced = "produce, synced"
	small          = "16 KiB batches"
	smallSynced    = "16 KiB batches, synced"
	consumed       = "consume"
	relayed        = "produce to consume"
	manyPartitions = "1,000 partitions"

	partitions  = 6
	kafkaWindow = 1 << 15
	kafkaRun    = 30
	// relayRate is the records per second at which the time from producing to consuming is measured.
	relayRate = 2000
	// These are the limits on a batch that franz-go and the Java client have by default.
	largeBatch, smallBatch = 1_000_012, 16 << 10
)

// startKafka starts three brokers that are also the controllers.
func startKafka(b *testing.B) *cluster {
	c, controllers := &cluster{B: b, system: kafka}, []string{harness.Address(b), harness.Address(b), harness.Address(b)}
	for id, controller := range controllers {
		dir := b.TempDir()
		c.broker = harness.Address(b)
		config := writeFile(b, filepath.Join(dir, "server.properties"), "process.roles=broker,controller", fmt.Sprint("node.id=", id),
			fmt.Sprintf("controller.quorum.voters=0@%s,1@%s,2@%s", controllers[0], controllers[1], controllers[2]), "controller.listener.names=CONTROLLER",
			"listeners=PLAINTEXT://"+c.broker+",CONTROLLER://"+controller, "log.dirs="+filepath.Join(dir, "data"))
		require.NoError(b, harness.Start(b, harness.Kafka(b, "kafka.tools.StorageTool", "format", "--cluster-id", "ZGF5Ym9va19iZW5jaG1hcg", "--config", config)).Wait())
		// The options of Kafka's own start script. It prints nothing without a logger, and the driver waits for it.
		c.servers = append(c.servers, &server{dir: dir, command: func() *exec.Cmd {
			return harness.Kafka(b, "-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "kafka.Kafka", config)
		}})
	}
	return c
}

// throughKafka replaces the cluster's driver with franz-go. Each of settings is NAME=VALUE for its topics.
func (c *cluster) throughKafka(batchBytes int, settings ...string) *cluster {
	args := []string{"kafka", c.broker, fmt.Sprint(len(c.servers)), fmt.Sprint(batchBytes), fmt.Sprint("min.insync.replicas=", len(c.servers)/2+1)}
	c.window, c.newDriver = kafkaWindow, func() *exec.Cmd {
		return exec.CommandContext(c.Context(), built("driver"), append(args, settings...)...)
	}
	if c.driver == nil {
		return c.start()
	}
	c.process.Kill()
	c.driver = c.startDriver()
	return c
}

func (c *cluster) produce(f figures, name string) (gib float64) {
	done := c.doWhenSynced(limited(c.appends(partitions, kib), kafkaRun, largestRun))
	f.setRate(c, name, done)
	return float64(done.Bytes) / (1 << 30)
}

// files counts the files of one bookie.
func (c *cluster) files() (count float64) {
	require.NoError(c, filepath.WalkDir(c.servers[0].dir, func(_ string, _ fs.DirEntry, err error) error {
		count++
		return err
	}))
	return count
}

func (c *cluster) consume() result {
	return c.do(limited(order.Order{Kind: order.Read}, longestRun, largestRun))
}

// relay returns the p99, in milliseconds, of the second of two runs. The first lets a JVM compile what it runs.
func (c *cluster) relay() float64 {
	paced := limited(order.Order{Kind: order.Relay, Ledgers: partitions, Size: kib, InFlight: c.window, Rate: relayRate}, kafkaRun/2, largestRun)
	c.do(paced)
	return milliseconds(c.doWhenSynced(paced).P99Ns)
}

// BenchmarkCompareKafka measures Apache Kafka and Daybook's broker with the same client. Run it with
// -benchtime 1x.
func BenchmarkCompareKafka(b *testing.B) {
	if !strings.Contains(*systems, kafka) || !wanted(produced) {
		return
	}
	var all []figures
	for range *rounds {
		f := figures{}
		runSystem(b, kafka, func(b *testing.B) {
			c := startKafka(b).throughKafka(largeBatch)
			// The JVMs compile what they run.
			c.do(limited(c.appends(partitions, kib), kafkaRun, 2*largestRun))
			c.consume()
			c.produce(f, produced)
			f.setRate(c, consumed, c.consume())
			c.throughKafka(largeBatch, "flush.messages=1").produce(f, producedSynced)
			f.set(c, relayed, c.relay())
			c.throughKafka(smallBatch).do(limited(c.appends(partitions, kib), kafkaRun, largestRun))
			c.produce(f, small)
			c.throughKafka(smallBatch, "flush.messages=1").produce(f, smallSynced)
		})
		runSystem(b, daybook, func(b *testing.B) {
			c := newDaybook(b, harness.ThisTree, 3, 3).start()
			c.warmUp()
			f.setRate(c, segment, c.doWhenSynced(limited(order.Order{Kind: order.Segment, Size: 4 << 20}, kafkaRun, largestRun)))
			before := c.files()
			gib := c.throughKafka(largeBatch).produce(f, produced)
			f.set(c, filesPerGiB, (c.files()-before)/gib)
			f.setRate(c, consumed, c.consume())
			f.set(c, relayed, c.relay())
			c.throughKafka(smallBatch).produce(f, small)
		})
		runSystem(b, daybook, func(b *testing.B) {
			c := newDaybook(b, harness.ThisTree, 3, 1).throughKafka(largeBatch)
			c.do(limited(c.appends(1000, kib), kafkaRun, largestRun/2))
			c.consume()
			f.set(c, manyPartitions, c.peakMiB())
		})
		all = append(all, f)
		writeTable(b, "kafka.md", []row{
			{"Produce", "MiB/s", produced, "Kafka with flush.messages=1", figure{kafka, producedSynced}, 1, 1.5, unlimited},
			{"Produce", "MiB/s", produced, "Kafka, unsynced", figure{kafka, produced}, 1, 0, unlimited},
			{"Produce", "MiB/s", produced, "4 MiB segment writes", figure{daybook, segment}, 1, 0.7, unlimited},
			{"Produce in 16 KiB batches", "MiB/s", small, "Kafka with flush.messages=1", figure{kafka, smallSynced}, 1, 1.5, unlimited},
			{"Produce in 16 KiB batches", "MiB/s", small, "Kafka, unsynced", figure{kafka, small}, 1, 0, unlimited},
			{"Consume", "MiB/s", consumed, "Kafka", figure{kafka, consumed}, 1, 0.9, unlimited},
			{"Produce to consume at 2,000 records/s, p99", "ms", relayed, "Kafka with flush.messages=1", figure{kafka, relayed}, 1, 0, 1},
			{work: "Files that a GiB leaves on a bookie", ours: filesPerGiB, most: 16},
			{work: "Peak MiB of a node that leads 1,000 partitions", ours: manyPartitions, most: 1024},
		}, all)
	}
}
