package chaos

import (
	"context"
	"math"
	"math/rand/v2"
	"os"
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

// member is a bookie that is reached, and reaches ZooKeeper, only through proxies.
type member struct {
	*harness.Bookie
	inbound     *harness.Proxy
	toZooKeeper []*harness.Proxy
}

type cluster struct {
	t          *testing.T
	zooKeepers []*harness.ZooKeeper
	members    []member
	// addresses are for gRPC, and brokers for Kafka's protocol.
	addresses, brokers []string
	// wiped has the bookies whose directories were ever emptied.
	wiped map[string]bool
	// olderData is a copy of ZooKeeper's data from before the round's first segment, log or topic.
	olderData string
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, wiped: map[string]bool{}, zooKeepers: harness.StartEnsemble(t, 3)}
	for range 5 {
		m, hosts := member{Bookie: harness.NewBookie(t, "serve", "--session-timeout", "4s", "--repair-delay", "1s")}, []string{}
		m.inbound = harness.StartProxy(t, m.Address)
		for _, z := range c.zooKeepers {
			proxy := harness.StartProxy(t, z.Address)
			m.toZooKeeper, hosts = append(m.toZooKeeper, proxy), append(hosts, proxy.Address)
		}
		c.brokers = append(c.brokers, harness.Address(t))
		m.Args = append(m.Args, "--kafka", c.brokers[len(c.brokers)-1], "--advertise", m.inbound.Address, "--metadata", "zk://"+strings.Join(hosts, ",")+"/daybook")
		c.members, c.addresses = append(c.members, m), append(c.addresses, m.inbound.Address)
		harness.StartBookies(t, m.Bookie)
	}
	c.ledgerctl().Run("", "config", "set", "scrub-interval", "20s")
	return c
}

func (c *cluster) ledgerctl() harness.Ledgerctl {
	return harness.Ledgerctl{T: c.t, Servers: strings.Join(c.addresses, ",")}
}

// awaitRepair must come between two lost disks, as the data survives only one at a time.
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

// auditor is m if there is none.
func (c *cluster) auditor(m member) member {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
	defer cancel()
	store, err := zookeeper.Dial(ctx, c.leader().URL("daybook"), zookeeper.Options{})
	if err != nil {
		return m
	}
	defer func() { _ = store.Close() }()
	address, _, _ := coord.Election{Store: store, Path: "/repair/auditor"}.Leader(ctx)
	if i := slices.Index(c.addresses, string(address)); i >= 0 {
		return c.members[i]
	}
	return m
}

// check fails on a server that has died by itself, or has lost state. One that
// starts while ZooKeeper is away gives up, and is started again.
func (c *cluster) check(m member) {
	output := m.Output()
	require.NotRegexp(c.t, "panic|fatal error|damaged", output)
	require.NotRegexp(c.t, `new incarnation.*cause="the (store|directory was)`, output)
	require.True(c.t, c.wiped[m.Address] || !strings.Contains(output, "new incarnation"), output)
	if m.Exited() {
		require.NotContains(c.t, output, harness.ReadyText)
		m.Launch(c.t)
	}
}

func (c *cluster) awaitHealth() {
	harness.AwaitQuorum(c.t, c.zooKeepers)
	for _, m := range c.members {
		harness.Await(c.t, "a bookie serves", func() bool { c.check(m); return m.IsServing() })
	}
}

func (c *cluster) leader() *harness.ZooKeeper {
	i := slices.IndexFunc(c.zooKeepers, func(z *harness.ZooKeeper) bool { return z.Mode(c.t) == "leader" })
	return c.zooKeepers[max(0, i)]
}

func (c *cluster) kill(members ...member) (undo func()) {
	for _, m := range members {
		c.check(m)
		m.Kill()
	}
	return func() {
		for _, m := range members {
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

// replaceMetadata gives every server of ZooKeeper other data. Its undo does what an operator would.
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

func cut(requests, replies bool, proxies ...*harness.Proxy) (undo func()) {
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

// fault strikes m, or ZooKeeper, or more.
type fault struct {
	name   string
	reach  reach
	strike func(c *cluster, m member) (undo func())
}

// Faults overlap only if they have different victims.
type reach int

const (
	oneBookie reach = iota
	zooKeeper
	everything
)

var faults = []fault{
	{"SIGKILL a bookie", oneBookie, func(c *cluster, m member) func() { return c.kill(m) }},
	{"destroy a bookie's disk", oneBookie, func(c *cluster, m member) func() {
		restart := c.kill(m)
		c.wiped[m.Address] = true
		require.NoError(c.t, os.RemoveAll(m.Dir))
		return restart
	}},
	{"SIGKILL the auditor", everything, func(c *cluster, m member) func() { return c.kill(c.auditor(m)) }},
	{"SIGSTOP a bookie", oneBookie, func(_ *cluster, m member) func() { return freeze(m.Process) }},
	{"lose what is sent to a bookie", oneBookie, func(_ *cluster, m member) func() { return cut(true, false, m.inbound) }},
	{"lose a bookie's replies", oneBookie, func(_ *cluster, m member) func() { return cut(false, true, m.inbound) }},
	{"lose ZooKeeper's replies to a bookie", oneBookie, func(_ *cluster, m member) func() { return cut(false, true, m.toZooKeeper...) }},
	{"cut a bookie off from callers and ZooKeeper", oneBookie, func(_ *cluster, m member) func() {
		return cut(true, true, append([]*harness.Proxy{m.inbound}, m.toZooKeeper...)...)
	}},
	{"SIGKILL ZooKeeper's leader", zooKeeper, func(c *cluster, _ member) func() { return c.killZooKeepers(c.leader()) }},
	{"SIGSTOP ZooKeeper's leader", zooKeeper, func(c *cluster, _ member) func() { return freeze(c.leader().Process) }},
	{"SIGKILL all of ZooKeeper", zooKeeper, func(c *cluster, _ member) func() { return c.killZooKeepers(c.zooKeepers...) }},
	{"SIGKILL everything", everything, func(c *cluster, _ member) func() {
		restartBookies, restartZooKeepers := c.kill(c.members...), c.killZooKeepers(c.zooKeepers...)
		return func() {
			restartZooKeepers()
			restartBookies()
		}
	}},
	{"roll ZooKeeper's data back", everything, func(c *cluster, _ member) func() { return c.replaceMetadata(c.olderData) }},
	{"wipe ZooKeeper's data", everything, func(c *cluster, _ member) func() { return c.replaceMetadata(harness.NoData) }},
}

// inflict begins each of kinds after the one before, which it may overlap, and ends all.
func (c *cluster) inflict(random *rand.Rand, kinds []fault, longest time.Duration) {
	var undos []func()
	victims := random.Perm(len(c.members))
	for i, kind := range kinds {
		c.t.Logf("%s  %s (%s)", time.Now().Format("15:04:05.000"), kind.name, c.addresses[victims[i]])
		undos = append(undos, kind.strike(c, c.members[victims[i]]))
		// Short faults are more common. Long ones outlast every timeout.
		<-time.After(time.Duration(math.Pow(random.Float64(), 2) * float64(longest)))
	}
	for _, undo := range undos {
		undo()
	}
	c.awaitHealth()
}

// deal makes groups of up to three out of every kind of fault.
func deal(random *rand.Rand) (groups [][]fault) {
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
