package chaos

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
)

// server is a bookie whose gRPC callers reach it, and which reaches ZooKeeper, only through proxies.
type server struct {
	*harness.Bookie
	inbound     *harness.Proxy
	toZooKeeper []*harness.Proxy
}

// cluster is the processes into which faults are injected.
type cluster struct {
	t          *testing.T
	zooKeepers []*harness.ZooKeeper
	servers    []server
	// addresses are for gRPC, and brokers for Kafka's protocol.
	addresses, brokers []string
	// wiped has the bookies whose directories were ever emptied.
	wiped map[string]bool
	// olderData is a copy of ZooKeeper's data from before the round's first segment, log or topic.
	olderData string
	// rewrites has what the servers have logged of the tables that they rewrote: whether each was unfinished.
	rewrites map[string]bool
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, wiped: map[string]bool{}, rewrites: map[string]bool{}, zooKeepers: harness.StartEnsemble(t, 3)}
	for range 5 {
		m, hosts := server{Bookie: harness.NewBookie(t, "serve", "--session-timeout", "4s", "--repair-delay", "1s", "--log-level", "debug")}, []string{}
		m.inbound = harness.StartProxy(t, m.Address)
		for _, z := range c.zooKeepers {
			proxy := harness.StartProxy(t, z.Address)
			m.toZooKeeper, hosts = append(m.toZooKeeper, proxy), append(hosts, proxy.Address)
		}
		c.brokers = append(c.brokers, harness.Address(t))
		m.Args = append(m.Args, "--kafka", c.brokers[len(c.brokers)-1], "--advertise", m.inbound.Address, "--metadata", "zk://"+strings.Join(hosts, ",")+"/daybook")
		c.servers, c.addresses = append(c.servers, m), append(c.addresses, m.inbound.Address)
		harness.StartBookies(t, m.Bookie)
	}
	c.ledgerctl().Run("", "config", "set", "scrub-interval", "20s")
	return c
}

func (c *cluster) ledgerctl() harness.Ledgerctl {
	return harness.Ledgerctl{T: c.t, Servers: strings.Join(c.addresses, ",")}
}

// awaitRepair waits until no ledger is under-replicated. It must be called between two losses of a disk,
// because the data survives only one at a time.
func (c *cluster) awaitRepair() {
	pace := time.NewTicker(250 * time.Millisecond)
	defer pace.Stop()
	harness.Await(c.t, "no ledger is under-replicated", func() bool {
		<-pace.C
		var status struct {
			UnderReplicated *int `json:"under_replicated"`
		}
		c.ledgerctl().JSON(&status, "cluster", "status")
		return *status.UnderReplicated == 0
	})
}

// auditor returns the server that is the auditor now, or m if that cannot be found out.
func (c *cluster) auditor(m server) server {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
	defer cancel()
	store, err := zookeeper.Dial(ctx, c.leader().URL("daybook"), zookeeper.Options{})
	if err != nil {
		return m
	}
	defer func() { _ = store.Close() }()
	address, _, _ := coord.Election{Store: store, Path: "/repair/auditor"}.Leader(ctx)
	if i := slices.Index(c.addresses, string(address)); i >= 0 {
		return c.servers[i]
	}
	return m
}

// check fails the test if a server has died by itself, or has lost state although its disk was not wiped. A
// server that starts while ZooKeeper is away rightly exits before it serves, and check starts it again.
func (c *cluster) check(m server) {
	output := m.Output()
	require.NotRegexp(c.t, "panic|fatal error|damaged", output)
	require.NotRegexp(c.t, `new incarnation.*cause="the (store|directory was)`, output)
	require.True(c.t, c.wiped[m.Address] || !strings.Contains(output, "new incarnation"), output)
	for _, match := range rewriteLine.FindAllStringSubmatch(output, -1) {
		c.rewrites[match[1]] = true
	}
	if m.Exited() {
		require.NotContains(c.t, output, harness.ReadyText)
		m.Launch(c.t)
	}
}

var rewriteLine = regexp.MustCompile(`rewrote a table.* unfinished=(true|false)`)

// leaveSparseTables gives every bookie an ingested table that is mostly deleted, which it then rewrites amid the faults.
// It returns the function that checks what is live in those tables.
func (c *cluster) leaveSparseTables(round int) (verify func()) {
	ctl, name, live := c.ledgerctl(), fmt.Sprint("live-", round), string(harness.RandomBytes(byte(round), 1<<20))
	ctl.Run(live, "segment", "put", name, "-", "--quorum", "5/5/3")
	ctl.Run(strings.Repeat(live, 8), "segment", "put", "dead", "-", "--quorum", "5/5/3")
	// A stop finishes the open tables.
	for _, m := range c.servers {
		c.check(m)
		m.Stop(c.t)
		harness.StartBookies(c.t, m.Bookie)
	}
	ctl.Run("", "segment", "rm", "dead")
	return func() { require.True(c.t, live == ctl.Run("", "segment", "cat", name), name) }
}

// awaitRewrites checks that tables were rewritten, both ingested ones and those that a kill has left unfinished.
func (c *cluster) awaitRewrites() {
	harness.Await(c.t, "both kinds of table are rewritten", func() bool {
		c.awaitHealth()
		return len(c.rewrites) == 2
	})
}

func (c *cluster) awaitHealth() {
	harness.AwaitQuorum(c.t, c.zooKeepers)
	for _, m := range c.servers {
		harness.Await(c.t, "a bookie serves", func() bool { c.check(m); return m.IsServing() })
	}
}

func (c *cluster) leader() *harness.ZooKeeper {
	i := slices.IndexFunc(c.zooKeepers, func(z *harness.ZooKeeper) bool { return z.Mode(c.t) == "leader" })
	return c.zooKeepers[max(0, i)]
}

func (c *cluster) kill(servers ...server) (undo func()) {
	for _, m := range servers {
		c.check(m)
		m.Kill()
	}
	return func() {
		for _, m := range servers {
			m.Launch(c.t)
		}
	}
}

func (c *cluster) killZooKeepers(servers ...*harness.ZooKeeper) (undo func()) {
	for _, z := range servers {
		z.Kill()
	}
	return func() {
		for _, z := range servers {
			z.Launch(c.t)
		}
	}
}

// replaceMetadata restarts every ZooKeeper server on other data. Its undo restores the metadata, as an
// operator would.
func (c *cluster) replaceMetadata(data string) (undo func()) {
	restart := c.killZooKeepers(c.zooKeepers...)
	var hosts []string
	for _, z := range c.zooKeepers {
		z.ReplaceData(c.t, data)
		hosts = append(hosts, z.Address)
	}
	restart()
	return func() {
		harness.AwaitQuorum(c.t, c.zooKeepers)
		require.Contains(c.t, c.ledgerctl().Restore("--metadata", "zk://"+strings.Join(hosts, ",")+"/daybook"), "every acknowledged change is back")
		c.awaitHealth()
		c.ledgerctl().Run("", "metadata", "confirm")
	}
}

func freeze(p *harness.Process) (undo func()) {
	_ = p.Cmd.Process.Signal(syscall.SIGSTOP)
	return func() { _ = p.Cmd.Process.Signal(syscall.SIGCONT) }
}

func dropTraffic(requests, replies bool, proxies ...*harness.Proxy) (undo func()) {
	for _, p := range proxies {
		p.DropRequests.Store(requests)
		p.DropReplies.Store(replies)
	}
	return func() {
		for _, p := range proxies {
			p.Heal()
		}
	}
}

// fault is one kind of fault. strike injects it and returns the function that ends it. m is the victim, if
// the fault needs one.
type fault struct {
	name   string
	reach  reach
	strike func(c *cluster, m server) (undo func())
}

// reach is what a fault affects. A fault of one bookie may overlap with those of other bookies and with one
// fault of ZooKeeper. A fault that affects everything overlaps with none.
type reach int

const (
	oneBookie reach = iota
	zooKeeper
	everything
)

var faults = []fault{
	{"SIGKILL a bookie", oneBookie, func(c *cluster, m server) func() { return c.kill(m) }},
	{"destroy a bookie's disk", oneBookie, func(c *cluster, m server) func() {
		restart := c.kill(m)
		c.wiped[m.Address] = true
		require.NoError(c.t, os.RemoveAll(m.Dir))
		return restart
	}},
	{"SIGKILL the auditor", everything, func(c *cluster, m server) func() { return c.kill(c.auditor(m)) }},
	{"SIGSTOP a bookie", oneBookie, func(_ *cluster, m server) func() { return freeze(m.Process) }},
	{"lose what is sent to a bookie", oneBookie, func(_ *cluster, m server) func() { return dropTraffic(true, false, m.inbound) }},
	{"lose a bookie's replies", oneBookie, func(_ *cluster, m server) func() { return dropTraffic(false, true, m.inbound) }},
	{"lose ZooKeeper's replies to a bookie", oneBookie, func(_ *cluster, m server) func() { return dropTraffic(false, true, m.toZooKeeper...) }},
	{"cut a bookie off from callers and ZooKeeper", oneBookie, func(_ *cluster, m server) func() {
		return dropTraffic(true, true, append([]*harness.Proxy{m.inbound}, m.toZooKeeper...)...)
	}},
	{"SIGKILL ZooKeeper's leader", zooKeeper, func(c *cluster, _ server) func() { return c.killZooKeepers(c.leader()) }},
	{"SIGSTOP ZooKeeper's leader", zooKeeper, func(c *cluster, _ server) func() { return freeze(c.leader().Process) }},
	{"SIGKILL all of ZooKeeper", zooKeeper, func(c *cluster, _ server) func() { return c.killZooKeepers(c.zooKeepers...) }},
	{"SIGKILL everything", everything, func(c *cluster, _ server) func() {
		restartBookies, restartZooKeepers := c.kill(c.servers...), c.killZooKeepers(c.zooKeepers...)
		return func() {
			restartZooKeepers()
			restartBookies()
		}
	}},
	{"roll ZooKeeper's data back", everything, func(c *cluster, _ server) func() { return c.replaceMetadata(c.olderData) }},
	{"wipe ZooKeeper's data", everything, func(c *cluster, _ server) func() { return c.replaceMetadata(harness.NoData) }},
}

// inflict injects the faults one after another, each with another bookie as its victim, so that they overlap.
// Then it ends them all, and waits until the cluster is healthy.
func (c *cluster) inflict(random *rand.Rand, kinds []fault, longest time.Duration) {
	var undos []func()
	victims := random.Perm(len(c.servers))
	for i, kind := range kinds {
		c.t.Logf("%s  %s (%s)", time.Now().Format("15:04:05.000"), kind.name, c.addresses[victims[i]])
		undos = append(undos, kind.strike(c, c.servers[victims[i]]))
		// Short faults are more common. Long ones outlast every timeout.
		<-time.After(time.Duration(math.Pow(random.Float64(), 2) * float64(longest)))
	}
	for _, undo := range undos {
		undo()
	}
	c.awaitHealth()
}

// groupFaults shuffles all kinds of fault into groups of up to three that may overlap.
func groupFaults(random *rand.Rand) (groups [][]fault) {
	for _, i := range random.Perm(len(faults)) {
		last, kind := len(groups)-1, faults[i]
		conflicts := func(other fault) bool { return other.reach+kind.reach >= everything }
		if last >= 0 && len(groups[last]) < 3 && random.IntN(2) == 0 && !slices.ContainsFunc(groups[last], conflicts) {
			groups[last] = append(groups[last], kind)
		} else {
			groups = append(groups, []fault{kind})
		}
	}
	return groups
}
