package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/tier1"
)

func (a *app) logAppend() *cobra.Command {
	var options tier1.OpenOptions
	var quorum quorumFlag
	var rollover cli.Size
	cmd := command("append NAME", "Create or take over a log, and append a record for each line of standard input", a.dialLogs,
		func(ctx context.Context, client *tier1.Client, args []string) error {
			options.Quorum, options.RolloverBytes = quorum.Quorum, int64(rollover)
			if err := checkLogOptions(ctx, client, args[0], options); err != nil {
				return err
			}
			log, err := client.Open(ctx, args[0], options)
			if err != nil {
				return err
			}
			ended := make(chan error, 1)
			go func() { ended <- a.appendLines(ctx, log) }()
			// A read of standard input cannot be interrupted, so the other two leave it behind.
			select {
			case err = <-ended:
			case <-log.Failed():
			case <-ctx.Done():
				return errors.New("interrupted; the records whose addresses were printed are stored, and maybe more")
			}
			return cmp.Or(log.Close(ctx), err)
		})
	cmd.Long = cmd.Short + ".\nEach record's address is printed as soon as it is durable. A record is all the bytes before a line feed."
	cmd.Flags().Var(&quorum, "quorum", "for a new log: "+quorumUsage)
	cmd.Flags().StringVar(&options.Pool, "pool", "", "for a new log: "+poolUsage)
	cmd.Flags().Var(&rollover, "rollover-size", "for a new log: "+rolloverUsage)
	return cmd
}

// checkLogOptions refuses, before anyone is fenced, what an existing log would ignore.
func checkLogOptions(ctx context.Context, client *tier1.Client, name string, given tier1.OpenOptions) error {
	if given.Quorum == (fencing.Quorum{}) && given.Pool == "" && given.RolloverBytes == 0 {
		return nil
	}
	info, err := client.Info(ctx, name)
	if errors.Is(err, tier1.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return cmp.Or(fixedAtCreation(name, "--quorum", given.Quorum, info.Quorum), fixedAtCreation(name, "--pool", given.Pool, info.Pool),
		fixedAtCreation(name, "--rollover-size", given.RolloverBytes, info.RolloverBytes))
}

// splitAtLineFeeds is bufio.ScanLines that keeps a carriage return, which is data.
func splitAtLineFeeds(data []byte, atEOF bool) (int, []byte, error) {
	if line, _, found := bytes.Cut(data, []byte("\n")); found {
		return len(line) + 1, line, nil
	} else if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

func (a *app) appendLines(ctx context.Context, log *tier1.Log) error {
	format := "%d\n"
	if a.json {
		format = "{\"address\":%d}\n"
	}
	unprinted := make(chan error, 1)
	report := func(address int64, err error) {
		if err == nil && len(unprinted) == 0 {
			if _, err := fmt.Printf(format, address); err != nil {
				unprinted <- err
			}
		}
	}
	input, line := bufio.NewScanner(os.Stdin), 1
	input.Buffer(make([]byte, 64<<10), tier1.MaxRecordBytes+1)
	for input.Split(splitAtLineFeeds); len(unprinted) == 0 && input.Scan(); line++ {
		if err := log.AppendAsync(ctx, input.Bytes(), report); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	switch err := cmp.Or(log.Close(ctx), input.Err()); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d is too large: a record takes at most 4 MiB; the lines before it are stored", line)
	case err != nil || len(unprinted) == 0:
		return err
	}
	return <-unprinted
}

func (a *app) logRead() *cobra.Command {
	var from int64
	var follow bool
	cmd := command("read NAME", "Print a log, a record on each line, without taking ownership", a.dialLogs,
		func(ctx context.Context, client *tier1.Client, args []string) error {
			read, out := client.Read, newLines()
			if follow {
				read = client.Follow
			}
			for record, err := range read(ctx, args[0], from) {
				if err != nil {
					return cmp.Or(out.Flush(), unlessStopped(ctx, follow, err))
				}
				if a.json {
					out.write(fmt.Appendf(nil, `{"address":%d,"data":%q}`, record.Address, base64.StdEncoding.EncodeToString(record.Data)))
				} else {
					out.write(record.Data)
				}
				if follow {
					if err := out.Flush(); err != nil {
						return err
					}
				}
			}
			return out.Flush()
		})
	cmd.Flags().Int64Var(&from, "from", 0, "start at this `address` (default: the first)")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait at the end for more")
	return cmd
}
