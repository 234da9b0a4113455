//go:build linux

package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

const (
	daybook    = "Daybook"
	bookKeeper = "BookKeeper"
	jetStream  = "JetStream"
	// release is the last release of Daybook.
	release = "Release"
	// floor is the minimal program of package floor.
	floor = "Floor"
)

// server is a storage process that can be started again.
type server struct {
	*harness.Process
	dir     string
	command func() *exec.Cmd
	// ready is what it prints once it serves.
	ready string
}

func (s *server) launch(b *testing.B) { s.Process = harness.Start(b, s.command()) }

// cluster is the running servers of one system, with its driver.
type cluster struct {
	*testing.B
	system string
	// window is how many appends the driver keeps in flight when it measures the system's top rate.
	window  int
	servers []*server
	// broker is an address for Kafka's clients.
	broker string
	// bestWay is how the disk is written fastest. It is set only for the cluster whose rates are compared with the disk's.
	bestWay   *diskWay
	newDriver func() *exec.Cmd
	*driver
}

func (c *cluster) start() *cluster {
	for _, s := range c.servers {
		s.launch(c.B)
	}
	for _, s := range c.servers {
		s.AwaitOutput(c.B, s.ready)
	}
	c.driver = c.startDriver()
	return c
}

func built(name string) string { return filepath.Join(harness.Root(), ".cache", "bench", name) }

func startDaybook(b *testing.B, bookies int) *cluster {
	return newDaybook(b, harness.ThisTree, bookies, 0).start()
}

func startRelease(b *testing.B) *cluster {
	c := newDaybook(b, harness.Release(b), 3, 0)
	c.system = release
	return c.start()
}

func newDaybook(b *testing.B, programs harness.Programs, bookies, brokers int) *cluster {
	c, url := &cluster{B: b, system: daybook, window: 1 << 16}, harness.StartZooKeeper(b).URL("daybook")
	var gateway string
	for i := range bookies {
		bookie := harness.NewBookie(b, "serve", "--metadata", url, "--session-timeout", "1m")
		if gateway = bookie.Address; i < brokers {
			c.broker = harness.Address(b)
			bookie.Args = append(bookie.Args, "--kafka", c.broker)
		}
		c.servers = append(c.servers, &server{
			dir: bookie.Dir, ready: harness.ReadyText, command: func() *exec.Cmd { return programs.Command(b, "bookie", bookie.Args...) },
		})
	}
	c.newDriver = func() *exec.Cmd {
		return exec.CommandContext(b.Context(), built("driver"), "daybook", url, gateway, fmt.Sprint(bookies))
	}
	return c
}

// withTimerSlack is a script that runs a program with the timer slack that a Daybook server sets for itself.
const withTimerSlack = `echo 300000 > /proc/self/timerslack_ns && exec "$0" "$@"`

func startFloor(b *testing.B) *cluster {
	c, addresses := &cluster{B: b, system: floor, window: 1 << 16}, []string{harness.Address(b), harness.Address(b), harness.Address(b)}
	for i, address := range addresses {
		dir := b.TempDir()
		c.servers = append(c.servers, &server{dir: dir, ready: "serving", command: func() *exec.Cmd {
			args := []string{"-c", withTimerSlack, built("driver"), "floor-server", address, dir}
			return exec.CommandContext(b.Context(), "sh", append(args, addresses[i+1:]...)...)
		}})
	}
	c.newDriver = func() *exec.Cmd {
		return exec.CommandContext(b.Context(), built("driver"), append([]string{"floor"}, addresses...)...)
	}
	return c.start()
}

func java(b *testing.B, args ...string) *exec.Cmd {
	return exec.CommandContext(b.Context(), "java", append([]string{
		"@bookkeeper/jvm.options", "-Dlog4j2.configurationFile=bookkeeper/log4j2.properties", "-Djava.io.tmpdir=" + b.TempDir(),
		"-cp", built("bookkeeper") + ":" + built("bookkeeper/*"),
	}, args...)...)
}

func writeFile(b *testing.B, path string, lines ...string) string {
	require.NoError(b, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	return path
}

func bookKeeperSettings(b *testing.B, name string) string {
	settings, err := os.ReadFile(filepath.Join("bookkeeper", name+".properties"))
	require.NoError(b, err)
	return string(settings)
}

// startBookKeeper starts three BookKeeper bookies. tuning is "throughput" or "latency".
func startBookKeeper(b *testing.B, tuning string) *cluster {
	c, uri := &cluster{B: b, system: bookKeeper, window: 20000}, harness.StartZooKeeper(b).URL("ledgers")
	uri = strings.Replace(uri, "zk:", "zk+hierarchical:", 1)
	require.NoError(b, harness.Start(b, java(b, "Driver", uri, "init")).Wait())
	for range 3 {
		dir := b.TempDir()
		_, port, _ := net.SplitHostPort(harness.Address(b))
		config := writeFile(b, filepath.Join(dir, "bookie.properties"), bookKeeperSettings(b, "bookie"), bookKeeperSettings(b, tuning),
			"metadataServiceUri="+uri, "bookiePort="+port, "journalDirectories="+dir+"/journal", "ledgerDirectories="+dir+"/ledgers")
		c.servers = append(c.servers, &server{
			dir: dir, ready: "Started component", command: func() *exec.Cmd { return java(b, "org.apache.bookkeeper.server.Main", "--conf", config) },
		})
	}
	c.newDriver = func() *exec.Cmd { return java(b, "Driver", uri) }
	return c.start()
}

func startJetStream(b *testing.B) *cluster {
	c := &cluster{B: b, system: jetStream, window: 4000}
	routes, args := []string{harness.Address(b), harness.Address(b), harness.Address(b)}, []string{"jetstream"}
	for i, route := range routes {
		dir, address := b.TempDir(), harness.Address(b)
		args = append(args, "nats://"+address)
		config := writeFile(b, filepath.Join(dir, "nats.conf"),
			fmt.Sprintf("server_name: n%d", i), "listen: "+address,
			fmt.Sprintf("jetstream { store_dir: %q, sync_interval: always }", dir),
			fmt.Sprintf(`cluster { name: bench, listen: %s, routes: ["nats://%s"] }`, route, strings.Join(routes, `", "nats://`)))
		c.servers = append(c.servers, &server{
			dir: dir, ready: "Server is ready", command: func() *exec.Cmd { return exec.CommandContext(b.Context(), built("nats-server"), "--config", config) },
		})
	}
	c.newDriver = func() *exec.Cmd { return exec.CommandContext(b.Context(), built("driver"), args...) }
	return c.start()
}
