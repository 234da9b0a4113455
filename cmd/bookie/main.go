// Command bookie is Daybook's server. Each process runs a bookie and a gateway, and optionally a Kafka broker.
// `bookie serve` joins a cluster whose metadata is in ZooKeeper, and `bookie standalone` runs a whole cluster
// in one process. This package has only the flags and the output; internal/node does the rest.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cli/clusterflags"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
)

const defaultListen = "127.0.0.1:4181"

func main() {
	root := cli.Group("bookie", "Daybook's server", standaloneCommand(), serveCommand())
	root.Long = "Daybook's server. Every flag is also an environment variable (--disk-reserve is\n" +
		"DAYBOOK_DISK_RESERVE) and a key in the --config file, in that order of precedence."
	cli.Main(root)
}

// options holds the flags of both subcommands. Most flags set a field of node.Settings directly, and load
// converts the others.
type options struct {
	node.Settings
	diskReserve, tier1Reserve cli.Size
	logLevel                  slog.Level
	logFormat                 string
}

// addTo defines the flags that both subcommands have. dir and http are the defaults of --dir and --http.
func (o *options) addTo(flags *pflag.FlagSet, dir, http string) {
	o.diskReserve = bookie.DefaultDiskReserve
	o.RepairDelay = settings.Defaults.RepairDelay
	flags.String(cli.ConfigFlag, "", "YAML, TOML or JSON `file` with a key for any flag")
	flags.StringVar(&o.Dir, "dir", dir, "data `directory`, created if need be")
	flags.StringVar(&o.Listen, "listen", defaultListen, "gRPC `address`")
	flags.StringVar(&o.Advertise, "advertise", "", "`address` at which others reach this server (default: --listen)")
	flags.StringVar(&o.HTTP, "http", http, "`address` of the status page, metrics and health checks, or empty for none")
	flags.StringSliceVar(&o.HTTPHosts, "http-hosts", nil,
		"more host `names` under which --http answers without TLS, beside IP addresses, localhost and its own")
	flags.BoolVar(&o.NewDisk, "new-disk", false, "join on an empty directory although that leaves data without a copy")
	flags.StringVar(&o.Kafka.Listen, "kafka", "", "`address` for Kafka's clients, or empty for none")
	flags.StringVar(&o.Kafka.Advertise, "kafka-advertise", "", "`address` at which they reach this server (default: --kafka)")
	flags.Int32Var(&o.Kafka.AutoCreate, "kafka-auto-create", 1,
		"`partitions` of a topic that a client creates by using it, or 0 for no such topics")
	flags.BoolVar(&o.Pprof, "pprof", false, "serve profiles under /debug/pprof/")
	flags.BoolVar(&o.Insecure, "insecure", false, "allow listening beyond loopback without TLS and authentication")
	clusterflags.AddTLS(flags, &o.Access.TLS)
	flags.BoolVar(&o.Access.MutualTLS, "mutual-tls", false, "refuse connections without a client certificate from --tls-ca")
	flags.StringVar(&o.Access.Identities, "identities", "", "YAML `file` of who may call, and their rights")
	flags.Var(&o.diskReserve, "disk-reserve", "free space below which a bookie is read-only")
	flags.Var(&o.tier1Reserve, "tier1-reserve", "free space, on top of --disk-reserve, that only logs may use (default: as much as --disk-reserve)")
	flags.Var(&o.RepairDelay, "repair-delay",
		"how long a bookie may be down before its ledgers are copied to others, unless the cluster has a setting")
	flags.Uint32Var(&o.MaxFormat, "max-format", cluster.LatestFormat,
		"highest format `version` that the cluster may move to; a lower one keeps the way back to an older release open")
	flags.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "least `level` logged: debug, info, warn or error")
	flags.StringVar(&o.logFormat, "log-format", "text", "`format` of the log: text or json")
}

// load runs before either subcommand. It fills the remaining flags from the environment and the config file,
// validates them, and sets up the garbage collector, the threads and logging.
func (o *options) load(cmd *cobra.Command, _ []string) error {
	if err := cli.LoadConfig(cmd.Flags()); err != nil {
		return err
	}
	if o.Dir == "" {
		return errors.New("--dir is required")
	}
	if o.diskReserve == 0 {
		return errors.New("--disk-reserve must be above 0: a bookie cannot survive a full disk")
	}
	if o.MaxFormat < cluster.Format1 || o.MaxFormat > cluster.LatestFormat {
		return fmt.Errorf("--max-format is %d; give %d to %d", o.MaxFormat, cluster.Format1, cluster.LatestFormat)
	}

	if os.Getenv("GOGC") == "" {
		paceCollector()
	}
	if os.Getenv("GOMAXPROCS") == "" {
		allowSpareThreads()
	}
	o.DiskReserve, o.Tier1Reserve = uint64(o.diskReserve), uint64(o.tier1Reserve)

	logging := &slog.HandlerOptions{Level: o.logLevel}
	switch strings.ToLower(o.logFormat) {
	case "text":
		slog.SetDefault(slog.New(cli.LimitRepeats(slog.NewTextHandler(os.Stderr, logging))))
	case "json":
		slog.SetDefault(slog.New(cli.LimitRepeats(slog.NewJSONHandler(os.Stderr, logging))))
	default:
		return fmt.Errorf("--log-format is %q; give text or json", o.logFormat)
	}
	return nil
}

func standaloneCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use: "standalone", Short: "Run a whole cluster in one process, without ZooKeeper", Args: cobra.NoArgs, PreRunE: o.load,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return o.run(cmd.Context(), node.Standalone, o.printStandalone)
		},
	}
	o.addTo(cmd.Flags(), "daybook-data", "127.0.0.1:4182")
	cmd.Flags().IntVar(&o.Bookies, "bookies", 0, "how many bookies to run (default: as many as before, or 1)")
	return cmd
}

// startFunc is node.Serve or node.Standalone.
type startFunc func(context.Context, node.Settings) (*node.Process, error)

// run starts the server and runs it until ctx ends. Each time the server starts, as it does again after a halt
// or a restore, run calls printServing or prints why the server is halted.
func (o *options) run(ctx context.Context, start startFunc, printServing func(*node.Process)) error {
	o.Started = func(process *node.Process) {
		if process.Halted != nil {
			fmt.Printf("Daybook is halted on %s: %s\n", process.Address, cli.Printable(process.Halted.Error()))
		} else {
			printServing(process)
		}
	}
	process, err := start(ctx, o.Settings)
	if err != nil && ctx.Err() != nil {
		return nil //nolint:nilerr // the server was asked to stop while it waited to start
	} else if err != nil {
		return err
	}
	return process.Run(ctx)
}

func (o *options) printStandalone(process *node.Process) {
	fmt.Printf("Daybook is serving on %s, with quorum %v and its data in %s\n", process.Address, process.Quorum, cli.Printable(o.Dir))
	printListeners(process)
	fmt.Print("Try this next, in another terminal:\n\n")
	ledgerctl := ledgerctlCommand(process.Address)
	if o.Access.TLS.CA != "" {
		ledgerctl += " --tls-ca CA_FILE --token-file TOKEN_FILE"
	}
	fmt.Printf("  echo 'Hello, Daybook' | %s segment put hello -\n  %s segment cat hello\n\n", ledgerctl, ledgerctl)
}

func printListeners(process *node.Process) {
	if process.Kafka != "" {
		fmt.Println("Kafka's clients reach it at", process.Kafka)
	}
	if process.HTTP != "" {
		fmt.Println("Its status page is at", process.HTTP)
	}
}

// ledgerctlCommand returns a command line that runs ledgerctl against address. It follows the way in which
// this program was started: by `go run`, by a path, or from PATH.
func ledgerctlCommand(address string) string {
	command := filepath.Join(filepath.Dir(os.Args[0]), "ledgerctl")
	if strings.Contains(os.Args[0], "go-build") {
		command = "go run ./cmd/ledgerctl"
	} else if strings.HasPrefix(os.Args[0], "./") {
		command = "./" + command
	}
	if address != defaultListen {
		command += " --server " + address
	}
	return command
}

func serveCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use: "serve", Short: "Run one member of a cluster whose metadata is in ZooKeeper", Args: cobra.NoArgs, PreRunE: o.load,
		Example: "  bookie serve --dir /var/lib/daybook --listen 127.0.0.1:4181 --metadata zk://127.0.0.1:2181/daybook",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return o.run(cmd.Context(), node.Serve, func(process *node.Process) {
				fmt.Printf("Daybook is serving on %s\n", process.Address)
				printListeners(process)
			})
		},
	}
	o.addTo(cmd.Flags(), "", "")
	o.ZooKeeper.AddTo(cmd.Flags())
	cmd.Flags().StringVar(&o.ID, "id", "", "this bookie's `name`, fixed when --dir is first used (default: its address then)")
	cmd.Flags().StringVar(&o.Pool, "pool", placement.DefaultPool, "the `pool` that this bookie's disk belongs to")
	cmd.Flags().StringVar(&o.Rack, "rack", "", "`name` of what this bookie may fail together with; copies are spread over racks")
	cmd.Flags().StringVar(&o.LogPool, "tier1-pool", placement.DefaultPool,
		"`pool` for logs created through this server that name none")
	cmd.Flags().StringVar(&o.SegmentPool, "tier2-pool", placement.DefaultPool,
		"`pool` for segments created through this server that name none")
	return cmd
}
