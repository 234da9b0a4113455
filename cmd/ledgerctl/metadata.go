package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cli/clusterflags"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

func (a *app) metadataBackup() *cobra.Command {
	return command("backup FILE|-", "Save the cluster's metadata while it runs", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			info, err := os.Stat(args[0])
			toSpecialFile := err == nil && !info.Mode().IsRegular()
			toTerminal := args[0] == "-" && isTerminal(os.Stdout)
			if toTerminal || toSpecialFile {
				return errors.New("give the name of a file, or - and a pipe")
			}

			content, err := fetchBackup(ctx, set)
			if err != nil {
				return err
			}
			// Parse the backup before writing it, so that an invalid one is never saved.
			f, err := backup.Read(bytes.NewReader(content))
			if err != nil {
				return err
			}

			if args[0] == "-" {
				_, err := os.Stdout.Write(content)
				return err
			}
			if err := renameio.WriteFile(args[0], content, 0o600); err != nil {
				return fmt.Errorf("cannot write %s: %w", args[0], err)
			}
			segments, logs, ledgers := f.Count(cluster.Segments), f.Count(cluster.Logs), f.Count(cluster.Ledgers)
			value := map[string]any{
				"cluster_id": f.ClusterID, "segments": segments, "logs": logs, "ledgers": ledgers, "bytes": len(content),
			}
			return a.show(value,
				row{fmt.Sprintf("saved %d segments, %d logs and %d ledgers in %s", segments, logs, ledgers, byteCount(int64(len(content))))})
		})
}

func fetchBackup(ctx context.Context, set *failover.Set) (content []byte, _ error) {
	bar := newProgress("saving", -1, nil)
	defer func() { _ = bar.Finish() }()
	err := set.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
		stream, err := adminv1.NewAdminServiceClient(conn).BackupMetadata(ctx, &adminv1.BackupMetadataRequest{})
		content = nil // a retry starts the backup again
		if err != nil {
			return err
		}
		return failover.Receive(stream, progress, func(response *adminv1.BackupMetadataResponse) bool {
			content = append(content, response.Data...)
			_ = bar.Set(len(content))
			return true
		})
	})
	return content, plainError(err)
}

func readBackup(name string) (*backup.File, error) {
	if name == "-" {
		return backup.Read(os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return backup.Read(file)
}

func (a *app) metadataRestore() *cobra.Command {
	var zooKeeper clusterflags.ZooKeeper
	connection := pflag.NewFlagSet("metadata", pflag.ContinueOnError)
	zooKeeper.AddTo(connection)
	wait := cli.Duration(10 * time.Minute)
	settle := cli.Duration(5 * time.Second)
	options := backup.Options{SaveDir: ".", Progress: func(step string) { fmt.Fprintln(os.Stderr, cli.Printable(step)) }}

	const use = "restore [FILE|-]"
	cmd := &cobra.Command{
		Use:     use,
		Short:   "Rebuild metadata that is lost or out of date from the bookies; without --metadata, that of a standalone server",
		Args:    argumentsOf(use),
		PreRunE: func(*cobra.Command, []string) error { return cli.LoadConfig(connection) },
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			options.Wait = time.Duration(wait)
			options.Settle = time.Duration(settle)
			if len(args) > 0 {
				options.File, err = readBackup(args[0])
				if err != nil {
					return err
				}
			}
			var report *backup.Report
			if zooKeeper.URL() == "" && options.File == nil {
				report, err = a.restoreStandalone(cmd.Context(), options)
			} else {
				report, err = a.restoreZooKeeper(cmd.Context(), &zooKeeper, options)
			}
			if err != nil {
				return err
			}
			return a.showRestored(report)
		},
	}
	cmd.Flags().AddFlagSet(connection)
	cmd.Flags().StringSliceVar(&options.Without, "without", nil, "comma-separated `ids` of bookies that are gone for good")
	cmd.Flags().IntVar(&options.Bookies, "bookies", 0, "wait for at least this many bookies")
	cmd.Flags().BoolVar(&options.AcceptLoss, "accept-loss", false,
		"go on although the journal is lost and the bookies have moved on from what is left")
	cmd.Flags().BoolVar(&options.Force, "force", false, "halt the servers and restore even if the metadata is up to date")
	cmd.Flags().Var(&wait, "wait", "how long to wait for bookies")
	cmd.Flags().Var(&settle, "settle", "how long to wait for one more after the last")
	return cmd
}

// restoreZooKeeper runs the restore in this process, and then waits until the servers serve again.
func (a *app) restoreZooKeeper(ctx context.Context, zooKeeper *clusterflags.ZooKeeper, options backup.Options) (*backup.Report, error) {
	credentials, err := a.files.Load()
	if err != nil {
		return nil, err
	}
	options.Credentials = credentials
	store, err := zooKeeper.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = store.Close() }()

	report, err := backup.Restore(ctx, store, options)
	if err != nil {
		return nil, err
	}
	options.Progress("waiting for the servers to take it up")
	return report, backup.AwaitServing(ctx, store, max(options.Wait, time.Minute))
}

// restoreStandalone asks a standalone server to run the restore, since no other process can open its embedded
// metadata store.
func (a *app) restoreStandalone(ctx context.Context, options backup.Options) (*backup.Report, error) {
	set, err := a.dialAdmin(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w\nStart the standalone server and check --server, or give --metadata for a cluster on ZooKeeper", err)
	}
	defer set.Close()

	request := &adminv1.RestoreMetadataRequest{Without: options.Without, AcceptLoss: options.AcceptLoss, Force: options.Force}
	var report *backup.Report
	// The server sends nothing until the restore ends, which takes longer the more records there are. So the
	// call ignores the context from set.Do, which ends after a minute of silence.
	err = set.Do(ctx, func(_ context.Context, conn grpc.ClientConnInterface, _ func()) (err error) {
		report, err = adminv1.NewRestoreServiceClient(conn).RestoreMetadata(ctx, request)
		return err
	})
	if err != nil {
		return nil, plainError(err)
	}

	// Any call to the admin service shows whether the server serves again.
	if _, err := callAdmin(ctx, set, adminv1.AdminServiceClient.GetSettings, &adminv1.GetSettingsRequest{}); err != nil {
		options.Progress("the metadata is written, but the server does not serve yet: " + err.Error())
	}
	return report, nil
}

// showRestored prints a restore's report, and returns an error if the report says that data is lost.
func (a *app) showRestored(report *backup.Report) error {
	var rows []row
	findings := []map[string]string{}
	for _, finding := range report.Findings {
		rows = append(rows, row{finding.Verdict, finding.Kind, finding.Name, finding.Detail})
		findings = append(findings, map[string]string{
			"verdict": finding.Verdict, "kind": finding.Kind, "name": finding.Name, "detail": finding.Detail,
		})
	}
	summary := fmt.Sprintf("restored %d segments, %d logs and %d ledgers from the %s, with %d bookies",
		report.Segments, report.Logs, report.Ledgers, report.Source, len(report.Bookies))
	if len(findings) == 0 {
		summary += "; every acknowledged change is back"
	}
	value := map[string]any{
		"source": report.Source, "bookies": report.Bookies, "segments": report.Segments, "logs": report.Logs,
		"ledgers": report.Ledgers, "findings": findings,
	}
	rows = append(rows, row{summary}, row{"nothing is freed until you have checked the data and run `ledgerctl metadata confirm`"})
	if err := a.show(value, rows...); err != nil {
		return err
	}
	if slices.ContainsFunc(report.Findings, func(f *adminv1.RestoreFinding) bool { return f.Verdict == backup.Lost }) {
		return errors.New("the restore is finished and the cluster serves, but some data was not found")
	}
	return nil
}

func (a *app) metadataConfirm() *cobra.Command {
	return command("confirm", "Accept a restore, so that deleted data is freed again", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, _ []string) error {
			if _, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ConfirmRestore, &adminv1.ConfirmRestoreRequest{}); err != nil {
				return err
			}
			return a.show(struct{}{})
		})
}
