// Command ledgerctl stores, reads and inspects data in a Daybook cluster. docs/commands.md lists its commands.
//
// The segment and log commands mostly use the public clients, tier2 and tier1, and the others call the
// servers' admin service. Only `metadata restore` connects to ZooKeeper. This file has the tree of commands
// and the connections, output.go has the printing, and the other files are named after their commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cli/clusterflags"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

// app holds the global flags. Its methods build the commands.
type app struct {
	servers  string
	json     bool
	patience time.Duration
	files    auth.Files
}

func main() {
	a := &app{}
	root := cli.Group("ledgerctl", "Store, read and inspect data in a Daybook cluster",
		a.completingSegments(cli.Group("segment", "Named, append-only files (tier-2)",
			a.segmentPut(), a.segmentAppend(), a.segmentCat(), a.segmentInfo(), a.segmentList(), a.segmentTakeover(),
			a.segmentSeal(), a.segmentUnseal(), a.segmentConcat(), a.segmentTruncate(), a.segmentAttr(), a.salvage(false), a.segmentRemove())),
		a.completingLogs(cli.Group("log", "Durable logs of records (tier-1)",
			a.logAppend(), a.logRead(), a.logInfo(), a.logList(), a.logTakeover(), a.logTruncate(), a.logDisable(), a.logEnable(),
			a.salvage(true), a.logRemove())),
		cli.Group("topic", "Topics of Kafka's clients", a.topicList(), a.topicInfo()),
		cli.Group("group", "Consumer groups of Kafka's clients", a.groupList(), a.groupInfo()),
		cli.Group("ledger", "The replicated sequences of entries that segments and logs are made of",
			a.ledgerList(), a.ledgerInfo(), a.ledgerRead(), a.ledgerRecover(), a.ledgerVerify(), a.ledgerRemove()),
		cli.Group("bookie", "Storage nodes", a.bookieList(), a.bookieInfo(), a.bookieReadOnly(), a.bookieDecommission()),
		cli.Group("config", "Settings that change while the cluster runs", a.configGet(), a.configSet(), a.configUnset()),
		cli.Group("cluster", "The cluster as a whole", a.clusterStatus(), a.clusterCheck(), a.clusterDamage()),
		cli.Group("metadata", "What ZooKeeper holds", a.metadataBackup(), a.metadataRestore(), a.metadataConfirm(), a.metadataRemove()),
		a.bench())
	root.Long = root.Short + ".\nThe flags of the connection are also environment variables: --tls-ca is DAYBOOK_TLS_CA."

	flags := root.PersistentFlags()
	connection := pflag.NewFlagSet("connection", pflag.ContinueOnError)
	connection.StringVar(&a.servers, "server", "127.0.0.1:4181", "comma-separated `addresses` of any of the cluster's servers")
	clusterflags.AddTLS(connection, &a.files)
	connection.StringVar(&a.files.Token, "token-file", "", "`file` with a bearer token, which names the caller in place of a certificate")
	flags.AddFlagSet(connection)
	root.PersistentPreRunE = func(*cobra.Command, []string) error { return cli.LoadConfig(connection) }
	flags.BoolVar(&a.json, "json", false, "print JSON")
	flags.DurationVar(&a.patience, "patience", failover.DefaultPatience, "how long to retry while no server can answer")
	cli.Main(root)
}

func (a *app) addresses() []string { return strings.Split(a.servers, ",") }

// withDialHint adds advice to the usual errors of connecting.
func withDialHint(err error) error {
	if errors.Is(err, failover.ErrUnavailable) {
		return fmt.Errorf("%w\nCheck --server, and --tls-ca if it uses TLS, or start one with `bookie standalone`", err)
	}
	if errors.Is(err, tier2.ErrUnauthenticated) {
		return fmt.Errorf("%w\nGive --token-file, or --tls-cert and --tls-key", err)
	}
	return err
}

// withDamageHint points to `cluster damage` if err says that data is corrupt.
func withDamageHint(err error) error {
	if errors.Is(err, tier2.ErrCorrupt) {
		return fmt.Errorf("%w\n%s", err, adviceToList)
	}
	return err
}

// argumentsOf returns a check that a command has as many arguments as its usage line names, such as "ls
// [PREFIX]" or "rm NAME KEY...". The check's error shows the usage.
func argumentsOf(use string) cobra.PositionalArgs {
	n := len(strings.Fields(use)) - 1
	check := cobra.ExactArgs(n)
	if strings.HasSuffix(use, "]") {
		check = cobra.RangeArgs(n-1, n)
	} else if strings.HasSuffix(use, "...") {
		check = cobra.MinimumNArgs(n)
	}
	return func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return fmt.Errorf("%w\nUsage: %s", err, cmd.UseLine())
		}
		return nil
	}
}

// ignoreInterrupt returns nil if err is the interrupt of a command with --follow, which is the normal way to
// end it. Otherwise it returns err.
func ignoreInterrupt(ctx context.Context, following bool, err error) error {
	if following && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// command builds a command that checks its arguments against the usage line, connects with dial, and calls run
// with the client.
func command[Client interface{ Close() }](use, short string, dial func(context.Context) (Client, error),
	run func(ctx context.Context, client Client, args []string) error,
) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: argumentsOf(use), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := dial(cmd.Context())
			if err != nil {
				return withDialHint(err)
			}
			defer client.Close()
			return withDamageHint(run(cmd.Context(), client, args))
		},
	}
}

func (a *app) dialStorage(ctx context.Context) (*tier2.Client, error) {
	credentials, err := a.files.Load()
	if err != nil {
		return nil, err
	}
	return tier2.Dial(ctx, a.addresses(), tier2.Options{Patience: a.patience, Credentials: credentials})
}

func (a *app) dialLogs(ctx context.Context) (*tier1.Client, error) {
	credentials, err := a.files.Load()
	if err != nil {
		return nil, err
	}
	return tier1.Dial(ctx, a.addresses(), tier1.Options{Patience: a.patience, Credentials: credentials})
}

// dialAdmin connects to the servers for direct gRPC calls, which fail over from one server to the next.
func (a *app) dialAdmin(ctx context.Context) (*failover.Set, error) {
	credentials, err := a.files.Load()
	if err != nil {
		return nil, err
	}
	return failover.Dial(ctx, a.addresses(), a.patience, credentials)
}

// callAdmin calls a method of the admin service. Its error is only text, without the gRPC status code.
func callAdmin[Request, Response any](ctx context.Context, set *failover.Set,
	method func(adminv1.AdminServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	response, err := failover.Call(ctx, set, adminv1.NewAdminServiceClient, method, request)
	return response, plainError(err)
}

// plainError returns only the message of a gRPC error, without the status code and gRPC's boilerplate.
func plainError(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(status.Convert(err).Message())
}

// quorumFlag is the value of --quorum. It stays zero, which means the cluster's default, unless the flag is
// given.
type quorumFlag struct{ fencing.Quorum }

func (q *quorumFlag) Set(text string) (err error) {
	q.Quorum, err = fencing.ParseQuorum(text)
	return err
}

func (q *quorumFlag) String() string {
	if q.Quorum == (fencing.Quorum{}) {
		return ""
	}
	return q.Quorum.String()
}

func (q *quorumFlag) Type() string { return "E/Qw/Qa" }

const (
	quorumUsage   = "ensemble, write quorum and ack quorum, such as 3/3/2 (default: the cluster's)"
	poolUsage     = "keep it on the bookies of this `pool` (default: the server's choice for the tier)"
	rolloverUsage = "start a new ledger after this much (default: 256MiB)"
)
