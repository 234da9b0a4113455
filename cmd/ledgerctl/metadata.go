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
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/clusterflags"
	"github.com/daybook-storage/daybook/internal/gateways"
)

func (a *app) metadataBackup() *cobra.Command {
	return command("backup FILE|-", "Save the cluster's metadata while it runs", a.dialAdmin, func(ctx context.Context, set *gateways.Set, args []string) error {
		if info, err := os.Stat(args[0]); args[0] == "-" && isTerminal(os.Stdout) || err == nil && !info.Mode().IsRegular() {
			return errors.New("give the name of a file, or - and a pipe")
		}
		content, err := fetchBackup(ctx, set)
		if err != nil {
			return err
		}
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
		return a.show(map[string]any{"cluster_id": f.ClusterID, "segments": segments, "logs": logs, "ledgers": ledgers, "bytes": len(content)},
			row{fmt.Sprintf("saved %d segments, %d logs and %d ledgers in %s", segments, logs, ledgers, byteCount(int64(len(content))))})
	})
}

func fetchBackup(ctx context.Context, set *gateways.Set) (content []byte, _ error) {
	bar := newProgress("saving", -1, nil)
	defer func() { _ = bar.Finish() }()
	err := set.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
		stream, err := adminv1.NewAdminServiceClient(conn).BackupMetadata(ctx, &adminv1.BackupMetadataRequest{})
		if content = nil; err != nil {
			return err
		}
		return gateways.Receive(stream, progress, func(response *adminv1.BackupMetadataResponse) bool {
			content = append(content, response.Data...)
			_ = bar.Set(len(content))
			return true
		})
	})
	return content, plain(err)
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
	connection, wait, settle := pflag.NewFlagSet("metadata", pflag.ContinueOnError), cli.Duration(10*time.Minute), cli.Duration(5*time.Second)
	zooKeeper.AddTo(connection)
	options := backup.Options{Progress: func(step string) { fmt.Fprintln(os.Stderr, cli.Printable(step)) }}
	const use = "restore FILE|-"
	cmd := &cobra.Command{
		Use: use, Short: "Put a backup into an empty ZooKeeper path, and bring it up to date from the bookies", Args: argumentsOf(use),
		PreRunE: func(*cobra.Command, []string) error { return cli.LoadConfig(connection) },
		RunE: func(cmd *cobra.Command, args []string) error {
			f, err := readBackup(args[0])
			if err != nil {
				return err
			}
			if options.Credentials, err = a.files.Load(); err != nil {
				return err
			}
			store, err := zooKeeper.Dial(cmd.Context())
			if err != nil {
				return err
			}
			defer func() { _ = store.Close() }()
			options.Wait, options.Settle = time.Duration(wait), time.Duration(settle)
			report, err := backup.Restore(cmd.Context(), store, f, options)
			if err != nil {
				return err
			}
			return a.showRestored(report)
		},
	}
	cmd.Flags().AddFlagSet(connection)
	cmd.Flags().StringSliceVar(&options.Without, "without", nil, "comma-separated `ids` of bookies that are gone for good")
	cmd.Flags().IntVar(&options.Bookies, "bookies", 0, "wait for at least this many bookies, if some have joined since the backup")
	cmd.Flags().Var(&wait, "wait", "how long to wait for bookies")
	cmd.Flags().Var(&settle, "settle", "how long to wait for one more after the last")
	return cmd
}

func (a *app) showRestored(report *backup.Report) error {
	var rows []row
	for _, finding := range report.Findings {
		rows = append(rows, row{finding.Verdict, finding.Kind, finding.Name, finding.Detail})
	}
	if err := a.show(report, append(rows,
		row{fmt.Sprintf("restored %d segments, %d logs and %d ledgers, of which %d are newer than the backup and %d had moved, from %d bookies",
			report.Segments, report.Logs, report.Ledgers, report.NewLedgers, report.MovedLedgers, len(report.Bookies))},
		row{"nothing is freed until you have checked the data and run `ledgerctl metadata confirm`"})...); err != nil {
		return err
	}
	if slices.ContainsFunc(report.Findings, func(f backup.Finding) bool { return f.Verdict == backup.Lost }) {
		return errors.New("the restore is finished and the cluster serves, but some data was not found")
	}
	return nil
}

func (a *app) metadataConfirm() *cobra.Command {
	return command("confirm", "Accept a restore, so that deleted data is freed again", a.dialAdmin, func(ctx context.Context, set *gateways.Set, _ []string) error {
		if _, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ConfirmRestore, &adminv1.ConfirmRestoreRequest{}); err != nil {
			return err
		}
		return a.show(struct{}{})
	})
}
